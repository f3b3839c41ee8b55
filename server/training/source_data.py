"""The labelled source images, which stay at the server."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import torch
from torch import Tensor

from locum.common.data.form import Form, Slicing
from locum.common.data.splits import SplitRule
from locum.common.data.table import ImageTable
from locum.common.errors import InputError
from locum.common.method.questions import Questions, members_of
from locum.common.model.labelling import label_tensor
from locum.common.model.provenance import Step, settings_of, table_hash
from locum.common.model.spilled import Spilled, read_spilled
from locum.common.scoring.learned_from import image_marks, untaught
from locum.common.study import Recipe

log = logging.getLogger(__name__)

MIN_TRAINING_IMAGES = 2


@dataclass(frozen=True)
class Examples:
    images: Tensor | Spilled  # uint8, with a row for each case
    labels: Tensor  # (N,), indices into the classes, or (N, findings) marks
    table: ImageTable
    slicing: Slicing | None = None  # of volumes

    @property
    def slices(self) -> int:
        return self.slicing.slices if self.slicing else 1

    def at(self, rows: list[int]) -> Self:
        """These cases, whose pixels are copied one at a time."""
        images = Spilled(self.images[[0]].shape[1:], torch.uint8)
        for row in rows:
            images.append(self.images[[row]][0])
        return replace(self, images=images, labels=self.labels[rows], table=self.table.at(rows))


@dataclass(frozen=True)
class SourceData:
    """The train and val splits. The test split is never read."""

    classes: tuple[str, ...]
    train: Examples
    val: Examples
    split_rule: SplitRule = "by patient"
    unreadable: int = 0  # images

    @property
    def questions(self) -> Questions:
        return Questions(findings=self.train.labels.ndim == 2)

    @property
    def guides(self) -> int:
        """How many guides describe its classes."""
        return self.questions.guides_each * len(self.classes)

    def digest(self) -> str:
        digest = hashlib.sha256(ascii(self.classes).encode())
        for examples in (self.train, self.val):
            digest.update("".join(examples.table.digests).encode())
            digest.update(examples.labels.numpy().data)
        return digest.hexdigest()

    def step(self, command: str, recipe: Recipe, *settings: str) -> Step:
        """The record of a command that made a model of this data, with these of its settings."""
        splits = {"training images": self.train, "validation images": self.val}
        return Step(
            command=command,
            seed=recipe.seed,
            settings=settings_of(recipe, *settings),
            data={name: table_hash(examples.table) for name, examples in splits.items()},
        )


def check_classes(table: ImageTable, classes: Sequence[str]) -> None:
    """A table may mark findings beside the model's."""
    named = set(table.spelled_as(classes).classes)
    if odd := set(classes) - named if table.findings else set(classes) ^ named:
        raise InputError(
            f"{table.name} and the model differ in the classes {', '.join(sorted(odd))}. "
            "Give data with just the classes that the model was trained on."
        )


def load_source(table: ImageTable, form: Form, classes: Sequence[str] | None = None) -> SourceData:
    """Read the source. With the `classes` of an existing model, labels are matched to them."""
    classes = tuple(classes or table.classes)
    if len(classes) < 2 and not table.findings:
        raise InputError(f"{table.name} has fewer than two classes. Training needs two.")
    if len(set(table.groups)) == 1:
        raise InputError(
            f"{table.name} holds one patient, '{table.groups[0]}', and training needs many. If "
            "that is a placeholder in the DICOM files, give a table with a column of patients."
        )
    check_classes(table, classes)
    table = table.marking(classes).where(lambda row: row.label)
    if table.straddling:
        log.warning(
            "%d patients or lesions are in two splits. They count only in the later of train, "
            "val and test, and their other images are left out. `locum inspect` lists them.",
            len(table.straddling),
        )

    slicing = form.volumes if isinstance(form.volumes, Slicing) else None

    def read(split: str) -> Examples:
        own = table.split(split).spelled_as(classes)
        rows, pixels = read_spilled(own, form, f"Reading {split} images")
        return Examples(pixels, label_tensor(rows, classes, table.findings), rows, slicing)

    train, val = read("train"), read("val")
    given = sum(row.split in ("train", "val") for row in table)
    unreadable = given - len(train.table) - len(val.table)
    data = SourceData(classes, train, _unseen(val, train.table), table.split_rule, unreadable)
    _check_counts(data, table.name)
    for gap in table.gaps():
        log.warning("%s", gap)
    return data


def _unseen(val: Examples, train: ImageTable) -> Examples:
    """A copy of a training image under another name would flatter every score, and the alerts."""
    kept = untaught(val.table, set(image_marks(train.digests)))
    if len(kept) == len(val.table):
        return val
    log.warning(
        "Left out %d validation images: they, or others of their patients, are copies of training "
        "images. `locum inspect` lists the copies.",
        len(val.table) - len(kept),
    )
    return val.at(kept)


def _check_counts(data: SourceData, origin: object) -> None:
    counts, val_counts = (
        members_of(examples.labels, data.guides).sum(dim=0).view(len(data.classes), -1).amin(dim=1)
        for examples in (data.train, data.val)
    )
    if rare := ", ".join(compress(data.classes, (counts < MIN_TRAINING_IMAGES).tolist())):
        lack = f"of {rare}. Add images, mend the label's spelling, or remove the class."
        if data.questions.findings:
            lack = (
                f"with, or without, {rare}. Add images, or leave a finding out as in "
                f"--map '{rare.split(', ')[0]}='."
            )
        raise InputError(
            f"{origin}: fewer than {MIN_TRAINING_IMAGES} readable training images {lack}"
        )
    if not len(data.val.labels):
        raise InputError(f"{origin} has no readable image of its own in its val split. Add some.")
    if data.questions.findings and not val_counts.any():
        raise InputError(
            f"{origin}: no finding is both present and absent in the val split, which calibrates "
            "the model. Add images, or choose the splits yourself in a column called split."
        )
