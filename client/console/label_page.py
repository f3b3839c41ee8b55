"""The Label page. It never shows the model's guess, which would lead the person who labels."""

from itertools import islice
from typing import Literal

from locum.client.console.assignments import Assignments
from locum.client.console.choices import Choice, Label, Person, checked_label, choices, has_findings
from locum.client.console.pictures import Pictures
from locum.client.console.rendering import shown
from locum.client.data.identity import file_digest
from locum.client.data.image_names import image_at, stored_name
from locum.client.data.settling import settle
from locum.client.folder import SiteFolder
from locum.client.monitor.survey import read_survey
from locum.common.data.marks import NO_FINDING, names_in
from locum.common.errors import InputError
from locum.common.record import Record

_AHEAD = 3  # images of each kind, so that the page can fetch the next before it is needed

Purpose = Literal["teach", "check", "recheck"]


class Asking(Record):
    who: str = ""
    showing: Purpose | Literal["both"] = "both"  # which is the first two


class Answer(Asking):
    who: Person
    action: Literal["label", "skip", "undo"]
    picture: str = ""
    label: Label = ""
    is_second_look: bool = False


class Card(Record):
    picture: str
    name: str
    purpose: Purpose
    label: str = ""  # that was just undone, from which the next answer starts


class LabelState(Record):
    """All that the Label page shows to one person."""

    is_ready: bool
    is_coming: bool = False  # The site has a model, and is still reading its images.
    classes: list[Choice] = []
    findings: bool = False  # whether an image may have any number of the classes
    held_back: str = ""  # a notice, which a label can cure
    to_teach: list[Card] = []
    to_check: list[Card] = []
    to_recheck: list[Card] = []
    second_looks: int = 0  # that wait
    with_others: int = 0  # waiting images that other people have before them
    given: int = 0  # labels, by the person who asks
    undone: Card | None = None
    remark: str | None = None  # on the answer just given, where it needs attention


class LabelPage:
    def __init__(self, folder: SiteFolder, pictures: Pictures, assignments: Assignments) -> None:
        self._folder, self._pictures, self._assignments = folder, pictures, assignments
        self._journal, self._root = folder.label_journal, folder.config.image_root

    def state(self, asking: Asking, undone: Card | None = None) -> LabelState:
        if not (survey := read_survey(self._folder)):
            return LabelState(is_ready=False, is_coming=self._folder.received.exists())
        queues: dict[Purpose, tuple[str, ...]] = {
            "teach": survey.to_teach,
            "check": survey.to_check,
            "recheck": survey.to_recheck,
        }
        entries = self._journal.standing([name for queue in queues.values() for name in queue])
        answered = {entry.image: entry.content for entry in entries}
        looked_at = {e.image: e.content for e in entries if e.kind == "second look"}

        def waits(name: str, purpose: Purpose) -> bool:
            done = looked_at if purpose == "recheck" else answered
            return file_digest(image_at(name, self._root)) not in ("", done.get(name))

        cards, with_others = dict[Purpose, list[Card]](), 0
        with self._assignments.dealing(asking.who) as (own, others):
            if isinstance(asking, Answer):  # Otherwise the page goes on showing its picture.
                own.clear()
            if undone:
                own.add(stored_name(self._pictures.path(undone.picture), self._root))
            for purpose in ("teach", "check") if asking.showing == "both" else [asking.showing]:
                free = (n for n in queues[purpose] if n not in others and waits(n, purpose))
                own.update(names := list(islice(free, _AHEAD)))
                cards[purpose] = [self._card(name, purpose) for name in names]
                with_others += sum(n in others and waits(n, purpose) for n in queues[purpose])
        return LabelState(
            is_ready=True,
            classes=choices(self._folder),
            findings=has_findings(self._folder),
            held_back=survey.held_back,
            to_teach=cards.get("teach", []),
            to_check=cards.get("check", []),
            to_recheck=cards.get("recheck", []),
            second_looks=sum(name not in looked_at for name in survey.to_recheck),
            with_others=with_others,
            given=self._journal.given_by(asking.who),
            undone=undone,
        )

    def take(self, answer: Answer) -> LabelState:
        """The answer is on the disk before the page hears that it is saved."""
        if answer.action == "undo":
            return self._undo(answer)
        image = self._pictures.path(answer.picture)
        name, content, label = stored_name(image, self._root), file_digest(image), ""
        if answer.action == "label":
            if not content:
                raise InputError(f"{shown(image.name)} has left the image folder. Skip it.")
            label = checked_label(answer.label, self._folder)
        kind: Literal["first", "second look"] = "second look" if answer.is_second_look else "first"
        self._journal.label(answer.who, name, content, label, kind)
        state = self.state(answer)
        now = settle([e for e in self._journal.standing([name]) if e.content == content])
        if not (label and now.is_disputed):
            return state
        titles = {choice.name: choice.title for choice in state.classes}

        def title(label: str) -> str:
            return ", ".join(titles.get(name, name) for name in names_in(label)) or NO_FINDING

        said = " and ".join(f"{title(entry.label)} by {entry.who}" for entry in now.answers)
        return state.model_copy(update={"remark": f"{shown(image.name)} is labelled {said}."})

    def _undo(self, answer: Answer) -> LabelState:
        """The image comes back for another answer, unless it has its earlier label again."""
        entry = self._journal.undo(answer.who)
        is_held_out = any(row.is_held_out for row in self._journal.listed(entry.image))
        purpose: Purpose = "check" if is_held_out else "teach"
        card = self._card(entry.image, "recheck" if entry.kind == "second look" else purpose)
        if entry.kind != "change":
            return self.state(answer, undone=card.model_copy(update={"label": entry.label}))
        remark = f"Your change to {card.name}, on the Review page, is undone."
        return self.state(answer).model_copy(update={"remark": remark})

    def _card(self, name: str, purpose: Purpose) -> Card:
        image = image_at(name, self._root)
        return Card(picture=self._pictures.offer(image), name=shown(image.name), purpose=purpose)
