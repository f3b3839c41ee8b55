"""The Review page: a grid of every labelled or skipped image, in which any label can be changed.

Like the Label page, it never shows what a model says.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Literal, NamedTuple
from urllib.parse import unquote

from pydantic import PositiveInt

from locum.client.console.choices import Choice, Label, Person, checked_label, choices, has_findings
from locum.client.console.pictures import Pictures
from locum.client.console.rendering import shown
from locum.client.data.identity import file_digest
from locum.client.data.image_names import image_at, stored_name
from locum.client.data.settling import by_picture, settle
from locum.client.folder import SiteFolder
from locum.client.monitor.survey import read_survey
from locum.client.store.labels import Entry, Kind
from locum.common.data import marks
from locum.common.data.text import class_key, fold
from locum.common.errors import InputError, LocumError
from locum.common.record import Record

PAGE = 48  # images


class Filters(Record):
    """An empty one lets every image pass."""

    state: Literal["", "disputed", "changed", "skipped", "table"] = ""
    label: str = ""  # a class, a finding that is present, or "no finding"
    use: Literal["", "teach", "check"] = ""
    who: str = ""
    name: str = ""  # a part of the file's path
    page: PositiveInt = 1


class Change(Record):
    who: Person
    picture: str
    label: Label  # An empty one takes the label away.
    seen: int  # the last answer that the page showed


class Said(Record):
    who: str
    label: str
    kind: Kind
    time: str


class Tile(Record):
    picture: str
    name: str
    label: str
    purpose: Literal["teach", "check"]
    in_table: str
    disputed: list[str]  # the labels that people gave, if they disagree
    is_changed: bool
    is_gone: bool  # The file has left the folder, or holds another picture.
    history: list[Said]
    seen: int


class Gallery(Record):
    tiles: list[Tile]
    page: int
    pages: int
    matching: int
    total: int
    classes: list[Choice]
    findings: bool
    people: list[str]
    second_looks: int  # that wait


class _Image(NamedTuple):
    name: str
    entries: list[Entry]
    in_table: str
    is_held_out: bool


class ReviewPage:
    def __init__(self, folder: SiteFolder, pictures: Pictures) -> None:
        self._folder, self._pictures = folder, pictures
        self._journal, self._root = folder.label_journal, folder.config.image_root

    def gallery(self, filters: Filters) -> Gallery:
        """Only the page's own files are opened."""
        images, survey = list(self._images()), read_survey(self._folder)
        findings = has_findings(self._folder)
        matching = _matching(images, filters, cache(marks.finding_key if findings else class_key))
        pages = max(1, math.ceil(len(matching) / PAGE))
        page = min(filters.page, pages)
        return Gallery(
            tiles=list(map(self._tile, matching[(page - 1) * PAGE : page * PAGE])),
            page=page,
            pages=pages,
            matching=len(matching),
            total=len(images),
            classes=choices(self._folder),
            findings=findings,
            people=sorted({e.who for image in images for e in image.entries}, key=fold),
            second_looks=len(survey.to_recheck) if survey else 0,
        )

    def change(self, change: Change) -> Tile:
        """It is refused if somebody else has answered since the page was drawn."""
        path = self._pictures.path(change.picture)
        name, content = stored_name(path, self._root), file_digest(path)
        label = change.label and checked_label(change.label, self._folder)
        with self._folder.store.transaction():
            entries = self._journal.standing([name])
            if not content or (entries and entries[-1].content != content):
                raise InputError(f"{shown(path.name)} has left the image folder.")
            if newer := [e for e in entries if e.id > change.seen and e.who != change.who]:
                theirs = marks.shown(newer[-1].label)
                said = f"labelled it {theirs}" if theirs else "left it unlabelled"
                raise LocumError(f"{newer[-1].who} has just {said}. Close it, and look again.")
            self._journal.label(change.who, name, content, label, "change")
        return self._tile(next(self._images(name)))

    def _images(self, only: str | None = None) -> Iterator[_Image]:
        """The console's, with the latest to be labelled first, and then the tables'."""
        listed = {row.image: row for row in self._journal.listed(only)}
        pictures = by_picture(self._journal.standing([only] if only else None))
        latest = {name: entries for (name, _), entries in pictures.items()}
        for name, entries in reversed(latest.items()):
            _, in_table, is_held_out = listed.pop(name, (name, "", False))
            yield _Image(name, entries, in_table, is_held_out)
        for row in sorted(row for row in listed.values() if row.label):
            yield _Image(row.image, [], row.label, row.is_held_out)

    def _tile(self, image: _Image) -> Tile:
        path, entries = image_at(image.name, self._root), image.entries
        settled = settle(entries, image.in_table)
        return Tile(
            picture=self._pictures.offer(path),
            name=shown(path.name),
            label=settled.label,
            purpose="check" if image.is_held_out else "teach",
            in_table=settled.in_table,
            disputed=[entry.label for entry in settled.answers] if settled.is_disputed else [],
            is_changed=bool(settled.changed_by),
            is_gone=file_digest(path) != entries[-1].content if entries else not path.exists(),
            history=[Said(who=e.who, label=e.label, kind=e.kind, time=e.time) for e in entries],
            seen=entries[-1].id if entries else 0,
        )


def _matching(images: list[_Image], wanted: Filters, key: Callable[[str], str]) -> list[_Image]:
    part = fold(wanted.name)

    def has_state(image: _Image) -> bool:
        settled = settle(image.entries, image.in_table)
        states = {
            "": True,
            "disputed": settled.is_disputed,
            "changed": settled.changed_by,
            "skipped": not (settled.label or settled.is_disputed),
            "table": settled.in_table,
        }
        names = marks.names_in(settled.label) or [marks.shown(settled.label)]
        is_of_class = not wanted.label or key(wanted.label) in map(key, names)
        return is_of_class and bool(states[wanted.state])

    return [
        image
        for image in images
        if (not wanted.use or image.is_held_out == (wanted.use == "check"))
        and (not wanted.who or any(entry.who == wanted.who for entry in image.entries))
        and (not part or part in fold(unquote(image.name)))
        and (not (wanted.state or wanted.label) or has_state(image))
    ]
