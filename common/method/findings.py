"""The guides of findings: an absent and a present one for each, under the one covariance.

A finding's *contrast* is its present mean less its absent one. Findings are faint and often rare,
so a measured contrast is mostly the noise of its images, and the guides hold an estimate instead.
Squared lengths are in variances of a class here, so a mean of n images has the noise 1 / n.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.calibration import FLOOR
from locum.common.method.guides import SourceGuides, shrunk_factor
from locum.common.method.linear import Linear
from locum.common.method.questions import Questions, members_of

# Until its images show more, a contrast is taken to be as long as the noise in a mean of so many.
# A finding that someone teaches from a few examples is expected to be plainer.
_FAINT, _PLAIN = 1000, 100
_DOUBT = 3  # The noise of n images counts 1 + this / sqrt(n) times, as it is itself uncertain.


@dataclass(frozen=True)
class FindingGuides(SourceGuides):
    questions: ClassVar[Questions] = Questions(findings=True)

    @classmethod
    def fit(
        cls,
        features: Tensor,
        labels: Tensor,
        classes: int,
        extractor: str,
        weights: Tensor | None = None,
    ) -> Self:
        """The covariance is the mean over the findings, and over one more that is yet to be added.

        To that one, all the others are part of how images vary.
        """
        guides = super().fit(features, labels, classes, extractor, weights)
        covariance = guides.covariance.lerp(guides.total_covariance, 1 / (classes // 2 + 1))
        return replace(guides, cholesky=shrunk_factor(covariance.double()).to(features.dtype))

    @property
    def shares(self) -> Tensor:
        """Within each finding. One that is known by examples alone is of average prevalence."""
        absent, present = self.questions.apart(self.counts).T
        prevalences, is_counted = present / (absent + present), absent * present > 0
        prevalences = prevalences.where(is_counted, prevalences[is_counted].mean())
        return self.questions.of_guides(prevalences.clamp(FLOOR, 1 - FLOOR))

    def with_contrasts(self, contrasts: Tensor) -> Self:
        """Each finding's images keep their mean."""
        middles = (self.shares[:, None] * self.means).unflatten(0, (-1, 2)).sum(dim=1)
        return self._changed(means=means_around(middles, self.shares[1::2], contrasts))

    def following(self, evidence: Linear) -> Self:
        """With the contrasts under which the discriminant has the weights of this evidence."""
        weights = contrasts_of(evidence.weights.T).T
        return self.with_contrasts(torch.linalg.solve(self.metric @ self.metric.T, weights).T)

    def denoised(self, features: Tensor, labels: Tensor, patients: Tensor, weights: Tensor) -> Self:
        """The empirical Bayes estimate of the contrasts (Efron and Morris, 1972).

        Their products beyond the noise show how long they are and what they have in common, so a
        rare finding borrows from those that look like it. The noise is the part of those products
        that a patient's images have with each other.
        """
        unit, contrasts = self.metric / self.class_variance.sqrt(), contrasts_of(self.means)
        members = members_of(labels, len(self.counts)) * weights[:, None]
        parts = functional.normalize(members, p=1, dim=0)
        parts, points = contrasts_of(parts.T).T, (features - self.centre) @ unit
        noise = torch.zeros(len(parts.T), len(parts.T), dtype=torch.float64)
        for rows in patients.argsort().split(patients.unique(return_counts=True)[1].tolist()):
            own = parts[rows].T, points[rows], points[rows].T, parts[rows]
            noise += torch.linalg.multi_dot(own)
        noise += (_DOUBT * noise.diag() ** 1.5).diag()

        factor = torch.linalg.cholesky(noise + torch.eye(len(noise)) / _FAINT)
        measured = (contrasts @ unit).double()
        whitened = torch.linalg.solve_triangular(factor, measured, upper=False)
        excess, axes = torch.linalg.eigh(whitened @ whitened.T)
        total = factor @ (axes * excess.clamp(min=1)) @ axes.T @ factor.T
        accidents = torch.linalg.solve(total, noise).T.float() @ contrasts
        return self.with_contrasts(contrasts - accidents)

    def precisions(self, counts: Tensor, sums: Tensor, variance: Tensor) -> Tensor:
        """A guide gives way slowly, unless the others lie farther off than their noise explains."""
        counts, spread = counts.clamp(min=1), (variance / self.class_variance).clamp(min=1)
        moves = ((sums / counts[:, None]) @ self.metric).square().sum(dim=1) / self.class_variance
        excess = moves / spread - (1 + _DOUBT / counts.sqrt()) / counts
        return 1 / excess.maximum(1 / (self.counts + _FAINT).where(self.is_described, _PLAIN))

    def discriminant_of(self, means: Tensor, centre: Tensor) -> Linear:
        contrasts, middles = contrasts_of(means), (means[1::2] + means[::2]) / 2
        weights = contrasts @ self.metric @ self.metric.T
        return opposed(Linear(weights.T, -(weights * middles).sum(dim=1)))


def guides_type(findings: bool) -> type[SourceGuides]:
    return FindingGuides if findings else SourceGuides


def contrasts_of(rows: Tensor) -> Tensor:
    """Each finding's present row less its absent one."""
    return rows[1::2] - rows[::2]


def opposed(log_odds: Linear) -> Linear:
    """The log odds of each finding, as the evidence for its absent and its present guide."""
    halves = torch.tensor([-0.5, 0.5])
    weights, bias = ((part[..., None] * halves).flatten(-2) for part in vars(log_odds).values())
    return Linear(weights, bias)


def means_around(middles: Tensor, prevalences: Tensor, contrasts: Tensor) -> Tensor:
    """The (guides, features) means that give each finding's images their mean in `middles`."""
    absent = middles - prevalences[:, None] * contrasts
    return torch.stack([absent, absent + contrasts], dim=1).flatten(0, 1)
