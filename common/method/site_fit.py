"""One model of a site, whatever it knows of itself.

    mean(class, site) = mean(class) + offset(site) + deviation(class, site)

Unlabelled images, a case mix, labels and examples of a new class all inform these same guides.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.expectation import (
    STEADINESS_OF_NEW,
    expected_means,
    overlap,
    place_among,
)
from locum.common.method.guides import SourceGuides
from locum.common.method.labels import Labelled, residual_term
from locum.common.method.linear import Linear
from locum.common.method.shift import Shift, among_classes, neighbours
from locum.common.method.site_prior import estimated_prior, site_decision_prior, with_seen

MOST_IMAGES = 4000  # More would change the estimates by less than their noise.
STEADINESS = 3.0  # the variance of the class means, over that of a class's deviation at a site
OWN_COVARIANCE = 0.15  # the weight of the site's covariance, where it is added to the source's
# Under a new camera alone, the model's own guesses count for this much of a class's anchor.
CAUTIOUS_PULL = 0.5
_OFFSET_WORTH = 4  # the labelled images that the offset from the unlabelled ones counts for
_CLUSTER_STEPS = 4


@dataclass(frozen=True)
class Evidence:
    """How a model's evidence follows from its guides."""

    head: Callable[[Tensor], Tensor]  # of some features
    linear: Callable[[Linear], Linear]  # the rest, under the guides' discriminant
    error: float  # the share of the source's validation images that it gets wrong


@dataclass(frozen=True)
class SiteFit:
    means: Tensor  # (classes, features)
    linear: Linear
    softening: float  # the factor on the head's temperature
    prior: Tensor
    decision_prior: Tensor


@dataclass(frozen=True)
class Deviations:
    """The guides' discriminant, once the classes have left their expected means.

    A mean of few images carries their nuisances, such as hair, a ruler or one batch of stain. The
    site's unlabelled images show in which directions those lie, so a deviation is judged under a
    covariance that is widened by theirs. What varies among the classes is no nuisance.
    """

    guides: SourceGuides
    offset: Tensor
    expected: Tensor  # (classes, features)
    images: Tensor

    def discriminant(self, means: Tensor) -> Linear:
        metric, deviations = self.guides.metric, means - self.expected
        term = self.guides.discriminant_of(self.expected, self.guides.centre + self.offset)
        if not deviations.any():
            return term
        weights = metric @ torch.cholesky_solve((deviations @ metric).T, self._widened)
        return term + Linear(weights, -((means + self.expected) / 2 * weights.T).sum(dim=1))

    @cached_property
    def _widened(self) -> Tensor:
        """The covariance's lower factor, in the discriminant's metric."""
        centred = self.images - self.images.mean(dim=0)
        points = (centred - among_classes(self.guides, centred)) @ self.guides.metric
        own = OWN_COVARIANCE * points.T @ points / len(points)
        return torch.linalg.cholesky(torch.eye(len(own)) + own)


@torch.no_grad()
def fit_site(
    guides: SourceGuides,
    known: int,
    offset: Tensor,
    evidence: Evidence,
    images: Tensor,
    labelled: Labelled,
    shift: Shift,
    start: Tensor,
    mix: Tensor | None,
    critical: Sequence[int] = (),
) -> SiteFit:
    """The site's guides and its prior.

    `guides` has a row for each of the site's classes, with a count of zero for a new one. The
    first `known` are the source's. `start` holds the shares to expect where the site says nothing.
    An estimate can be wrong, so only a case mix can hold back a `critical` class.
    """
    given = functional.one_hot(labelled.labels, len(start)).to(images.dtype)
    counts, is_old = given.sum(dim=0), guides.counts > 0
    expected = _expected(guides, known, offset, labelled)
    deviations, opinions = Deviations(guides, offset, expected, images), evidence.head(images)
    # Under another camera the model is wrong more often than at home, and should be less sure.
    softening = 1 + shift.new_camera

    def linear_under(means: Tensor) -> Linear:
        return evidence.linear(deviations.discriminant(means).only(is_old | (counts > 0)))

    # The images that it takes to move each class halfway from where it is expected.
    anchors = overlap(guides, known) * torch.where(is_old, STEADINESS, STEADINESS_OF_NEW)

    def means_with(members: Tensor, features: Tensor) -> Tensor:
        sums = members.T @ features - members.sum(dim=0)[:, None] * expected
        return expected + sums / (members.sum(dim=0) + anchors)[:, None]

    means = means_with(given, labelled.features)
    cautious = min(1, CAUTIOUS_PULL * float(anchors.sum()) / len(images))
    trust = max(shift.clusters, shift.new_camera * cautious)
    if counts[:known].any():  # The model's guesses count for no more than the labels.
        trust *= min(1, len(given) / len(images))
    if trust:
        nearest = neighbours((images - images.mean(dim=0)) @ guides.metric)
        for _ in range(max(1, round(_CLUSTER_STEPS * shift.clusters))):
            guesses = _agreed((opinions + linear_under(means)(images)) / softening, nearest)
            members = torch.cat([given, trust * guesses])
            means = means_with(members, torch.cat([labelled.features, images]))

    linear = 1 / softening * linear_under(means)
    taught = evidence.head(labelled.features) / softening + linear(labelled.features)
    linear += residual_term(guides, labelled, taught)
    if mix is None:  # From the unsoftened evidence, since EM runs away on the softened.
        unsoftened = opinions + softening * linear(images)
        mix = with_seen(estimated_prior(unsoftened, evidence.error, start, counts, known), critical)
    decision_prior = site_decision_prior(mix, counts, known, evidence.error)
    return SiteFit(means, linear, softening, mix, decision_prior)


def _expected(guides: SourceGuides, known: int, offset: Tensor, labelled: Labelled) -> Tensor:
    """Each class's mean at the site, before its own deviation."""
    expected = expected_means(guides, known) + offset
    # What the labelled images of all classes share is more of the camera's offset.
    residuals = (labelled.features - expected[labelled.labels])[labelled.labels < known]
    expected += among_classes(guides, residuals.sum(dim=0) / (len(residuals) + _OFFSET_WORTH))
    for row in labelled.labels.unique().tolist():
        if not guides.counts[row]:
            mean = labelled.features[labelled.labels == row].mean(dim=0) - offset
            expected[row] = place_among(guides.over(range(known)), mean) + offset
    return expected


def _agreed(evidence: Tensor, nearest: Tensor) -> Tensor:
    """Each image's class, nearly for certain, as it and its nearest neighbours see it."""
    members = (2 * evidence).softmax(dim=1)
    for _ in range(2):
        members = members.lerp(members[nearest].mean(dim=1), 0.5)
    return functional.normalize(members**4, p=1, dim=1, eps=1e-30)
