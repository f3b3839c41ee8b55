"""TIDo's increment: a site learns classes that the source lacks, from a few examples.

Features here are `without_drift`, so that they lie where the guides do.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.guides import SourceGuides, confident_labels
from locum.common.method.projection import Projection
from locum.common.method.sap import distillation_loss
from locum.common.method.seeding import subsample
from locum.common.method.settings import IncrementSettings

_POOL = 512  # draws, made once and used at every step


class Points(NamedTuple):
    features: Tensor
    labels: Tensor

    def balanced(self, count: int) -> "Points":
        """A batch in which every class that is present has the same share."""
        if not len(self.labels):
            return self
        rows = torch.multinomial(1 / self.labels.bincount()[self.labels], count, replacement=True)
        return Points(self.features[rows], self.labels[rows])

    def where(self, mask: Tensor) -> "Points":
        return Points(self.features[mask], self.labels[mask])


@dataclass(frozen=True)
class Increment:
    guides: SourceGuides  # with the added classes'
    is_new: Tensor  # by class: whether the site has added it
    logits: Callable[[Tensor], Tensor]  # the site's, before the increment
    directions: Callable[[Tensor], Tensor]  # what the increment's weights multiply
    settings: IncrementSettings

    @torch.no_grad()
    def confident(self, features: Tensor) -> Points:
        radii = {"quantile": float(self.guides.radius), "3-sigma": 3.0, "none": torch.inf}
        limits = self.settings.margin, radii[self.settings.radius]
        labels, sure = confident_labels(self.guides, features, self.logits(features), *limits)
        return Points(features, labels).where(sure)

    def learn(self, examples: Points, unlabelled: Tensor) -> Tensor:
        """The weights (features, classes) to add to the site's correction."""
        settings, size, guides = self.settings, self.settings.batch_size, self.guides
        weights = torch.zeros(guides.means.T.shape, requires_grad=True)
        projection = Projection(guides)
        optimiser = torch.optim.Adam(
            [
                {"params": [weights], "lr": settings.rate},
                {"params": projection.parameters(), "lr": settings.projection_rate},
            ]
        )
        noise = guides.draw(torch.zeros(_POOL, dtype=torch.long)) - guides.means[0]
        negatives = guides.draw_negatives(_POOL)
        sure = self.confident(unlabelled)
        shared = sure.where(~self.is_new[sure.labels])
        replayed = (guides.counts > 0).float()
        replayed[examples.labels[self.is_new[examples.labels]]] = 0
        shown = len(examples.labels.unique())
        examples_share = shown / (shown + replayed.sum())

        def draw(labels: Tensor) -> Tensor:
            return guides.means[labels] + noise[torch.randint(_POOL, labels.shape)]

        def before_and_after(features: Tensor) -> tuple[Tensor, Tensor]:
            with torch.no_grad():
                logits, directions = self.logits(features), self.directions(features)
            return logits, logits + directions @ weights

        def error(points: Points) -> Tensor:
            logits = before_and_after(points.features)[1]
            return functional.cross_entropy(logits, points.labels, reduction="sum") / size

        for _ in range(settings.steps):
            labels = torch.multinomial(replayed, size, replacement=True)
            replay = draw(labels)
            replay = replay.where(self.is_new[labels, None], projection(replay))
            loss = (1 - examples_share) * error(Points(replay, labels))
            loss += examples_share * error(examples.balanced(size))
            loss += settings.confident * error(sure.balanced(size))
            before, after = before_and_after(subsample(unlabelled, size))
            old = ~self.is_new
            kept = distillation_loss(after[:, old], before[:, old])
            loss += settings.distillation * kept.nan_to_num()  # Every image may be an example.
            _, foreign = before_and_after(subsample(negatives, round(settings.negatives * size)))
            loss -= foreign.log_softmax(dim=1)[:, old].logsumexp(dim=1).sum() / size
            loss += settings.penalty * weights.square().sum()
            if len((site := shared.balanced(size)).labels):
                terms = projection.terms(draw(site.labels), site.features)
                loss += settings.reconstruction * terms.reconstruction
                loss += settings.confusion * terms.confusion + terms.discrimination
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return weights.detach()
