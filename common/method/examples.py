"""Doubts about a new class's examples. They are hints: a few images prove little."""

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.guides import SourceGuides

_FEWEST = 3
# Cosines about the site's mean. Images that are picked at random agree by 0 on average, and five
# true examples of a lesion fall below the first value about one time in six.
_AGREED, _ALIKE = -0.05, 0.9
_INSIDE = 0.12  # of the mean squared distance of an image from its class's mean


def odd_example(examples: Tensor, site: Tensor) -> int | None:
    """The row least like the others, if they are less alike than any images, or fall apart.

    Examples that lie close together agree, though near the site's mean they point every way.
    """
    if len(examples) < _FEWEST or examples.var(dim=0).sum() < site.var(dim=0).sum() / 2:
        return None
    directions = functional.normalize(examples - site.mean(dim=0), dim=1)
    others = functional.normalize(directions.sum(dim=0) - directions, dim=1)
    agreement, pairs = (directions * others).sum(dim=1), directions @ directions.T
    fall_apart = pairs.min() < 0 and pairs.topk(2).values[:, 1].median() > _ALIKE
    return int(agreement.argmin()) if agreement.mean() < _AGREED or fall_apart else None


def enclosing_class(examples: Tensor, guides: SourceGuides, own: int) -> int | None:
    """The class, other than `own`, whose mean the examples' mean cannot be told from."""
    spread = guides.cholesky.square().sum()
    noise = (examples.var(dim=0).sum() if len(examples) > 1 else spread / 2) / len(examples)
    gaps = (guides.means - examples.mean(dim=0)).square().sum(dim=1) - noise
    gaps[guides.counts == 0] = gaps[own] = torch.inf
    return int(gaps.argmin()) if gaps.min() < _INSIDE * spread else None
