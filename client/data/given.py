"""The images and labels that one call of `adapt` or `suggest` is given, as files or in memory."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from locum.client.data.feature_cache import FeatureCache, encode_in_memory
from locum.client.data.features import SiteFeatures
from locum.common.data.images import ImageLike, Images, image_name
from locum.common.data.label_lists import check_findings
from locum.common.data.layout import Layout
from locum.common.data.marks import HasTask, example_label, shown
from locum.common.data.opening import from_lists, open_table
from locum.common.data.pairing import labels_of, unpacked
from locum.common.data.patients import with_patients
from locum.common.data.series import as_cases
from locum.common.data.splits import parse_split
from locum.common.data.table import ImageTable, Row
from locum.common.errors import InputError
from locum.common.model.shared import SharedModel

log = logging.getLogger(__name__)


@dataclass
class GivenImages:
    root: Path | None  # the folder or the list that holds the site's images
    images: dict[Path, ImageLike] = field(default_factory=dict)  # all of them, by name
    unlabelled: list[Path] = field(default_factory=list)
    labels: ImageTable = field(default_factory=ImageTable)
    examples: list[Row] = field(default_factory=list)  # of new classes
    volumes: bool | None = False  # whether a series is one case
    _count: int = 0  # of the images so far, by which those in memory are named

    @classmethod
    def collect(
        cls,
        images: Images,
        labels: str | os.PathLike[str] | Iterable[object] | None = None,
        patients: Iterable[object] | None = None,
        new_classes: Mapping[str, Images] = {},
        layout: Layout | None = None,
        model: HasTask | None = None,
    ) -> Self:
        given = cls(Path(images) if isinstance(images, str | os.PathLike) else None)
        given.volumes = model.volumes if model else False
        if labels is None or isinstance(labels, str | os.PathLike):
            given.unlabelled = given._add(images)
            if labels:
                given.labels = _teaching(Path(labels), given.root, layout, model)
        else:
            labels = labels_of(labels, model)
            table = from_lists(images, labels, patients, may_lack=True, model=model)
            given.unlabelled, given.labels = table.paths, table.where(lambda row: row.label)
            given.images = {row.path: row.image for row in table}
            given._count = len(labels)
        given.images |= {path: path for path in given.labels.paths if path not in given.images}
        for name, examples in new_classes.items():
            if not (found := given._add(examples)):
                raise InputError(f"The class '{name}' has no example. Check its folder.")
            given.examples += with_patients(
                [Row(image, example_label(name, model)) for image in found]
            )
        return given

    def check_labels(self, classes: Sequence[str]) -> None:
        """A label that the model lacks is likelier a slip than a new class."""
        if self.labels.findings:
            check_findings(self.labels.classes, classes, self.labels.name)
        elif foreign := self.labels.foreign_labels(classes):
            raise InputError(
                f"The model lacks the labels {foreign}. It has {', '.join(classes)}. "
                "Map them with --map LABEL=CLASS, or add a class with --new-class."
            )

    def encode(self, model: SharedModel, cache: Path | None, keeps: bool) -> SiteFeatures:
        if keeps and self.root and all(isinstance(image, Path) for image in self.images.values()):
            return FeatureCache.of(self.root, cache).encode(list(self.images), model.extractor)
        if keeps:
            log.warning(
                "The cache is not used. It takes a folder or a .txt list, and no image from memory."
            )
        return encode_in_memory(self.images, model.extractor)

    def readable_labels(self, features: SiteFeatures) -> list[Row]:
        """The table's come first, since they name the patients."""
        labels = [row for row in self.labels if row.path in features.rows]
        examples = [row for row in self.examples if row.path in features.rows]
        if lost := {row.label for row in self.examples} - {row.label for row in examples}:
            name = shown(min(lost))
            raise InputError(f"The class '{name}' has no readable example. Check its folder.")
        if self.labels and len({row.label for row in (*labels, *examples)}) < 2:
            raise InputError("Labels help only with readable images of at least two classes.")
        return labels + examples

    def _add(self, images: Images) -> list[Path]:
        names = list[Path]()
        for image in as_cases(unpacked(images), self.volumes):
            names.append(name := image_name(image, self._count + len(names)))
            self.images.setdefault(name, name if isinstance(image, str | os.PathLike) else image)
        self._count += len(names)
        return names


def _teaching(
    file: Path, images: Path | None, layout: Layout | None, model: HasTask | None
) -> ImageTable:
    """Of a table with splits, only the patients who are in `train` alone."""
    layout, folder = layout or Layout(), images if images and images.is_dir() else None
    table = open_table(file, replace(layout, images=layout.images or folder), model=model)
    if table.has_own_splits:
        table = table.where(
            lambda row: row.split and row.line and parse_split(row.line.split) == "train"
        )
    if not table:
        raise InputError(f"{file} has no labelled image outside its val and test splits.")
    return table
