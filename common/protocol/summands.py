"""The vector with which a site answers a round, as whole numbers and back. Both ends use these.

Its parts are the update, the statistics of the source's classes, and those of each new class. A
part's name begins with the kind of policy under which it leaves.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from locum.common.method.questions import ONE_CLASS, Questions
from locum.common.method.rap import average
from locum.common.method.statistics import Statistics
from locum.common.method.tail_training import norm, weight_norm
from locum.common.model.shared import SharedModel
from locum.common.model.tensors import Tensors, nest, serialise, unnest
from locum.common.protocol.secure_sum.fixed_point import FixedPoint, PairedFixedPoint, Words
from locum.common.protocol.secure_sum.offers import statement

UPDATES, STATISTICS, CLASSES = "updates", "statistics", "classes"

# Enough for 400,000 images at one site, each a hundred standard deviations from its class.
STATISTICS_GRID = FixedPoint(2**-24)
_UPDATE_GRID = PairedFixedPoint(2**-22)  # for values up to 4


def labelled_parts(new_classes: Sequence[str]) -> dict[str, str | None]:
    """The name of each part that holds statistics, with its new class if it has one."""
    return {STATISTICS: None} | {f"{CLASSES} {n}": name for n, name in enumerate(new_classes)}


def kind_of(part: str) -> str:
    return part.partition(" ")[0]


def classes_of(model: SharedModel, new_class: str | None) -> tuple[str, ...]:
    """Those that a part's statistics are laid out for."""
    return (*model.manifest.source_classes, *filter(None, [new_class]))


class Update(NamedTuple):
    """Its directions are of length one, so that in a sum each site hides the others equally well.

    The tail's change would not: at a site that is like the source, it is next to nothing.
    """

    direction: Tensors  # of the tail's change
    size: Tensors  # one number: the change's norm, over that of the weights that it changes
    gradient: Tensors  # the direction of the quantizer's, which has no useful scale

    @classmethod
    def of(cls, model: SharedModel, change: Tensors, gradient: Tensors) -> Self:
        size = norm(change) / weight_norm(model.extractor.tail)
        return cls(_direction(change), {"tail": torch.tensor([size])}, _direction(gradient))

    @classmethod
    def zero(cls, model: SharedModel) -> Self:
        parts = model.extractor.tail.trainable(), model.quantizer.state_dict()
        zeros = ({name: torch.zeros(t.shape) for name, t in part.items()} for part in parts)
        return cls.of(model, *zeros)

    @classmethod
    def mean(cls, updates: Sequence[Self]) -> Self:
        """Each site counts the same, whatever its size."""
        return cls.from_tensors(average(update.tensors() for update in updates))

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        groups = unnest(tensors)
        return cls(*(groups.get(name, {}) for name in cls._fields))

    def tensors(self) -> Tensors:
        return nest(self._asdict())

    def change(self, model: SharedModel) -> Tensors:
        """Of the tail of the model for which it was made."""
        length = float(self.size["tail"]) * weight_norm(model.extractor.tail)
        return {name: length * part for name, part in self.direction.items()}


def _direction(tensors: Tensors) -> Tensors:
    length = norm(tensors) or 1
    return {name: part / length for name, part in tensors.items()}


def update_words(update: Update, model: SharedModel) -> Words:
    given = update.tensors()
    parts = [given[name].detach().cpu().flatten() for name in Update.zero(model).tensors()]
    return _UPDATE_GRID.encode(torch.cat(parts).numpy())


def update_of_words(words: Words, model: SharedModel, sites: int = 1) -> Update:
    """The mean update of the `sites` that these words are the sum of."""
    like = Update.zero(model).tensors()
    flat = torch.from_numpy(_UPDATE_GRID.decode(words) / sites).float()
    lengths = [tensor.numel() for tensor in like.values()]
    parts = zip(like, flat[: sum(lengths)].split(lengths), strict=True)
    return Update.from_tensors({name: part.view(like[name].shape) for name, part in parts})


def statistics_words(statistics: Statistics) -> Words:
    return STATISTICS_GRID.encode(torch.cat([statistics.counts, statistics.sums.flatten()]).numpy())


def statistics_of_words(
    words: Words, classes: Sequence[str], width: int, questions: Questions = ONE_CLASS
) -> Statistics:
    guides = questions.guides_each * len(classes)
    counts, sums = torch.from_numpy(STATISTICS_GRID.decode(words)).split([guides, guides * width])
    return Statistics.of_sums(classes, counts, sums.view(guides, width), questions)


def statistics_length(model: SharedModel, new_class: str | None) -> int:
    """The number of words in a labelled part: a count and a sum for each guide."""
    guides = model.questions.guides_each * len(classes_of(model, new_class))
    return guides * (1 + model.extractor.width)


def part_lengths(model: SharedModel, new_classes: Sequence[str]) -> dict[str, int]:
    """The number of words in each part of a round's vector."""
    lengths = {part: statistics_length(model, n) for part, n in labelled_parts(new_classes).items()}
    return lengths | {UPDATES: len(update_words(Update.zero(model), model))}


def digest(tensors: Mapping[str, Tensor], *settings: object) -> str:
    """The same at two machines only if both hold the very same tensors and settings."""
    return statement("digest", hashlib.sha256(serialise(tensors)).hexdigest(), *settings).hex()
