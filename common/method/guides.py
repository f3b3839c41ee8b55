"""Gaussian class guides over the extractor's output, which stand in for stored samples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

SHRINKAGE = 0.1
# The directions in which the source hardly varies are those in which another camera does.
DISCRIMINANT_SHRINKAGE = 0.5


@dataclass(frozen=True)
class SourceGuides:
    """One mean per class, and one covariance for all."""

    extractor: str  # the fingerprint of the extractor whose features these describe
    counts: Tensor  # (classes,)
    means: Tensor  # (classes, features)
    cholesky: Tensor  # (features, features), the covariance's lower factor
    radius: Tensor  # (), the distance within which a feature is like a guide

    @classmethod
    def fit(cls, features: Tensor, labels: Tensor, classes: int, extractor: str) -> Self:
        """Class means, and the pooled covariance shrunk towards a multiple of the identity."""
        counts, means = _class_means(features, labels, classes)
        residuals = (features - means[labels]).double()
        pooled = residuals.T @ residuals / len(residuals)
        sphere = (pooled.diagonal().mean() + 1e-8) * torch.eye(len(pooled))
        cholesky = torch.linalg.cholesky((1 - SHRINKAGE) * pooled + SHRINKAGE * sphere)
        # Laid out as after loading, so that a resumed run rounds alike.
        cholesky = cholesky.to(features.dtype).contiguous()
        return cls(extractor, counts, means, cholesky, torch.zeros(()))

    def with_radius(self, held_out: Tensor, quantile: float) -> Self:
        """In many dimensions every sample lies beyond 3 sigma, so held-out data sets the radius."""
        return replace(self, radius=self.distances(held_out).amin(dim=1).quantile(quantile))

    @cached_property
    def whitening(self) -> Tensor:
        """W such that features @ W has unit covariance within a class."""
        identity = torch.eye(len(self.cholesky), dtype=self.cholesky.dtype)
        return torch.linalg.solve_triangular(self.cholesky, identity, upper=False).T

    @property
    def shares(self) -> Tensor:
        return self.counts / self.counts.sum()

    @property
    def centre(self) -> Tensor:
        return self.shares @ self.means

    def leading(self, width: int) -> Self:
        """The guides of the first `width` features. A distance grows with the root of the width."""
        radius = self.radius * (width / self.means.shape[1]) ** 0.5
        means, cholesky = self.means[:, :width], self.cholesky[:width, :width]
        return replace(self, means=means, cholesky=cholesky, radius=radius)

    def discriminant(self, start: int) -> tuple[Tensor, Tensor]:
        """W and b of the linear discriminant on the features from `start` on, for equal shares."""
        means, factor = self.means[:, start:], self.cholesky[start:]
        covariance = factor @ factor.T
        sphere = covariance.diagonal().mean() * torch.eye(len(covariance))
        weights = torch.linalg.solve(covariance.lerp(sphere, DISCRIMINANT_SHRINKAGE), means.T)
        bias = -(means * weights.T).sum(dim=1) / 2
        return weights - weights.mean(dim=1, keepdim=True), bias - bias.mean()

    def squared_distances(self, features: Tensor) -> Tensor:
        whitened, centres = features @ self.whitening, self.means @ self.whitening
        return torch.stack([(whitened - c).square().sum(dim=1) for c in centres], dim=1)

    def distances(self, features: Tensor) -> Tensor:
        """Mahalanobis distances to each class, (N, classes)."""
        return self.squared_distances(features).sqrt()

    def draw(self, labels: Tensor) -> Tensor:
        means = self.means[labels]
        return means + torch.randn_like(means) @ self.cholesky.T

    def draw_mix(self, count: int, mix: Tensor) -> Tensor:
        return self.draw(torch.multinomial(mix, count, replacement=True))

    def draw_negatives(self, count: int) -> Tensor:
        """Up to `count` points around and between the classes, beyond every guide's radius."""
        first, second = self.means[torch.randint(len(self.means), (2, count))]
        centres = first.lerp(second, torch.rand(count, 1, dtype=first.dtype))
        directions = functional.normalize(torch.randn_like(centres), dim=1)
        lengths = self.radius * (1 + 2 * torch.rand(count, 1, dtype=first.dtype))
        points = centres + (lengths * directions) @ self.cholesky.T
        return points[self.distances(points).amin(dim=1) > self.radius]


@dataclass(frozen=True)
class SiteGuides:
    """Diagonal Gaussians: a full covariance of few images would give their features away."""

    extractor: str
    counts: Tensor  # (classes,), zero where the site has no guide
    means: Tensor  # (classes, features)
    variances: Tensor  # (classes, features)

    @classmethod
    def fit(
        cls, features: Tensor, labels: Tensor, classes: int, extractor: str, min_images: int
    ) -> Self:
        """A class with fewer than `min_images` gets no guide, and leaves no trace."""
        counts, means = _class_means(features, labels, classes)
        _, variances = _class_means((features - means[labels]).square(), labels, classes)
        kept = (counts >= min_images).to(features.dtype)
        return cls(extractor, counts * kept, means * kept[:, None], variances * kept[:, None])

    @property
    def is_empty(self) -> bool:
        return not self.counts.any()

    def draw(self, labels: Tensor) -> Tensor:
        means = self.means[labels]
        return means + torch.randn_like(means) * self.variances[labels].sqrt()

    def draw_mix(self, count: int) -> Tensor:
        return self.draw(torch.multinomial(self.counts, count, replacement=True))


def most_redundant(sites: Sequence[SiteGuides]) -> int:
    """The index of the site that the others stand in for best.

    A site's cost is the distance from its least replaceable guide to another site's of that class.
    """
    means = torch.stack([site.means for site in sites], dim=1)
    present = torch.stack([site.counts > 0 for site in sites], dim=1)
    others = present[:, None, :] & ~torch.eye(len(sites), dtype=torch.bool)
    nearest = torch.cdist(means, means).where(others, torch.inf).amin(dim=2)
    return int(nearest.where(present, 0).amax(dim=0).argmin())


def separability_loss(guides: SourceGuides, features: Tensor, labels: Tensor) -> Tensor:
    """TIDo's class separability: a feature should be likeliest under its own class's guide."""
    return functional.cross_entropy(-guides.squared_distances(features) / 2, labels)


def confident_labels(
    guides: SourceGuides, features: Tensor, logits: Tensor, margin: float, radius: float
) -> tuple[Tensor, Tensor]:
    """Pseudo-labels, and a mask of those within `radius` of their guide that lead by `margin`.

    Taking a share of each guide's nearest samples would invent classes that a site lacks.
    """
    top = logits.softmax(dim=1).topk(2, dim=1)
    labels = top.indices[:, 0]
    known = labels < len(guides.means)
    labels = labels.where(known, 0)
    near = guides.distances(features).gather(1, labels[:, None])[:, 0] <= radius
    return labels, known & near & (top.values[:, 0] - top.values[:, 1] >= margin)


def _class_means(values: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    members = functional.one_hot(labels, classes).to(values.dtype)
    counts = members.sum(dim=0)
    return counts, members.T @ values / counts.clamp(min=1)[:, None]
