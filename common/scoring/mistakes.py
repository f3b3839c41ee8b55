"""The images that a model has wrong, the most confident first."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from locum.common.data.marks import PRESENT
from locum.common.data.stored_path import StoredPath
from locum.common.data.table import ImageTable
from locum.common.record import Record
from locum.common.scoring.answers import NOT_CLASSIFIED, Answers
from locum.common.scoring.thumbnails import SHOWN, thumbnail

MAX_MISTAKES = 500


class Mistake(Record):
    """Of an image with findings, its worst mark: "edema" taken for "no edema", or the reverse."""

    image: str  # the file's path, as text
    label: str
    prediction: str
    confidence: float  # a probability
    is_new: bool  # The model in use, or else the source, has it right.
    path: StoredPath | None = None  # the same, where it is no valid text
    picture: str | None = Field(None, repr=False)  # a thumbnail, of an image that has no file


class _Slip(NamedTuple):
    row: int
    label: str
    prediction: str
    confidence: float
    is_new: bool


def mistakes_of(table: ImageTable, own: Answers, rival: Answers) -> tuple[Mistake, ...]:
    slips = (_wrong_marks if own.findings else _wrong_classes)(table, own, rival)
    slips = sorted(slips, key=lambda slip: -slip.confidence)[:MAX_MISTAKES]
    shown = {slip.row for slip in sorted(slips, key=lambda slip: not slip.is_new)[:SHOWN]}

    def mistake(slip: _Slip) -> Mistake:
        path, picture = table.rows[slip.row].path, table.rows[slip.row].picture
        return Mistake(
            image=(text := str(path).encode(errors="replace").decode()),
            path=None if text == str(path) else path,
            label=slip.label,
            prediction=slip.prediction,
            confidence=slip.confidence,
            is_new=slip.is_new,
            picture=thumbnail(picture) if slip.row in shown and picture is not None else None,
        )

    return tuple(map(mistake, slips))


def _wrong_classes(table: ImageTable, own: Answers, rival: Answers) -> list[_Slip]:
    labels = table.labels
    said, confidences, was_right = own.predictions(labels), own.confidences, rival.hits(labels)
    missed: list[int] = np.flatnonzero(~own.hits(labels)).tolist()
    return [_Slip(row, labels[row], said[row], confidences[row], was_right[row]) for row in missed]


def _wrong_marks(table: ImageTable, own: Answers, rival: Answers) -> list[_Slip]:
    names, errors, had = table.classes, own.errors(table.labels), rival.errors(table.labels)
    is_present, is_classified = table.marks(names) == PRESENT, own.is_classified
    given = np.stack([own.probability_of(name) for name in names], axis=1)
    confidences = np.where(is_present, 1 - given, given) * is_classified[:, None]

    def slip(row: int) -> _Slip:
        place = np.where(errors[row], confidences[row], -1).argmax()
        sides = names[place], f"no {names[place]}"
        label, said = sides if is_present[row, place] else sides[::-1]
        said = said if is_classified[row] else NOT_CLASSIFIED
        return _Slip(row, label, said, confidences[row, place], not had[row, place])

    return list(map(slip, np.flatnonzero(errors.any(axis=1)).tolist()))
