"""The Label page. It never shows the model's guess, which would lead the person who labels."""

from collections import Counter
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from locum.client.console.pictures import Pictures
from locum.client.console.rendering import shown
from locum.client.data.identity import file_digest
from locum.client.data.image_names import image_at, stored_name
from locum.client.folder import SiteFolder
from locum.client.monitor.survey import read_survey
from locum.common.data.text import class_key
from locum.common.errors import InputError
from locum.common.model.manifest import MAX_CLASSES
from locum.common.names import check_class_name
from locum.common.record import Record

_AHEAD = 3  # images of each kind, so that the page can fetch the next before it is needed


def _check_person(name: str) -> str:
    name = " ".join(name.split())
    if not (0 < len(name) <= 100 and name.isprintable()):
        raise ValueError("give your name, in up to 100 characters")
    return name


class Answer(Record):
    who: Annotated[str, AfterValidator(_check_person)]
    action: Literal["label", "skip", "undo"]
    picture: str = ""
    label: str = Field("", max_length=1000)


class Card(Record):
    picture: str
    name: str


class Choice(Record):
    name: str
    title: str
    teaching: int
    held_out: int


class Desk(Record):
    is_ready: bool
    is_coming: bool = False  # The site has a model, and is still reading its images.
    classes: list[Choice] = []
    to_teach: list[Card] = []
    to_check: list[Card] = []
    given: int = 0  # labels, by the person who asks
    undone: Card | None = None


class LabelPage:
    def __init__(self, folder: SiteFolder, pictures: Pictures) -> None:
        self._folder, self._pictures, self._root = folder, pictures, folder.config.image_root

    def desk(self, who: str, undone: str | None = None) -> Desk:
        if not (survey := read_survey(self._folder)):
            return Desk(is_ready=False, is_coming=self._folder.received.exists())
        journal = self._folder.label_journal
        entries = journal.standing([*survey.to_teach, *survey.to_check])
        answered = {entry.image: entry.content for entry in entries}

        def waiting(names: tuple[str, ...]) -> list[Card]:
            cards: list[Card] = []
            for name in names:
                if file_digest(image_at(name, self._root)) not in ("", answered.get(name)):
                    cards.append(self._card(name))
                if len(cards) == _AHEAD:
                    break
            return cards

        titles = dict(survey.classes)
        for name in [*survey.teaching, *survey.held_out, *(e.label for e in entries if e.label)]:
            if name not in titles and class_key(name) not in map(class_key, titles):
                titles[name] = name
        teaching, held_out = map(_by_key, (survey.teaching, survey.held_out))
        # The survey counted none of the images that it offers.
        latest = {entry.image: class_key(entry.label) for entry in entries if entry.label}
        teaching.update(latest[name] for name in survey.to_teach if name in latest)
        held_out.update(latest[name] for name in survey.to_check if name in latest)
        return Desk(
            is_ready=True,
            classes=[
                Choice(
                    name=name,
                    title=title,
                    teaching=teaching[class_key(name)],
                    held_out=held_out[class_key(name)],
                )
                for name, title in titles.items()
            ],
            to_teach=waiting(survey.to_teach),
            to_check=waiting(survey.to_check),
            given=journal.given_by(who),
            undone=self._card(undone) if undone else None,
        )

    def take(self, answer: Answer) -> Desk:
        """The answer is on the disk before the page hears that it is saved."""
        journal, who = self._folder.label_journal, answer.who
        if answer.action == "undo":
            return self.desk(who, undone=journal.undo(who).image)
        image = self._pictures.path(answer.picture)
        name, content = stored_name(image, self._root), file_digest(image)
        if answer.action == "skip":
            journal.skip(who, name, content)
        elif content:
            journal.label(who, name, content, self._class_named(answer.label))
        else:
            raise InputError(f"{shown(image.name)} has left the image folder. Skip it.")
        return self.desk(who)

    def _class_named(self, typed: str) -> str:
        """A class that there is, however its name or title was typed, or else a new one."""
        classes = self.desk("").classes
        known = {class_key(c.title): c.name for c in classes}
        known |= {class_key(c.name): c.name for c in classes}
        if class_key(typed) in known:
            return known[class_key(typed)]
        if len(classes) >= MAX_CLASSES:
            raise InputError(f"A model holds at most {MAX_CLASSES} classes.")
        try:
            return check_class_name(typed)
        except ValueError as error:
            raise InputError(f"{error}.") from error

    def _card(self, name: str) -> Card:
        image = image_at(name, self._root)
        return Card(picture=self._pictures.offer(image), name=shown(image.name))


def _by_key(counts: dict[str, int]) -> Counter[str]:
    return Counter({class_key(name): count for name, count in counts.items()})
