"""Gaussian class guides over the extractor's output, which stand in for stored samples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.linear import Linear
from locum.common.method.questions import ONE_CLASS, Questions, members_of

SHRINKAGE = 0.1
# The directions in which the source hardly varies are those in which another camera does.
DISCRIMINANT_SHRINKAGE = 0.5
FAMILIAR_SHARE = 0.95  # of the images that set a radius, which lie within it
_MAIN_AXES = 8
_MARGIN = 0.5  # the lead in probability that makes a prediction confident


@dataclass(frozen=True)
class SourceGuides:
    """One mean per class, and one covariance for all."""

    questions: ClassVar[Questions] = ONE_CLASS

    extractor: str  # the fingerprint of the extractor whose features these describe
    counts: Tensor  # (classes,)
    means: Tensor  # (classes, features)
    cholesky: Tensor  # (features, features), the covariance's lower factor
    radius: Tensor  # (), the distance within which a feature is like a guide

    @classmethod
    def fit(
        cls,
        features: Tensor,
        labels: Tensor,
        classes: int,
        extractor: str,
        weights: Tensor | None = None,
    ) -> Self:
        """Class means, and the pooled covariance shrunk towards a multiple of the identity.

        `weights` says for how many images each row counts.
        """
        weights = torch.ones(len(labels)) if weights is None else weights
        members = members_of(labels, classes).to(features.dtype) * weights[:, None]
        counts = members.sum(dim=0)
        means = members.T @ features / counts.clamp(min=1e-6)[:, None]
        covariance = scatter(features, members / counts.sum(), means)
        cholesky = shrunk_factor(covariance.double()).to(features.dtype)
        return cls(extractor, counts, means, cholesky, torch.zeros(()))

    def with_radius(self, held_out: Tensor) -> Self:
        """In many dimensions every sample lies beyond 3 sigma, so held-out data sets the radius."""
        return self.within(self.distances(held_out).amin(dim=1).quantile(FAMILIAR_SHARE))

    def within(self, radius: Tensor) -> Self:
        return self._changed(radius=radius)

    @cached_property
    def whitening(self) -> Tensor:
        """W such that features @ W has unit covariance within a class."""
        return _inverse_transpose(self.cholesky)

    @property
    def shares(self) -> Tensor:
        return self.counts / self.counts.sum()

    @property
    def images(self) -> float:
        return self.questions.images(self.counts)

    @property
    def centre(self) -> Tensor:
        return self.counts / self.counts.sum() @ self.means

    @property
    def is_described(self) -> Tensor:
        return self.questions.with_absent(self.counts > 0)

    def precisions(self, counts: Tensor, sums: Tensor, variance: Tensor) -> Tensor:
        """For how many images each mean counts against others, given their residuals from it.

        Those are counted and summed by guide, and `variance` is their mean square in the metric.
        """
        return self.counts

    def denoised(self, features: Tensor, labels: Tensor, patients: Tensor, weights: Tensor) -> Self:
        """With less of the noise of the rows that it was fitted to. Classes stay as measured."""
        return self

    def over(self, rows: Sequence[int | None]) -> Self:
        """With these classes. For None there is an empty guide, at the centre."""
        each, empty = self.questions.guides_each, len(self.counts)
        chosen = [empty if row is None else each * row + n for row in rows for n in range(each)]
        counts, means = (
            functional.pad(self.counts, (0, 1)),
            torch.cat([self.means, self.centre[None]]),
        )
        return self._changed(counts=counts[chosen], means=means[chosen])

    def around(self, means: Tensor) -> Self:
        """With the same covariance around other means, which count alike."""
        return self._changed(counts=torch.ones(len(means)), means=means)

    def _changed(self, **fields: Any) -> Self:
        """A copy that keeps what has been worked out from the covariance, which takes a while."""
        guides = replace(self, **fields)
        kept = "covariance", "metric", "whitening", "class_variance"
        vars(guides).update({name: getattr(self, name) for name in kept})
        return guides

    def leading(self, width: int) -> Self:
        """The guides of the first `width` features. A distance grows with the root of the width."""
        radius = self.radius * (width / self.means.shape[1]) ** 0.5
        means, cholesky = self.means[:, :width], self.cholesky[:width, :width]
        return replace(self, means=means, cholesky=cholesky, radius=radius)

    @cached_property
    def covariance(self) -> Tensor:
        """As it was measured, before it was shrunk."""
        return towards_sphere(self.cholesky @ self.cholesky.T, -SHRINKAGE / (1 - SHRINKAGE))

    @cached_property
    def metric(self) -> Tensor:
        """M such that the discriminant gives features @ M to the nearest of means @ M."""
        cautious = towards_sphere(self.cholesky @ self.cholesky.T, DISCRIMINANT_SHRINKAGE)
        return _inverse_transpose(torch.linalg.cholesky(cautious))

    @cached_property
    def class_variance(self) -> Tensor:
        """An image's mean squared distance from its class's mean, in the discriminant's metric."""
        return (self.metric * (self.covariance @ self.metric)).sum().clamp(min=1e-6)

    @cached_property
    def span(self) -> Tensor:
        """An orthonormal basis, in the metric, of the directions in which the means differ."""
        means = (self.means - self.centre)[self.counts > 0] @ self.metric
        _, lengths, directions = torch.linalg.svd(means - means.mean(dim=0), full_matrices=False)
        return directions[lengths > 1e-4 * lengths[0]].T

    @cached_property
    def reliability(self) -> Tensor:
        """The share of the variance between the means that is no noise of their few images."""
        noise = self.class_variance * (1 / self.counts[self.counts > 0]).mean()
        return (1 - noise / self._between).clamp(min=1 / 3)

    @property
    def overlap(self) -> Tensor:
        """The variance within a class, over that between the classes."""
        return self.class_variance / (self.reliability * self._between)

    @cached_property
    def _between(self) -> Tensor:
        return (self.means[self.counts > 0] @ self.metric).var(dim=0).sum().clamp(min=1e-6)

    @property
    def total_covariance(self) -> Tensor:
        offsets = self.means - self.centre
        return self.covariance + (offsets.T * (self.counts / self.counts.sum())) @ offsets

    @cached_property
    def main_axes(self) -> Tensor:
        """The first principal components, (features, a few)."""
        count = max(1, min(_MAIN_AXES, self.means.shape[1] // 4))
        return torch.linalg.eigh(self.total_covariance).eigenvectors[:, -count:]

    @cached_property
    def discriminant(self) -> Linear:
        """The log-densities of the classes, up to what they have in common."""
        return self.discriminant_of(self.means, self.centre)

    def discriminant_of(self, means: Tensor, centre: Tensor) -> Linear:
        """The same for other means, which lie around `centre`."""
        directions = (means - centre) @ self.metric @ self.metric.T
        return Linear.discriminant(means - centre, directions).moved(centre)

    def squared_distances(self, features: Tensor) -> Tensor:
        centred, centres = features - self.centre, self.means - self.centre
        return squared_distances(centred @ self.whitening, centres @ self.whitening)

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
    return guides.questions.cross_entropy(-guides.squared_distances(features) / 2, labels)


def confident_labels(
    guides: SourceGuides, features: Tensor, logits: Tensor, radius: float
) -> tuple[Tensor, Tensor]:
    """Pseudo-labels, and a mask of those within `radius` of their guide that lead clearly.

    Taking a share of each guide's nearest samples would invent classes that a site lacks.
    """
    top = guides.questions.surest(logits).softmax(dim=1).topk(2, dim=1)
    labels = top.indices[:, 0]
    known = labels < len(guides.means)
    labels = labels.where(known, 0)
    near = guides.distances(features).gather(1, labels[:, None])[:, 0] <= radius
    return labels, known & near & (top.values[:, 0] - top.values[:, 1] >= _MARGIN)


def squared_distances(points: Tensor, centres: Tensor) -> Tensor:
    """(N, centres), in memory that does not grow with their product and the width."""
    lengths = points.square().sum(dim=1, keepdim=True) + centres.square().sum(dim=1)
    return (lengths - 2 * points @ centres.T).clamp(min=0)


def scatter(features: Tensor, members: Tensor, means: Tensor) -> Tensor:
    """The sum of members[i, g] * r r' over all images and guides, for r = features[i] - means[g].

    An image is taken once, from the middle of its guides. The second term is what those guides
    differ by, and is zero where each image has one.
    """
    weights = members.sum(dim=1, keepdim=True)
    parts = members / weights.clamp(min=1e-30)
    residuals = (features - parts @ means) * weights.sqrt()
    together = (members.T @ parts).fill_diagonal_(0)
    return residuals.T @ residuals + means.T @ (together.sum(dim=1).diag() - together) @ means


def towards_sphere(covariance: Tensor, share: float) -> Tensor:
    """Shrunk towards the multiple of the identity that has the same trace."""
    identity = torch.eye(len(covariance), dtype=covariance.dtype)
    return covariance.lerp((covariance.diagonal().mean() + 1e-8) * identity, share)


def shrunk_factor(covariance: Tensor) -> Tensor:
    # Laid out as after loading, so that a resumed run rounds alike.
    return torch.linalg.cholesky(towards_sphere(covariance, SHRINKAGE)).contiguous()


def _inverse_transpose(lower: Tensor) -> Tensor:
    identity = torch.eye(len(lower), dtype=lower.dtype)
    return torch.linalg.solve_triangular(lower, identity, upper=False).T


def _class_means(values: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    members = functional.one_hot(labels, classes).to(values.dtype)
    counts = members.sum(dim=0)
    return counts, members.T @ values / counts.clamp(min=1)[:, None]
