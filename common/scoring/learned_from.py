"""What a model learned from, for its card and so that those images are never scored."""

import hashlib
from collections.abc import Container, Iterable
from typing import Self

from locum.common.data.table import ImageTable, Row
from locum.common.record import Record

_MARK_LENGTH = 16  # hexadecimal digits, with which a million images are unlikely to share one


class LearnedFrom(Record):
    """What a site's own model learned there."""

    source_images: int | None = None
    unlabelled_images: int = 0
    case_mix: dict[str, float] | None = None
    labels: dict[str, int] = {}  # by class, the examples of new classes included
    patients: dict[str, int] = {}  # behind each class that the site added
    pool_sites: int = 0  # other hospitals whose labels it learned from
    pool_labels: int = 0
    steps: tuple[str, ...] = ()  # what the adaptation did, in whole sentences
    image_marks: tuple[str, ...] = ()
    patient_marks: tuple[str, ...] = ()
    example_marks: dict[str, tuple[str, ...]] = {}  # the images behind each class that it added

    def remembering(self, rows: Iterable[Row]) -> Self:
        """With the images that gave it a label or an example, and their patients."""
        rows = list(rows)
        patients = filter(None, (row.patient or row.lesion for row in rows))
        return self._with(image_marks(row.digest for row in rows), map(patient_mark, patients))

    def with_marks_of(self, other: "LearnedFrom") -> Self:
        """With all that stands behind the classes that it has kept from an earlier model."""
        patients, examples = (
            other.patients | self.patients,
            other.example_marks | self.example_marks,
        )
        both = self.model_copy(update={"patients": patients, "example_marks": examples})
        return both._with(other.image_marks, other.patient_marks)

    def _with(self, images: Iterable[str], patients: Iterable[str]) -> Self:
        marks = {
            "image_marks": {*self.image_marks, *images},
            "patient_marks": {*self.patient_marks, *patients},
        }
        return self.model_copy(update={key: tuple(sorted(found)) for key, found in marks.items()})

    def for_workstations(self) -> Self:
        """A patient's ID can be guessed from its hash. An image has to be held to be recognised."""
        return self.model_copy(update={"patient_marks": (), "example_marks": {}})


def image_mark(digest: str) -> str:
    return digest[:_MARK_LENGTH]


def image_marks(digests: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(map(image_mark, digests))))


def untaught(table: ImageTable, marks: Container[str]) -> list[int]:
    """The places of the rows whose patient has no image among these marks."""
    groups = {row.group for row in table if image_mark(row.digest) in marks}
    return [place for place, row in enumerate(table) if row.group not in groups]


def patient_mark(patient: str, salt: str = "patient") -> str:
    return hashlib.sha256(ascii(f"{salt} {patient}").encode()).hexdigest()[:_MARK_LENGTH]
