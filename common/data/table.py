"""The one description of a set of images: a row for each, with its label, patient and split."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from locum.common.data.errors import DataError, ImageError
from locum.common.data.form import Form
from locum.common.data.images import ImageLike, Pixels, read_images
from locum.common.data.marks import (
    as_label,
    finding_key,
    is_marks,
    mark_matrix,
    marks_of,
    names_in,
    names_of,
    respelled,
)
from locum.common.data.splits import Split, SplitRule
from locum.common.data.text import fold, match_classes
from locum.common.system.progress import track

log = logging.getLogger(__name__)


class Line(NamedTuple):
    """One line of a table. A cell that is blank, or has no column, is the empty string."""

    number: int
    label: str
    placeholder: str  # what stands in place of a label, such as "-" or "NA"
    image: str
    group: str
    patient: str
    lesion: str
    split: str
    study: str = ""  # as it was written, since few commands need it


class Row(NamedTuple):
    """One image. What is not known is the empty string."""

    path: Path  # An image in memory is called `<image 0>`.
    label: str = ""  # a class, or the marks of findings as `marks.as_label` writes them
    patient: str = ""  # as `id_key` spells it, whichever column, list or DICOM tag named them
    lesion: str = ""
    split: Split | None = None  # None for an image that is in no split
    digest: str = ""  # of its pixels, once they have been read
    line: Line | None = None  # of the label table, as it was written
    picture: ImageLike | None = None  # of an image in memory

    @property
    def image(self) -> ImageLike:
        return self.path if self.picture is None else self.picture

    @property
    def group(self) -> str:
        """What stays in one split, and counts once in an interval."""
        return self.patient or self.lesion or self.digest or os.fspath(self.path)


@dataclass(frozen=True)
class ImageTable:
    rows: Sequence[Row] = ()
    origin: Path | None = None  # the folder or the label table
    roots: Sequence[Path] = ()  # the folders from which its images are named
    has_own_splits: bool = False  # or else they were drawn
    split_rule: SplitRule = "by patient"
    straddling: Sequence[str] = ()  # the groups to which the data gave several splits

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def paths(self) -> list[Path]:
        return [row.path for row in self]

    @property
    def labels(self) -> list[str]:
        return [row.label for row in self]

    @property
    def groups(self) -> list[str]:
        return [row.group for row in self]

    @property
    def digests(self) -> list[str]:
        return [row.digest for row in self]

    @property
    def findings(self) -> bool:
        """Whether the labels mark findings, of which an image may have any number."""
        return any(map(is_marks, set(self.labels)))

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes, or of the findings."""
        return tuple(names_of(self.labels))

    def marks(self, findings: Sequence[str]) -> NDArray[np.int8]:
        """As (rows, findings): 1 where one is present, 0 where absent, and -1 where unknown."""
        return mark_matrix(self.labels, findings)

    def counts(self) -> Counter[str]:
        """The images of each class, or those in which each finding is present."""
        return Counter(name for row in self for name in names_in(row.label))

    def patients(self) -> Counter[str]:
        """The same in patients."""
        pairs = {(name, row.group) for row in self for name in names_in(row.label)}
        return Counter(name for name, _ in sorted(pairs))

    @property
    def name(self) -> str:
        """For the start of a message."""
        return str(self.origin or "The data")

    @property
    def splitting(self) -> str:
        """Where the splits come from, as a sentence."""
        if self.has_own_splits:
            return "The splits are the data's own."
        if any(row.patient or row.lesion for row in self):
            return "The splits are drawn by patient or lesion."
        return "The splits are drawn by image, since no patient or lesion is named."

    def having(self, rows: Iterable[Row]) -> Self:
        return replace(self, rows=tuple(rows))

    def at(self, places: Iterable[int]) -> Self:
        return self.having(self.rows[place] for place in places)

    def where(self, is_kept: Callable[[Row], object]) -> Self:
        return self.having(filter(is_kept, self))

    def split(self, name: str) -> Self:
        """The rows of 'train', 'val', 'test' or 'all'."""
        return self.where(lambda row: name in ("all", row.split))

    def sample(self, per_class: int, seed: int) -> Self:
        """So many random rows of each class, three in ten of them from val, and all of test.

        A row with findings counts for the rarest of them.
        """
        counts = self.counts()
        room = {"val": round(0.3 * per_class), "train": per_class - round(0.3 * per_class)}
        taken, kept = Counter[tuple[str, str]](), []
        for place in np.random.default_rng(seed).permutation(len(self)).tolist():
            row = self.rows[place]
            name = min(names_in(row.label), key=counts.__getitem__, default="")
            taken[name, row.split] += 1
            if taken[name, row.split] <= room.get(row.split, len(self)):
                kept.append(place)
        return self.at(sorted(kept))

    def without(self, classes: Iterable[str]) -> Self:
        """Without the rows of these classes, or without the marks of these findings."""
        key = finding_key if self.findings else fold
        dropped = set(map(key, classes))
        if odd := dropped - set(map(key, self.classes)):
            raise DataError(f"{self.name} has no class '{min(odd)}' to withhold.")
        if not self.findings:
            return self.where(lambda row: fold(row.label) not in dropped)
        kept = [name for name in self.classes if key(name) not in dropped]
        return self.marking(kept).where(lambda row: row.label)

    def marking(self, findings: Sequence[str]) -> Self:
        """The same rows, with only their marks of these findings. A class stays as it is."""
        if not self.findings:
            return self
        found = map(marks_of, respelled(self.labels, findings))
        return self.labelled(as_label({n: m[n] for n in findings if n in m}) for m in found)

    def labelled(self, labels: Iterable[str]) -> Self:
        pairs = zip(self, labels, strict=True)
        return self.having(r if r.label == name else r._replace(label=name) for r, name in pairs)

    def spelled_as(self, classes: Sequence[str]) -> Self:
        """With each label spelled as a model spells it, if the model has that class."""
        return self.labelled((respelled if self.findings else match_classes)(self.labels, classes))

    def foreign_labels(self, classes: Sequence[str]) -> str:
        """Those that are none of `classes`, with their counts, for a message."""
        counts = self.spelled_as(classes).counts()
        return ", ".join(f"{name} ({n})" for name, n in counts.most_common() if name not in classes)

    def gaps(self) -> list[str]:
        """A sentence for each class that has no training image, or no validation image.

        Nothing is moved to fill a gap, since it would have to move back when the class grows.
        """
        present = {(name, row.split) for row in self for name in names_in(row.label)}
        kind = "finding" if self.findings else "class"
        return [
            f"The {kind} '{name}' has no {purpose} image. Add images of other patients, or choose "
            "the splits yourself in a column called split."
            for name in self.classes
            for split, purpose in (("train", "training"), ("val", "validation"))
            if (name, split) not in present
        ]

    def read(self, form: Form, title: str) -> tuple[Self, Pixels]:
        """The readable rows with their digests, and their pixels. The others are logged."""
        pixels, rows = np.empty((len(self), *form.shape), np.uint8), list[Row]()
        for row, image in self.each_read(form, title):
            pixels[len(rows)] = image
            rows.append(row)
        return self.having(rows), pixels[: len(rows)]

    def each_read(self, form: Form, title: str) -> Iterator[tuple[Row, Pixels]]:
        """The same, one row at a time."""
        images: Iterable[Pixels | ImageError] = read_images((row.image for row in self), form)
        for image, row in zip(track(images, title, len(self)), self, strict=True):
            if isinstance(image, ImageError):
                log.warning("Left out %s", ImageError(row.path, image.cause))
            else:
                yield row._replace(digest=image_digest(image)), image


def image_digest(pixels: Pixels) -> str:
    """Of the pixels as a model takes them, so a file's name, folder and tags do not count."""
    return hashlib.sha256(pixels.tobytes()).hexdigest()
