"""The source's images, and copies of them as other cameras would see them."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Protocol, Self

import torch
from torch import Tensor

from locum.common.method.augmentation import augment
from locum.common.method.extractor import Extractor
from locum.common.method.seeding import seeded
from locum.common.method.settings import Augmentation
from locum.common.model.activations import ActivationCache, Load
from locum.common.model.computing import in_batches
from locum.server.training.source_data import Examples, SourceData

# The varied copies of a split: one for each image, within these bounds on their slices.
TRAIN_VIEWS, VAL_VIEWS = (1000, 2000), (300, 600)
_MOST_VIEWS_OF_ONE = 10
_TRAINED_SLICES = 2000


@dataclass(frozen=True)
class Views:
    """A row for each image, and then one for each varied copy."""

    values: Tensor
    labels: Tensor
    images: int
    copied: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))  # their images

    @property
    def plain(self) -> Tensor:
        return self.values[: self.images]

    @property
    def origins(self) -> Tensor:
        """The image of each row."""
        return torch.cat([torch.arange(self.images), self.copied])

    @property
    def weights(self) -> Tensor:
        """The images that each row counts for. In every class the copies weigh half.

        Otherwise a rare class, which is mostly copies, would be known by their look.
        """
        plain, varied = _strata(self.labels).tensor_split([self.images])
        if not len(varied):
            return torch.ones(self.images)
        per_copy = plain.bincount()[varied] / varied.bincount()[varied]
        return torch.cat([torch.ones(self.images), per_copy]) / 2

    def features(self, extractor: Extractor) -> Self:
        """Of views that hold activations."""
        return replace(self, values=in_batches(extractor.tail, self.values))


class _Compute(Protocol):
    def __call__(self, digests: list[str], load: Load, title: str) -> Tensor: ...


def encode_views(
    data: SourceData, extractor: Extractor, preset: Augmentation, cache: Path | None
) -> tuple[Views, Views]:
    """The encoder's activations of the train split and of the val split, to train a tail on.

    They are held in memory, so of volumes it takes a bounded sample.
    """
    if data.train.slicing:
        data = replace(data, train=_sample(data.train), val=_sample(data.val))
    return _splits(
        data, preset, partial(ActivationCache.within(cache).activations, extractor.encoder)
    )


def feature_views(
    data: SourceData, extractor: Extractor, preset: Augmentation, cache: Path | None
) -> tuple[Views, Views]:
    """The features of the same, for which the activations need not fit in memory."""
    return _splits(data, preset, partial(ActivationCache.within(cache).features, extractor))


def count_copies(images: int, bounds: tuple[int, int], slices: int = 1) -> int:
    fewest, most = (bound // slices for bound in bounds)
    return min(max(images, fewest), most, _MOST_VIEWS_OF_ONE * images)


def _sample(examples: Examples) -> Examples:
    count = _TRAINED_SLICES // examples.slices
    chosen = _in_equal_shares(_strata(examples.labels), list(examples.table.digests), count)
    return examples.at(sorted({row for row, _ in chosen}))


def _splits(data: SourceData, preset: Augmentation, compute: _Compute) -> tuple[Views, Views]:
    train, val = (data.train, TRAIN_VIEWS), (data.val, VAL_VIEWS)
    return _views(*train, preset, compute), _views(*val, preset, compute)


def _views(
    examples: Examples, bounds: tuple[int, int], preset: Augmentation, compute: _Compute
) -> Views:
    """A copy's name decides its look, so a run with other settings finds it in the cache."""
    digests = list(examples.table.digests)
    count = 0 if preset == "none" else count_copies(len(digests), bounds, examples.slices)
    copies = _in_equal_shares(_strata(examples.labels), digests, count)
    names = [f"{digests[row]} {preset} 1 {turn}" for row, turn in copies]
    looks = [hashlib.sha256(name.encode()).digest() for name in names]
    release = version("locum")  # Another may vary an image in other ways.
    keys = [f"{look.hex()} {release}" for look in looks]
    originals = {digest: row for row, digest in enumerate(digests)}
    varied = {key: (row, look) for key, (row, _), look in zip(keys, copies, looks, strict=True)}

    def picture(key: str) -> Tensor:
        if key in originals:
            return examples.images[[originals[key]]][0]
        row, look = varied[key]
        with seeded(*look[:8]):
            return augment(examples.images[[row]], preset)[0].round().byte()

    def load(some: list[str]) -> Tensor:
        return torch.stack(list(map(picture, some)))

    copied = torch.tensor([row for row, _ in copies], dtype=torch.long)
    labels = torch.cat([examples.labels, examples.labels[copied]])
    return Views(compute(digests + keys, load, "Encoding the source"), labels, len(digests), copied)


def _strata(labels: Tensor) -> Tensor:
    """The classes. Images with findings are all copied alike."""
    return labels if labels.ndim == 1 else labels.new_zeros(len(labels))


def _in_equal_shares(labels: Tensor, digests: list[str], count: int) -> list[tuple[int, int]]:
    """Images to copy, each with how often it was before. Every class is as common, and no image
    recurs before all of its class have."""
    present = labels.unique()
    members = [
        sorted((labels == label).nonzero()[:, 0].tolist(), key=digests.__getitem__)
        for label in present
    ]
    turns = range(-(-count // len(present)))
    return [(rows[turn % len(rows)], turn // len(rows)) for rows in members for turn in turns]
