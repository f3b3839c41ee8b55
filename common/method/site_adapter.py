"""The estimator of a site's model, from whatever the site knows of itself.

    features | class ~ Normal(source mean(class) + offset + deviation(class), covariance)
    class            ~ Categorical(shares)

The offset and the deviations have Gaussian priors, which widen with the measured shift. The shares
have a Dirichlet prior. Expectation-maximisation (EM) fits all three, and labels are the images
whose class it need not guess.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.calibration import decision_prior, floored
from locum.common.method.guides import SourceGuides
from locum.common.method.labels import Labelled, residual_term
from locum.common.method.linear import Linear
from locum.common.method.seeding import evenly
from locum.common.method.settings import AdapterSettings
from locum.common.method.shares import estimate_shares, presence
from locum.common.method.site_space import SiteSpace

MOST_IMAGES = 2000  # More would change the estimates by less than their noise.
_RULED_OUT = 1e-4  # the presence of a class that the case mix leaves out


@dataclass
class SiteAdapter:
    """Moves the source's `guides` to a site. As in scikit-learn, what `fit` finds ends in `_`.

    A guide with a count of zero is a new class. `scale` turns the guides' discriminant into
    calibrated evidence at the source. `rest` is what the remainder of the model adds to that
    evidence, given features less the offset. Only a case mix can hold back a `critical` class.
    """

    guides: SourceGuides
    scale: float = 1.0
    settings: AdapterSettings = field(default_factory=AdapterSettings)
    rest: Callable[[Tensor], Tensor] | None = None
    critical: tuple[int, ...] = ()

    shift_: float = field(init=False)  # from 0 to 1: how plainly the camera is another
    offset_: Tensor = field(init=False)  # (features,)
    means_: Tensor = field(init=False)  # (classes, features)
    linear_: Linear = field(init=False)  # the evidence, but for `rest`
    temperature_: float = field(init=False)  # by which the source's evidence was divided
    prior_: Tensor = field(init=False)  # the class shares
    decision_prior_: Tensor = field(init=False)  # the shares under which a class is named

    @torch.no_grad()
    def fit(
        self,
        features: Tensor,
        labels: Labelled | None = None,
        case_mix: Tensor | None = None,
        drawn: Tensor | None = None,
    ) -> Self:
        """`drawn` counts, by class, those of the labels that were drawn at random.

        The others were chosen for teaching, and say nothing of how common a class is.
        """
        settings, classes = self.settings, len(self.guides.means)
        labels = labels or Labelled(features[:0], torch.zeros(0, dtype=torch.long))
        space = SiteSpace(
            self.guides,
            evenly(features, MOST_IMAGES),
            settings.covariance_weight,
            settings.n_components,
        )
        self.shift_ = space.shift / (space.shift + settings.shift_scale)
        self.temperature_ = 1 + settings.temperature_slope * self.shift_**3
        taught = Labelled(space(labels.features), labels.labels)
        offset, means, apparent = self._expectation_maximisation(
            space, taught, case_mix, torch.zeros(classes) if drawn is None else drawn
        )
        self.offset_ = space.mean - self.guides.centre + space.moves(offset[None])[0]
        self.means_ = space.mean + space.moves(means)

        term = self._discriminant(means)
        self.decision_prior_ = self._decision_prior(term(space.points), apparent, labels, case_mix)
        term = 1 / self.temperature_ * term
        evidence = term(taught.features) + self._rest(labels.features)
        spread = float(self.guides.class_variance)
        term += residual_term(taught, evidence, settings.regression_variance / spread)
        is_described = (self.guides.counts > 0) | (labels.labels.bincount(minlength=classes) > 0)
        self.linear_ = space.on_features(term).only(is_described)
        return self

    def predict_proba(self, features: Tensor) -> Tensor:
        return (self._evidence(features) + self.prior_.log()).softmax(dim=1)

    def predict(self, features: Tensor) -> Tensor:
        return (self._evidence(features) + self.decision_prior_.log()).argmax(dim=1)

    def _expectation_maximisation(
        self, space: SiteSpace, taught: Labelled, case_mix: Tensor | None, drawn: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The offset, the means, and the shares that the images suggest. It sets `prior_`."""
        settings, points, classes = self.settings, space.points, len(drawn)
        source = self._source_means(space)
        given = functional.one_hot(taught.labels, classes).to(points.dtype)
        old = taught.where(self.guides.counts[taught.labels] > 0)
        # An offset and other shares move the mean alike. The wider the offset's prior, the more
        # of the move it takes, and the less the images say of the shares, however many they are.
        trust = 1 - self.shift_**3
        per_class = len(points) / classes
        weight = settings.unlabelled_weight * self.shift_**2
        weight /= 1 + per_class / settings.effective_images
        neighbours = space.neighbours(min(settings.n_neighbours, int(per_class / 3)))
        inside, outside = self._mean_precisions()

        def informed(shares: Tensor) -> Tensor:
            counts = settings.pseudo_count * shares + drawn
            return floored(counts if case_mix is None else case_mix)

        start = self._expected_shares()
        shares = informed(start)
        counts, sums = given.sum(dim=0), given.T @ taught.features
        inner = outer = torch.zeros_like(source)  # the deviations, inside the span and outside it
        for _ in range(settings.n_iter):
            # Outside the span of the means, the camera alone can have moved the site's mean.
            doubtful = space.move - shares @ (source + inner)
            offset = self.shift_**2 * doubtful - shares @ outer - space.move
            residuals = (old.features - source[old.labels] - offset).sum(dim=0)
            offset += space.in_span(residuals) / (settings.pseudo_count + len(old.labels))
            excess = sums - counts[:, None] * (source + offset)
            inner = space.in_span(excess) / (inside + counts)[:, None]
            outer = (excess - space.in_span(excess)) / (outside + counts)[:, None]
            means = source + offset + inner + outer

            evidence = self._discriminant(means)(points)
            agreed = _among_neighbours(evidence, neighbours) / settings.sharpening
            guessed = weight * (agreed + shares.log()).softmax(dim=1)
            counts = given.sum(dim=0) + guessed.sum(dim=0)
            sums = given.T @ taught.features + guessed.T @ points
            apparent = estimate_shares(evidence, start, settings.concentration * classes * start)
            shares = informed(start.lerp(apparent, trust))
        self.prior_ = shares
        return offset, means, informed(apparent)

    def _source_means(self, space: SiteSpace) -> Tensor:
        """About the source's centre. A new class is expected in the middle of the others."""
        guides = self.guides
        means, is_old = (guides.means - guides.centre) @ guides.metric, guides.counts > 0
        return space.in_span(means.where(is_old[:, None], means[is_old].mean(dim=0)))

    def _expected_shares(self) -> Tensor:
        """The mean of the shares' prior. A new class is expected to be of average size."""
        guides, equal = self.guides, 1 / len(self.guides.means)
        shares = guides.shares.where(guides.counts > 0, equal)
        return (shares / shares.sum()).lerp(torch.tensor(equal), self.settings.share_smoothing)

    def _mean_precisions(self) -> tuple[Tensor, Tensor]:
        """The images that move each class halfway, inside the span of the means and outside it.

        Where the classes lie far apart, they also differ much from site to site, and a few images
        say a lot. Where they overlap, as diseases do, the mean of a few images is mostly noise.
        """
        guides, settings = self.guides, self.settings
        is_old, overlap = guides.counts > 0, guides.overlap

        def precision(relative: float) -> Tensor:
            return 1 / (self.shift_ / (relative * overlap) + 1 / guides.counts)

        # A new class may lie anywhere among the old ones, and as far outside as a camera takes one.
        anywhere = overlap * guides.span.shape[1] / guides.class_variance
        return (
            precision(settings.mean_precision).where(is_old, anywhere),
            precision(settings.outer_mean_precision).where(
                is_old, settings.outer_mean_precision * overlap
            ),
        )

    def _decision_prior(
        self, evidence: Tensor, apparent: Tensor, labels: Labelled, case_mix: Tensor | None
    ) -> Tensor:
        """Balanced accuracy is highest if each class counts as much as it is likely to be there."""
        if case_mix is not None:
            present = torch.where(case_mix > 0, 1, _RULED_OUT)
        elif len(evidence):
            present = presence(evidence, apparent, self.settings.presence_threshold)
            # A guide that is mostly the noise of its few images misses a class that is there.
            noise = self.guides.overlap / (self.guides.overlap + self.guides.counts)
            present = present.maximum(noise**2)
            present[[*self.critical]] = 1
        else:
            present = decision_prior(self.prior_) / decision_prior(self.prior_).max()
        present[labels.labels] = 1
        return present / present.sum()

    def _discriminant(self, means: Tensor) -> Linear:
        middle = means.mean(dim=0)
        return self.scale * Linear.discriminant(means - middle, means - middle).moved(middle)

    def _rest(self, features: Tensor) -> Tensor | float:
        return self.rest(features - self.offset_) / self.temperature_ if self.rest else 0

    def _evidence(self, features: Tensor) -> Tensor:
        return self.linear_(features) + self._rest(features)


def _among_neighbours(evidence: Tensor, neighbours: Tensor) -> Tensor:
    """Two steps of label propagation (Zhou et al., 2004)."""
    for _ in range(2 if neighbours.numel() else 0):
        evidence = evidence.lerp(evidence[neighbours].mean(dim=1), 0.5)
    return evidence
