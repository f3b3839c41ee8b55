"""A round's update and a batch of statistics as whole numbers, and back. Both ends use these."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from locum.common.data.text import class_key
from locum.common.method.statistics import ClassMeans, Statistics
from locum.common.model.shared import SharedModel
from locum.common.model.tensors import Tensors, class_means_tensors, serialise
from locum.common.protocol.secure_sum.grid import Grid, Words
from locum.common.protocol.secure_sum.terms import statement

# Enough for a million images at one site, each a hundred standard deviations from its class.
STATISTICS_GRID = Grid(1e10, 64)
# The quantizer's gradient has no scale that is known beforehand, so it needs the longer words.
_GRADIENT_GRID = Grid(1e3, 64)


class Update(NamedTuple):
    change: Tensors  # of the extractor's last stage
    gradient: Tensors  # of the quantizer


def statistics_words(statistics: Statistics) -> Words:
    return {"statistics": STATISTICS_GRID.encode(statistics.flat().numpy())}


def statistics_of_words(words: Words, classes: Sequence[str], width: int) -> Statistics:
    flat = torch.from_numpy(STATISTICS_GRID.decode(words["statistics"]))
    return Statistics.from_flat(flat, classes, width)


@dataclass(frozen=True)
class UpdateGrid:
    stage_grid: Grid
    like: Update  # for the names and the shapes

    @classmethod
    def of(cls, model: SharedModel) -> Self:
        """No sound update moves a weight by as much as the largest of them."""
        stage = dict(model.extractor.tail.trainable())
        limit = max(float(weight.detach().abs().max()) for weight in stage.values())
        return cls(Grid(limit, 32), Update(stage, model.quantizer.state_dict()))

    def words(self, update: Update) -> Words:
        return {
            "stage": self.stage_grid.encode(_flatten(update.change, self.like.change)),
            "quantizer": _GRADIENT_GRID.encode(_flatten(update.gradient, self.like.gradient)),
        }

    def empty(self) -> Words:
        zeros = ({name: torch.zeros_like(t) for name, t in part.items()} for part in self.like)
        return self.words(Update(*zeros))

    def mean(self, sums: Sequence[Words], sites: int) -> Update:
        """Over the sites behind these sums."""
        change = sum(self.stage_grid.decode(words["stage"]) for words in sums) / sites
        gradient = sum(_GRADIENT_GRID.decode(words["quantizer"]) for words in sums) / sites
        return Update(
            _unflatten(torch.as_tensor(change), self.like.change),
            _unflatten(torch.as_tensor(gradient), self.like.gradient),
        )


def digest(tensors: Mapping[str, Tensor], *settings: object) -> str:
    """The same at two machines only if both hold the very same tensors and settings."""
    return statement("digest", hashlib.sha256(serialise(tensors)).hexdigest(), *settings).hex()


def classes_digest(offered: ClassMeans) -> str:
    """The server may spell a name as another site did, so the spelling does not count."""
    return digest(class_means_tensors(offered), [class_key(name) for name in offered])


def _flatten(tensors: Mapping[str, Tensor], like: Mapping[str, Tensor]) -> Tensor:
    return torch.cat([tensors[name].detach().cpu().flatten() for name in like])


def _unflatten(flat: Tensor, like: Mapping[str, Tensor]) -> Tensors:
    parts = zip(like, flat.float().split([w.numel() for w in like.values()]), strict=True)
    return {name: part.view(like[name].shape) for name, part in parts}
