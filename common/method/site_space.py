"""The coordinates in which a site's classes are estimated."""

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.guides import SourceGuides
from locum.common.method.linear import Linear
from locum.common.method.seeding import seeded


class SiteSpace:
    """Centred on the site's mean, and scaled so that a class spreads alike in all directions.

    The covariance is the source's, plus `weight` times the site's principal components outside the
    span of the class means. A mean of few images carries their accidents, such as hair, a ruler or
    one batch of stain, and the unlabelled images show in which directions those lie.
    """

    def __init__(
        self, guides: SourceGuides, features: Tensor, weight: float, components: int
    ) -> None:
        self._metric, self._span = guides.metric, guides.span
        self.mean = features.mean(dim=0) if len(features) else guides.centre
        self._whitened = (features - self.mean) @ self._metric
        outside = self._whitened - self.in_span(self._whitened)
        self._axes, self._scales = outside.new_zeros(len(self.mean), 0), outside.new_zeros(0)
        if count := min(components, *outside.shape):
            with seeded(0):
                _, lengths, self._axes = torch.svd_lowrank(outside, count, niter=4)
            self._scales = (1 + weight * lengths**2 / len(outside)).rsqrt()
        self.points = self._scaled(self._whitened, self._scales)

        move = (self.mean - guides.centre) @ self._metric
        self.move = self.in_span(move)  # from the source's centre, as far as the classes differ
        # No change of class shares can cause the rest of the move, so it measures the camera's.
        self.shift = float((move - self.move).square().sum() / guides.class_variance)

    def __call__(self, features: Tensor) -> Tensor:
        return self._scaled((features - self.mean) @ self._metric, self._scales)

    def moves(self, points: Tensor) -> Tensor:
        """The inverse of calling it, as features less the site's mean."""
        whitened = self._scaled(points, 1 / self._scales)
        return torch.linalg.solve_triangular(self._metric, whitened, upper=True, left=False)

    def on_features(self, term: Linear) -> Linear:
        """A linear term of the points, as one of the features."""
        weights = self._metric @ self._scaled(term.weights.T, self._scales).T
        return Linear(weights, term.bias).moved(self.mean)

    def in_span(self, points: Tensor) -> Tensor:
        """The part along which the source's class means differ."""
        return points @ self._span @ self._span.T

    def neighbours(self, count: int) -> Tensor:
        """For each of the site's images, the rows of those nearest to it by direction."""
        directions = functional.normalize(self._whitened, dim=1)
        similarities = (directions @ directions.T).fill_diagonal_(-torch.inf)
        return similarities.topk(count).indices

    def _scaled(self, points: Tensor, scales: Tensor) -> Tensor:
        return points + (points @ self._axes * (scales - 1)) @ self._axes.T
