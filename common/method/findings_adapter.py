"""The estimator of a site's model, where the classes are findings.

The model is `SiteAdapter`'s, with a question for each finding. Findings are too faint for guessed
marks to teach anything, so it needs no iteration: the move of the site's mean is shared out between
the prevalences and the offset, and only labels change a contrast.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from locum.common.method.calibration import FLOOR
from locum.common.method.findings import contrasts_of, means_around
from locum.common.method.guides import SourceGuides
from locum.common.method.labels import Labelled, residual_term
from locum.common.method.linear import Linear
from locum.common.method.questions import members_of
from locum.common.method.seeding import evenly
from locum.common.method.shares import LEAST_PRESENCE
from locum.common.method.site_adapter import MOST_IMAGES, SiteAdapter

_MOST_TILT = 2.0  # Beyond this, a prevalence is far from linear in its log odds.


@dataclass
class FindingsAdapter(SiteAdapter):
    """`prior_` and `decision_prior_` are by guide, and add up to 1 for each finding."""

    # The standard deviation of a finding's log odds between sites. All of them together vary by as
    # much again, since some sites see sicker patients.
    prevalence_spread: float = 0.5
    camera_share: float = 0.5  # a camera's squared move along a contrast, over that elsewhere
    temperature_slope: float = 1.0  # what a plainly different camera adds to the temperature
    shift_scale: float = 0.12  # the camera's squared move at which the shift is one half
    regression_variance: float = 0.1  # of the logistic regression that learns the rest

    @torch.no_grad()
    def fit(
        self,
        features: Tensor,
        labels: Labelled | None = None,
        case_mix: Tensor | None = None,
        drawn: Tensor | None = None,
    ) -> Self:
        """`labels` are marks, a row to a patient. `drawn` counts those drawn at random, by guide.

        `case_mix` has each finding's prevalence, or NaN where the site does not know it.
        """
        guides, features = self.guides, evenly(features, MOST_IMAGES)
        questions, findings = guides.questions, len(guides.means) // 2
        labels = labels or Labelled(features[:0], torch.zeros(0, findings, dtype=torch.long))
        members = members_of(labels.labels, 2 * findings)
        mean = features.mean(dim=0) if len(features) else guides.centre
        move = (mean - guides.centre) @ guides.metric
        # No change of prevalence can cause the move outside the span, so it measures the camera's.
        outside = move - move @ guides.span @ guides.span.T
        camera = float(outside.square().sum() / guides.class_variance)
        self.shift_ = camera / (camera + self.shift_scale)
        self.temperature_ = 1 + self.temperature_slope * self.shift_**3

        noise = self.camera_share * camera + 1 / max(1, len(features))
        tilt, caused = self._tilt(mean - guides.centre, noise)
        self.offset_ = mean - guides.centre - caused
        prevalences = self._prevalences(features, tilt, drawn)
        stated = torch.full((findings,), torch.nan) if case_mix is None else case_mix
        # A case mix is rough, so it sets the prior, and has no say in where the guides lie.
        assumed = stated.where(stated.isfinite(), prevalences).clamp(FLOOR, 1 - FLOOR)
        self.prior_, is_shown = questions.of_guides(assumed), members.sum(dim=0) > 0
        is_ruled_out = (stated == 0) & ~questions.of_classes(is_shown)
        self.decision_prior_ = questions.of_guides(torch.where(is_ruled_out, LEAST_PRESENCE, 0.5))

        means = means_around(mean, prevalences, contrasts_of(guides.means))
        means += self._deviations(labels.features, members, means)
        self.means_ = means_around(mean, prevalences, contrasts_of(means))
        self.linear_ = self.scale / self.temperature_ * guides.discriminant_of(self.means_, mean)
        self.linear_ += self._residual_term(labels, mean)
        self.linear_ = self.linear_.only(guides.is_described | is_shown)
        return self

    def predict_proba(self, features: Tensor) -> Tensor:
        return self.guides.questions.probabilities(self._evidence(features) + self.prior_.log())

    def predict(self, features: Tensor) -> Tensor:
        scores = self._evidence(features) + self.decision_prior_.log()
        return self.guides.questions.probabilities(scores) > 0.5

    def _tilt(self, move: Tensor, noise: float) -> tuple[Tensor, Tensor]:
        """The likeliest change of each finding's log odds, and the part of the `move` it causes.

        Along the contrasts, other patients and another camera move the mean alike. Both have
        Gaussian priors. The camera's is the covariance of an image, times `noise`.
        """
        guides, prevalences = self.guides, self.guides.shares[1::2]
        directions = guides.discriminant.weights[:, 1::2]
        causes = (prevalences * (1 - prevalences))[:, None] * contrasts_of(guides.means)
        seen, identity = (causes @ directions).double(), torch.eye(len(causes)).double()
        prior = self.prevalence_spread**2 * (1 + identity)
        total = seen.T @ prior @ seen + noise * directions.T @ guides.covariance @ directions
        total += 1e-4 * total.diag().diag() + 1e-12 * identity
        tilt = (prior @ seen @ torch.linalg.solve(total, (move @ directions).double())).float()
        return tilt.clamp(-_MOST_TILT, _MOST_TILT), tilt @ causes

    def _prevalences(self, features: Tensor, tilt: Tensor, drawn: Tensor | None) -> Tensor:
        """The mean probabilities of the images. They are the prior for marks drawn at random."""
        guides, found = self.guides, self.guides.shares[1::2]
        if len(features):
            scores = self.scale / self.temperature_ * guides.discriminant(features - self.offset_)
            odds = contrasts_of(scores.T).T + found.logit() + tilt
            found = odds.sigmoid().mean(dim=0).clamp(FLOOR, 1 - FLOOR)
        if drawn is None:
            return found
        images = 1 / (self.prevalence_spread**2 * found * (1 - found))
        return (images * found + drawn[1::2]) / (images + drawn[1::2] + drawn[::2])

    def _deviations(self, labelled: Tensor, members: Tensor, means: Tensor) -> Tensor:
        """How far the labels move each guide from these means.

        What the old findings' images have in common shows how they were chosen, and is left out.
        """
        guides, counts = self.guides, members.sum(dim=0)
        sums, is_old = members.T @ labelled - counts[:, None] * means, guides.counts > 0
        sums -= counts[:, None] * sums[is_old].sum(dim=0) / counts[is_old].sum().clamp(min=1)
        spread = ((labelled - means.mean(dim=0)) @ guides.metric).square().sum(dim=1)
        precisions = guides.precisions(counts, sums, spread.mean().nan_to_num())
        return sums / (precisions + counts)[:, None]

    def _residual_term(self, labels: Labelled, mean: Tensor) -> Linear:
        """For each finding, what its known marks still teach. It is zero at the site's mean."""
        guides, marks = self.guides, labels.labels
        points = (labels.features - mean) @ guides.metric
        evidence = guides.questions.apart(self._evidence(labels.features))
        variance = self.regression_variance / float(guides.class_variance)
        terms = [
            residual_term(Labelled(points[rows], marks[rows, n]), evidence[rows, n], variance)
            for n, rows in enumerate((marks >= 0).T)
        ]
        weights = guides.metric @ torch.cat([term.weights for term in terms], dim=1)
        return Linear(weights, -mean @ weights)


def adapter_type(guides: SourceGuides) -> type[SiteAdapter]:
    return FindingsAdapter if guides.questions.findings else SiteAdapter
