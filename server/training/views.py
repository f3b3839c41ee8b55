"""The source as other cameras would see it, through an encoder that no longer changes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from locum.common.method.augmentation import augment
from locum.common.method.extractor import Extractor
from locum.common.method.seeding import seeded
from locum.common.method.settings import Augmentation
from locum.common.model.activations import activations_of
from locum.common.model.computing import in_batches
from locum.server.training.source_data import Examples, SourceData

# The varied copies of a split: one for each image, within these bounds.
TRAIN_VIEWS, VAL_VIEWS = (1000, 2000), (300, 600)
_MOST_VIEWS_OF_ONE = 10


@dataclass(frozen=True)
class Views:
    """A row for each image, and then one for each varied copy."""

    values: Tensor
    labels: Tensor
    images: int

    @property
    def plain(self) -> Tensor:
        return self.values[: self.images]

    @property
    def weights(self) -> Tensor:
        """The images that each row counts for. In every class the copies weigh half.

        Otherwise a rare class, which is mostly copies, would be known by their look.
        """
        plain, varied = self.labels[: self.images], self.labels[self.images :]
        if not len(varied):
            return torch.ones(self.images)
        per_copy = plain.bincount()[varied] / varied.bincount()[varied]
        return torch.cat([torch.ones(self.images), per_copy]) / 2

    def features(self, extractor: Extractor) -> Self:
        return type(self)(in_batches(extractor.tail, self.values), self.labels, self.images)


def encode_views(
    data: SourceData, extractor: Extractor, preset: Augmentation, seed: int, cache: Path | None
) -> tuple[Views, Views]:
    """The encoder's activations of the train split, and of the val split."""

    def encode(examples: Examples, bounds: tuple[int, int]) -> Views:
        values = [activations_of(extractor.encoder, examples.images, cache, "Encoding the source")]
        rows = torch.zeros(0, dtype=torch.long)
        if preset != "none":
            images = len(examples.labels)
            with seeded(seed, images):
                rows = _in_equal_shares(examples.labels, count_copies(images, bounds))
                copies = in_batches(
                    lambda some: (
                        augment(examples.images[some], preset, examples.tiles)
                        .round()
                        .to(torch.uint8)
                    ),
                    rows,
                )
            values.append(
                activations_of(extractor.encoder, copies, cache, "Simulating other cameras")
            )
        labels = torch.cat([examples.labels, examples.labels[rows]])
        return Views(torch.cat(values), labels, len(examples.labels))

    return encode(data.train, TRAIN_VIEWS), encode(data.val, VAL_VIEWS)


def count_copies(images: int, bounds: tuple[int, int]) -> int:
    return min(max(images, bounds[0]), bounds[1], _MOST_VIEWS_OF_ONE * images)


def _in_equal_shares(labels: Tensor, count: int) -> Tensor:
    """Rows in which every class is as common, and no image recurs before all of its class have."""
    present = labels.unique()
    members = [(labels == label).nonzero()[:, 0] for label in present]
    turns = torch.arange(-(-count // len(present)))
    return torch.cat([rows[torch.randperm(len(rows))][turns % len(rows)] for rows in members])
