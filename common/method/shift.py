"""How far a site's images lie from the source's, and whether they are of its kind."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from locum.common.method.guides import SourceGuides

# An image is a stray one if it lies so many times as far from the site's median as most do.
_STRAY = 1.5


@dataclass(frozen=True)
class Shift:
    distance: float  # between the two means, over the source's standard deviation
    likeness: float  # the share of variance along the source's main axes, over the source's own
    spread: float  # the site's standard deviation, over the source's

    @classmethod
    def measure(cls, guides: SourceGuides, features: Tensor) -> Self:
        """Of the site's usual images. A few stray ones would hold most of its variance."""
        lengths = (features - features.median(dim=0).values).norm(dim=1)
        features = features[~(lengths > _STRAY * lengths.median())]
        mean, total = features.mean(dim=0), guides.total_covariance.trace()
        variance = (features - mean).square().sum(dim=1).mean()
        along = ((features - mean) @ guides.main_axes).square().sum(dim=1).mean()
        return cls(
            distance=float((mean - guides.centre).norm() / total.sqrt()),
            likeness=float(along / variance.clamp(min=1e-30) / main_share(guides)),
            spread=float((variance / total).sqrt()),
        )


def main_share(guides: SourceGuides) -> Tensor:
    """The share of the variance that new images of the source would have along its main axes.

    The axes of few images follow their accidents. Of an axis's variance v, the part a is such
    noise, and only (v - a)^2 / v recurs (Yata and Aoshima, 2012).
    """
    total, axes = guides.total_covariance, guides.main_axes
    variances = (axes * (total @ axes)).sum(dim=0)
    noise = (total.trace() - variances.sum()) / max(1, guides.images - len(variances))
    recurring = (variances - noise).clamp(min=0).square() / variances
    return (recurring.sum() / total.trace()).clamp(min=len(variances) / len(total))
