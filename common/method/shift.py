"""How far a site's images lie from the source's, and whether they are of its kind."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from locum.common.method.guides import SourceGuides


@dataclass(frozen=True)
class Shift:
    distance: float  # between the two means, over the source's standard deviation
    likeness: float  # the share of variance along the source's main axes, over the source's own
    spread: float  # the site's standard deviation, over the source's

    @classmethod
    def measure(cls, guides: SourceGuides, features: Tensor) -> Self:
        mean, total, axes = features.mean(dim=0), guides.total_covariance, guides.main_axes
        variance = (features - mean).square().sum(dim=1).mean()
        along = ((features - mean) @ axes).square().sum(dim=1).mean() / variance.clamp(min=1e-30)
        return cls(
            distance=float((mean - guides.centre).norm() / total.trace().sqrt()),
            likeness=float(along * total.trace() / (axes * (total @ axes)).sum()),
            spread=float((variance / total.trace()).sqrt()),
        )
