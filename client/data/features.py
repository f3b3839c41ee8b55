"""A site's images as the model sees them, with and without labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from locum.common.data.errors import ImageError
from locum.common.data.marks import as_label, marks_of
from locum.common.data.table import ImageTable, Row
from locum.common.data.text import match_classes
from locum.common.errors import InputError
from locum.common.method.statistics import Statistics, statistics_of
from locum.common.model.labelling import label_tensor
from locum.common.model.shared import SharedModel


@dataclass(frozen=True)
class SiteFeatures:
    """One row for each distinct image, in an order that does not depend on the files' names."""

    values: Tensor
    digests: Sequence[str]
    rows: Mapping[Path, int]  # of each readable file
    unreadable: Sequence[ImageError] = ()

    @property
    def paths(self) -> list[Path]:
        """One file of each row."""
        first = {row: path for path, row in reversed(list(self.rows.items()))}
        return [first[row] for row in range(len(self.digests))]

    @property
    def copies(self) -> int:
        return len(self.rows) - len(self.digests)

    def of(self, paths: Iterable[Path]) -> Self:
        """The part that these files make up."""
        rows = {path: self.rows[path] for path in paths if path in self.rows}
        places = {row: place for place, row in enumerate(sorted(set(rows.values())))}
        values = self.values if len(places) == len(self.values) else self.values[list(places)]
        digests = [self.digests[row] for row in places]
        return type(self)(values, digests, {p: places[r] for p, r in rows.items()}, self.unreadable)


@dataclass(frozen=True)
class LabelledFeatures:
    """One row for each distinct labelled image."""

    values: Tensor = field(default_factory=lambda: torch.empty(0, 0))
    table: ImageTable = field(default_factory=ImageTable)

    @classmethod
    def among(cls, features: SiteFeatures, rows: Iterable[Row], classes: Sequence[str]) -> Self:
        """Names are spelled as in `classes`, and names that differ only in case are one class.

        Of findings, only the marks of those in `classes` are kept.
        """
        found: dict[int, Row] = {}
        spelled, table = {name: name for name in classes}, ImageTable(list(rows))
        if table.findings:
            table = table.marking(classes).where(lambda row: row.label)
            spelled = {label: label for label in table.labels}
        for row in table:
            if row.label not in spelled:
                [spelled[row.label]] = match_classes([row.label], list(spelled.values()))
            if (place := features.rows.get(row.path)) is None:
                continue
            row = row._replace(label=spelled[row.label], digest=features.digests[place])
            if (first := found.setdefault(place, row)).label != row.label:
                found[place] = first._replace(label=_joined(first, row))
        return cls(features.values[list(found)], ImageTable(list(found.values())))

    def __len__(self) -> int:
        return len(self.table)

    def indices(self, classes: Sequence[str]) -> Tensor:
        """Into the classes, or else the (N, classes) marks of findings."""
        return label_tensor(self.table, classes, self.table.findings)

    def at(self, rows: Iterable[int]) -> Self:
        rows = list(rows)
        return type(self)(self.values[rows], self.table.at(rows))

    def statistics(self, model: SharedModel) -> Statistics:
        """What these images would add to the pool."""
        classes = tuple(dict.fromkeys([*model.manifest.source_classes, *self.table.counts()]))
        return statistics_of(model.guides, self.values, self.indices(classes), classes)


def _joined(first: Row, second: Row) -> str:
    """The label of an image that has two. They may mark different findings, but not disagree."""
    marks, more = marks_of(first.label), marks_of(second.label)
    if not (marks and more):
        raise InputError(f"{second.path} is labelled both '{first.label}' and '{second.label}'.")
    if odd := [name for name in more if marks.get(name, more[name]) != more[name]]:
        raise InputError(f"{second.path} is marked both with and without '{odd[0]}'.")
    return as_label({**marks, **more})
