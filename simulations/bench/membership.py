"""Can someone who holds a patient's image tell whether it went into what a site sent?

Each site's patients are dealt into three parts. The first makes the release, and the second is
the outsiders. The tester knows the third, runs the same code on it, and compares the two releases.
It also knows the source model, and each candidate's image and label.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from locum.client.adapt.unlabelled import visit
from locum.client.federation.rap_round import site_update
from locum.common.method.guides import SiteGuides
from locum.common.method.mmd import gaussian_mixture_kernel
from locum.common.method.seeding import seeded
from locum.common.method.statistics import Statistics, bounded, origins
from locum.common.model.computing import in_batches
from locum.common.model.shared import SharedModel
from locum.common.protocol.noise import Budget, add_noise, noise_scale
from locum.common.scoring.intervals import Estimate, mean_over_sites, ranking
from locum.server.study.aggregation import apply_update
from locum.simulations.bench.cache import Arrays, remembered
from locum.simulations.bench.interface import ALL, Fold, Rows, Trial
from locum.simulations.bench.ours import labelled
from locum.simulations.bench.runs import stored_at

_FAST_RATE, _DRAWS = 1e-3, 256


def membership(fold: Fold) -> dict[str, Estimate]:
    """The test's AUROC in per cent, as a mean over the sites. Guessing scores 50."""
    figures: dict[str, list[Estimate]] = {}
    for trial in fold.trials:
        game = _Game(fold, trial)
        members, patients = game.is_member[:, None], trial.images.groups[game.candidates]
        for name, scores in remembered(stored_at(fold, membership, trial.site), game.play).items():
            figures.setdefault(name, []).append(ranking(scores[:, None], members, patients))
    return {name: mean_over_sites(by_site) for name, by_site in figures.items()}


@dataclass(frozen=True)
class _Game:
    fold: Fold
    trial: Trial

    @cached_property
    def parts(self) -> list[Rows]:
        groups = self.trial.images.groups
        dealt = np.random.default_rng(self.trial.seed).permutation(np.unique(groups))
        return [np.flatnonzero(np.isin(groups, dealt[part::3])) for part in range(3)]

    @property
    def candidates(self) -> Rows:
        return np.concatenate(self.parts[:2])

    @property
    def is_member(self) -> NDArray[np.bool_]:
        return np.repeat([True, False], [len(part) for part in self.parts[:2]])

    def play(self) -> Arrays:
        """Each candidate's score, which is high where the tester takes it for a member."""
        members, _, known = self.parts
        source, sap = self.fold.source.model, self.fold.source.study.sap
        features, seed = self.trial.images.features, self.trial.seed

        def compared(score: Callable[[Rows], Tensor]) -> Tensor:
            return score(members) - score(known)

        def visits(rate: float) -> list[tuple[SharedModel, SiteGuides | None]]:
            settings = sap.model_copy(update={"head_rate": rate})
            both = [visit(source, features[r], "site", settings, seed) for r in (members, known)]
            return [(seen.model, seen.guides) for seen in both]

        (head, guides), (other_head, other_guides) = visits(sap.head_rate)
        (fast, _), (other_fast, _) = visits(_FAST_RATE)
        rest = [labelled(self.fold, t, t.labelled(ALL, 0)) for t in self.fold.others(self.trial)]
        others = sum((part.statistics(source) for part in rest), self._statistics(members[:0]))
        scores = {
            "statistics, in the clear": self._summed(self._statistics(members)),
            "statistics, in a secure sum": self._summed(self._statistics(members) + others),
            "clipped sums, without noise": self._clipped(None),
            "clipped sums, ε = 8": self._clipped(8),
            "clipped sums, ε = 1": self._clipped(1),
            "guides": self._towards(guides, other_guides),
            "head": self._likeness(head) - self._likeness(other_head),
            "a head that learns fast": self._likeness(fast) - self._likeness(other_fast),
            "RAP update": compared(lambda rows: self._likeness(self._after_round(rows))),
        }
        return {name: score.double().numpy() for name, score in scores.items()}

    def _statistics(self, rows: Rows) -> Statistics:
        return labelled(self.fold, self.trial, rows).statistics(self.fold.source.model)

    def _residuals(self, rows: Rows) -> Tensor:
        guides = self.fold.source.model.guides
        starts = origins(guides, len(guides.means))[self.trial.labels[rows]]
        return ((self.trial.images.features[rows] - starts) @ guides.whitening).double()

    def _summed(self, release: Statistics) -> Tensor:
        """A sum leans towards what each of its images has of its own."""
        known = self.parts[2]
        expected = self._statistics(known)
        lean = (
            release.sums - (release.counts / expected.counts.clamp(min=1))[:, None] * expected.sums
        )
        return _lean(self._residuals(self.candidates), self._residuals(known), lean, self._labels)

    def _clipped(self, epsilon: float | None) -> Tensor:
        """The same for what a site with a budget sends."""
        members, _, known = self.parts
        release, expected = self._bounded(members), self._bounded(known)
        if epsilon:
            scale = noise_scale(Budget(epsilon=epsilon))
            release = release.new_tensor(add_noise(release.tolist(), scale))
        release, expected = (v.view(len(self.fold.classes), -1) for v in (release, expected))
        # The first column counts the images, and scales the tester's own sums to the release's.
        share = release[:, :1].clamp(min=0) / expected[:, :1].clamp(min=1e-6)
        lean = release[:, 1:] - share * expected[:, 1:]
        return _lean(self._residuals(self.candidates), self._residuals(known), lean, self._labels)

    def _bounded(self, rows: Rows) -> Tensor:
        """With noise, this is all that the statistics of a site with a budget are made from."""
        images, guides = self.trial.images.at(rows), self.fold.source.model.guides
        patients = torch.from_numpy(np.unique(images.groups, return_inverse=True)[1])
        labels = torch.from_numpy(self.trial.labels[rows])
        return bounded(guides, images.features, labels, patients, len(self.fold.classes))

    def _towards(self, guides: SiteGuides | None, other: SiteGuides | None) -> Tensor:
        """The same for a guide's mean, under the class that the source model gives the image."""
        source, features = self.fold.source.model, self.trial.images.features
        if guides is None or other is None:
            return torch.zeros(len(self.candidates))
        with torch.no_grad():
            labels = source.head(features[self.candidates]).class_logits.argmax(dim=1)
        has_both = (guides.counts > 0) & (other.counts > 0)
        lean = (guides.means - other.means) @ source.guides.whitening * has_both[:, None]
        own, known = (
            features[r] @ source.guides.whitening for r in (self.candidates, self.parts[2])
        )
        return _lean(own, known, lean, labels)

    @property
    def _labels(self) -> Tensor:
        return torch.from_numpy(self.trial.labels[self.candidates])

    @torch.no_grad()
    def _likeness(self, model: SharedModel) -> Tensor:
        """SAP and RAP both draw the images that they see towards the source's."""
        guides = self.fold.source.model.guides
        features = in_batches(model.extractor.tail, self.trial.images.activations[self.candidates])
        with seeded(self.trial.seed):
            drawn = guides.draw_mix(_DRAWS, guides.shares)
        gram = gaussian_mixture_kernel(model.head(torch.cat([drawn, features])).embedding)
        return gram[_DRAWS:, :_DRAWS].mean(dim=1) - gram[_DRAWS:, _DRAWS:].mean(dim=1)

    def _after_round(self, rows: Rows) -> SharedModel:
        source, study = self.fold.source.model, self.fold.source.study
        activations = self.trial.images.activations[rows]
        update, _ = site_update(source, activations, study.sap, study.rap, self.trial.seed)
        return apply_update(source, update)


def _lean(points: Tensor, known: Tensor, lean: Tensor, labels: Tensor) -> Tensor:
    """How far each point agrees with its class's row of `lean`.

    The directions in which the known images vary say nothing of one patient, so they are removed.
    """
    centre = known.mean(dim=0)
    common = torch.linalg.svd(known - centre, full_matrices=False).Vh[: known.shape[1] // 4]
    own = points - centre
    own = own - own @ common.T @ common
    return torch.cosine_similarity(own, lean[labels], dim=1)
