"""The label of an image that may have several findings, each of them present, absent or unknown.

Such a label is text, as a class is: the known marks as a JSON object, `{"edema":1,"mass":0}`. So
it is stored, compared and hashed like any other, and a finding that it does not name is unknown.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from locum.common.data.columns import column_key
from locum.common.data.text import fold

PRESENT, ABSENT, UNKNOWN = 1, 0, -1
NO_FINDING = "no finding"
SEPARATOR = "|"


class HasTask(Protocol):
    """What a reader of labels needs to know of a model. A manifest has it."""

    @property
    def classes(self) -> tuple[str, ...]: ...

    @property
    def findings(self) -> bool: ...

    @property
    def volumes(self) -> bool | None: ...


class Task(NamedTuple):
    """The same, where there is no manifest."""

    classes: tuple[str, ...]
    findings: bool
    volumes: bool | None = None


def as_label(marks: Mapping[str, bool]) -> str:
    """The label that says of each of these findings whether it is present. With none, it is ''."""
    known = {name: int(marks[name]) for name in sorted(marks, key=fold)}
    return json.dumps(known, ensure_ascii=False, separators=(",", ":")) if known else ""


@lru_cache(2**14)
def marks_of(label: str) -> Mapping[str, bool]:
    """Whether each finding that a label names is present. A class names none."""
    try:
        marks = json.loads(label) if label.startswith('{"') else {}
    except (ValueError, RecursionError):
        return {}
    is_valid = all(mark in (0, 1) for mark in marks.values())
    return {name: bool(mark) for name, mark in marks.items()} if is_valid else {}


def is_marks(label: str) -> bool:
    return bool(marks_of(label))


def names_in(label: str) -> list[str]:
    """The label's class, or else the findings that it marks as present."""
    marks = marks_of(label)
    return [name for name in marks if marks[name]] if marks or not label else [label]


def shown(label: str) -> str:
    """A label as a person reads it: 'mel', 'edema|mass' or 'no finding'."""
    return SEPARATOR.join(names_in(label)) or (label and NO_FINDING)


def example_label(name: str, model: HasTask | None) -> str:
    """The label of an example of a new class. That of a new finding leaves the others unknown."""
    return as_label({name: True}) if model and model.findings else name


def finding_key(name: str) -> str:
    """'Pleural thickening' and 'pleural_thickening' are one finding. 'ER+' and 'ER-' are two."""
    return column_key(name) + "".join(re.findall("[<>≤≥+]|-$", name.rstrip()))


def match_findings(names: Iterable[str], findings: Sequence[str]) -> list[str]:
    """Spell each name as the model does. A name that the model lacks stays as it is."""
    spelling = {finding_key(name): name for name in findings}
    return [name if name in findings else spelling.get(finding_key(name), name) for name in names]


def respelled(labels: Sequence[str], findings: Sequence[str]) -> list[str]:
    """The labels, with each finding spelled as the model spells it."""
    names = list({name for label in set(labels) for name in marks_of(label)})
    spelling = dict(zip(names, match_findings(names, findings), strict=True))
    new = {
        label: as_label({spelling[name]: mark for name, mark in marks_of(label).items()})
        for label in set(labels)
    }
    return [new[label] or label for label in labels]


def mark_matrix(labels: Sequence[str], findings: Sequence[str]) -> NDArray[np.int8]:
    """PRESENT, ABSENT or UNKNOWN for each label and finding, as (labels, findings)."""
    places = {label: place for place, label in enumerate(dict.fromkeys(labels))}
    found = map(marks_of, respelled(list(places), findings))
    rows = np.array([[marks.get(name, UNKNOWN) for name in findings] for marks in found], np.int8)
    return rows.reshape(len(places), len(findings))[[places[label] for label in labels]]


def marks_for(labels: Sequence[str], name: str) -> NDArray[np.int8]:
    """Each label's mark for one finding, or for one class, which is absent wherever another is."""
    if any(map(is_marks, set(labels))):
        return mark_matrix(labels, [name])[:, 0]
    return np.array([label == name for label in labels], np.int8)


def names_of(labels: Iterable[str]) -> list[str]:
    """The classes of some labels, or all the findings that they mark, in alphabetical order."""
    names = {name for label in set(labels) - {""} for name in marks_of(label) or [label]}
    return sorted(sorted(names), key=fold)


def combined(labels: Sequence[str]) -> str:
    """One label for several: a finding is present if it is in any, and absent if it is in all."""
    found = [marks_of(label) for label in labels]
    absent = {name: False for name in found[0] if all(name in marks for marks in found)}
    return as_label(absent | {name: True for label in labels for name in names_in(label)})
