"""The one rule that turns all that people and tables have said of an image into its label."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from locum.client.store.labels import Entry, Kind
from locum.common.data.marks import as_label, marks_of
from locum.common.data.text import class_key


class Settled(NamedTuple):
    label: str  # empty for an image that was skipped, and for one on which people disagree
    answers: tuple[Entry, ...] = ()  # each person's latest label, since the last correction
    entries: Sequence[Entry] = ()  # all that stand
    in_table: str = ""  # what a table says
    is_disputed: bool = False
    first: str = ""  # the label that it began with
    changed_by: Kind | None = None  # if the console made it differ from that


def settle(entries: Sequence[Entry], in_table: str = "") -> Settled:
    """A change or a second look replaces the earlier answers. Other answers must agree.

    A table overrules the console, unless a change overruled just what the table still says.
    """
    answers, correction, first = dict[str, Entry](), None, ""
    for entry in entries:
        first = (not correction and entry.overrules) or first or entry.label
        if not entry.label and entry.kind != "change":
            continue
        # Two people who take a second look at once are each other's equals.
        is_repeated = correction and correction.kind == entry.kind == "second look"
        if entry.kind != "first" and not is_repeated:
            answers, correction = {}, entry
        answers[entry.who] = entry
    given = tuple(entry for entry in answers.values() if entry.label)
    is_disputed = not all(agree(one.label, other.label) for one, other in combinations(given, 2))
    marks = {name: mark for entry in given for name, mark in marks_of(entry.label).items()}
    label = (as_label(marks) or given[0].label) if given and not is_disputed else ""
    if in_table and not (correction and _is_same(correction.overrules, in_table)):
        label, is_disputed = in_table, False
    is_changed = correction and _is_same(correction.label, label) and not _is_same(first, label)
    changed_by = correction.kind if correction and is_changed else None
    return Settled(label, given, entries, in_table, is_disputed, first, changed_by)


def by_picture(entries: Iterable[Entry]) -> dict[tuple[str, str], list[Entry]]:
    """By name and content, since a label does not pass to another picture of the same name."""
    found = defaultdict(list)
    for entry in entries:
        found[entry.image, entry.content].append(entry)
    return found


def agree(one: str, other: str) -> bool:
    """Whether two labels can both be right. An unknown mark contradicts no other."""
    first, second = marks_of(one), marks_of(other)
    if first and second:
        return all(second.get(name, mark) == mark for name, mark in first.items())
    return _is_same(one, other)


def _is_same(one: str, other: str) -> bool:
    return one == other or class_key(one) == class_key(other)


@dataclass(frozen=True)
class Revisions:
    """Held-out labels that differ from those first given. A verdict must own up to them."""

    blind: int = 0  # at a second look
    in_sight: int = 0  # changed or removed with the label in sight

    def __str__(self) -> str:
        """A sentence for the verdict, or nothing."""
        ways = {
            "at a blind second look": self.blind,
            "by someone who may have seen the model's answer, which can flatter it": self.in_sight,
        }
        found = ", and ".join(f"{count:,} {way}" for way, count in ways.items() if count)
        return found and f"Held-out labels that were changed: {found}."
