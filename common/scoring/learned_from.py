"""What a site's model learned from, for its card and so that those images are never scored."""

import hashlib
from collections.abc import Iterable
from typing import Self

import numpy as np
from numpy.typing import NDArray

from locum.common.data.text import fold, id_key
from locum.common.record import Record

_MARK_LENGTH = 16  # hexadecimal digits, with which a million images are unlikely to share one


class LearnedFrom(Record):
    """It belongs to one site's model. A shared model has none."""

    source_images: int | None = None
    unlabelled_images: int = 0
    case_mix: dict[str, float] | None = None
    labels: dict[str, int] = {}  # by class, the examples of new classes included
    pool_sites: int = 0  # other hospitals whose labels it learned from
    pool_labels: int = 0
    steps: tuple[str, ...] = ()  # what the adaptation did, in whole sentences
    image_marks: tuple[str, ...] = ()
    patient_marks: tuple[str, ...] = ()

    def remembering(self, digests: Iterable[str], patients: Iterable[str] = ()) -> Self:
        """With the `image_digest` and the patient of each image that gave a label or an example."""
        return self._with(map(image_mark, digests), map(patient_mark, filter(is_named, patients)))

    def with_marks_of(self, other: "LearnedFrom") -> Self:
        return self._with(other.image_marks, other.patient_marks)

    def _with(self, images: Iterable[str], patients: Iterable[str]) -> Self:
        marks = {
            "image_marks": {*self.image_marks, *images},
            "patient_marks": {*self.patient_marks, *patients},
        }
        return self.model_copy(update={key: tuple(sorted(found)) for key, found in marks.items()})

    def for_workstations(self) -> Self:
        """A patient's ID can be guessed from its hash. An image has to be held to be recognised."""
        return self.model_copy(update={"patient_marks": ()})


def image_digest(pixels: NDArray[np.uint8]) -> str:
    """Of the pixels as a model takes them, so a file's name, folder and tags do not count."""
    return hashlib.sha256(pixels.tobytes()).hexdigest()


def image_mark(digest: str) -> str:
    return digest[:_MARK_LENGTH]


def patient_mark(patient: str) -> str:
    """Of a group such as 'patient 007', however a table spells it."""
    kind, _, name = fold(patient).partition(" ")
    spelled = f"{kind} {id_key(name) if is_named(patient) else name}"
    return hashlib.sha256(ascii(spelled).encode()).hexdigest()[:_MARK_LENGTH]


def is_named(patient: str) -> bool:
    """Where data names no patient, its reader makes one up from the image's name."""
    return bool(patient) and not patient.startswith(("image ", "image/"))
