"""How far a site's features lie from the source's guides."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.guides import SourceGuides
from locum.common.method.mmd import Kernel, KernelTrainer, discrepancy
from locum.common.method.moments import mixture_moments

# Features that are the source's own, carried elsewhere, keep their shape and come back near.
_SAME_SHAPE, _NEAR_WHEN_CENTRED = 0.85, 2.5
_TEST_IMAGES, _KERNEL_STEPS, _KERNEL_RATE, _PERMUTATIONS = 128, 30, 3e-3, 499


@dataclass(frozen=True)
class Shift:
    """Distances are medians, to the nearest guide, in units of the guides' radius."""

    distance: float
    centred_distance: float  # once the site's mean is moved onto the source's
    unfamiliar: float  # the share of images beyond the radius
    spread: float  # the features' standard deviation, over the source's
    likeness: float  # the cosine between the two covariances

    @classmethod
    def measure(cls, guides: SourceGuides, features: Tensor) -> Self:
        def distances(points: Tensor) -> Tensor:
            return guides.distances(points).amin(dim=1) / guides.radius.clamp(min=1e-6)

        mean, covariance = mixture_moments(guides, guides.shares)
        own, raw = features.T.cov(), distances(features)
        directions = functional.normalize(torch.stack([own, covariance]).flatten(1), dim=1)
        return cls(
            distance=raw.median().item(),
            centred_distance=distances(features - features.mean(dim=0) + mean).median().item(),
            unfamiliar=(raw > 1).float().mean().item(),
            spread=(own.trace() / covariance.trace()).sqrt().item(),
            likeness=directions.prod(dim=0).sum().item(),
        )

    @property
    def is_displacement(self) -> bool:
        """Whether the site looks like the source as a whole, moved beyond the guides."""
        same = self.likeness >= _SAME_SHAPE and self.centred_distance <= _NEAR_WHEN_CENTRED
        return same and self.distance > 1


@dataclass(frozen=True)
class TwoSampleTest:
    mmd: float  # squared
    p_value: float
    images: int  # on each side

    @classmethod
    def run(cls, x: Tensor, y: Tensor) -> Self:
        """The kernel learns on one half of two equal samples, and the other half is tested."""
        count = min(_TEST_IMAGES, len(x) // 2)
        order = torch.randperm(len(x))
        learned, tested = order[:count], order[count : 2 * count]
        trainer = KernelTrainer(x.shape[1], _KERNEL_RATE)
        with torch.enable_grad():
            for _ in range(_KERNEL_STEPS):
                trainer.step(x[learned], y[learned])
        with torch.no_grad():
            mmd = discrepancy(trainer.kernel, x[tested], y[tested]).item()
            return cls(mmd, permutation_p_value(trainer.kernel, x[tested], y[tested]), count)


def permutation_p_value(kernel: Kernel, x: Tensor, y: Tensor) -> float:
    """The share of splits of the pooled points whose MMD is at least that of this split."""
    gram = kernel(torch.cat([x, y]))
    sides = torch.cat([torch.ones(len(x)), -torch.ones(len(y))])
    splits = torch.cat([sides[None], sides[torch.rand(_PERMUTATIONS, len(sides)).argsort(dim=1)]])
    statistics = ((splits @ gram) * splits).sum(dim=1)
    return (statistics >= statistics[0]).float().mean().item()
