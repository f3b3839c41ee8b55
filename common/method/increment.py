"""TIDo's increment: a site learns classes that the source lacks, from a few examples.

The guides here are the site's own, so that they lie where its features do.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.guides import SourceGuides, confident_labels
from locum.common.method.labels import Labelled
from locum.common.method.linear import Linear
from locum.common.method.projection import Projection
from locum.common.method.sap import distillation_loss
from locum.common.method.seeding import subsample

_POOL = 512  # draws, made once and used at every step
_STEPS, _BATCH_SIZE, _NEGATIVES = 60, 64, 16
_RATE, _PROJECTION_RATE, _PENALTY = 0.02, 0.01, 0.01


@dataclass(frozen=True)
class Increment:
    guides: SourceGuides  # with the added classes'
    is_new: Tensor  # by class: whether the site has added it
    logits: Callable[[Tensor], Tensor]  # the site's, before the increment

    @torch.no_grad()
    def confident(self, features: Tensor) -> Labelled:
        radius = float(self.guides.radius)
        labels, sure = confident_labels(self.guides, features, self.logits(features), radius)
        return Labelled(features, labels).where(sure)

    def learn(self, examples: Labelled, unlabelled: Tensor) -> Linear:
        """The term to add to the site's."""
        size, guides, centre = _BATCH_SIZE, self.guides, unlabelled.mean(dim=0)
        unit = (unlabelled - centre).norm(dim=1).mean().clamp(min=1e-6)
        weights = torch.zeros(guides.means.T.shape, requires_grad=True)
        projection = Projection(guides)
        optimiser = torch.optim.Adam(
            [
                {"params": [weights], "lr": _RATE},
                {"params": projection.parameters(), "lr": _PROJECTION_RATE},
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
                logits = self.logits(features)
            return logits, logits + (features - centre) / unit @ weights

        def error(points: Labelled) -> Tensor:
            logits = before_and_after(points.features)[1]
            return functional.cross_entropy(logits, points.labels, reduction="sum") / size

        for _ in range(_STEPS):
            labels = torch.multinomial(replayed, size, replacement=True)
            replay = draw(labels)
            replay = replay.where(self.is_new[labels, None], projection(replay))
            loss = (1 - examples_share) * error(Labelled(replay, labels))
            loss += examples_share * error(examples.balanced(size))
            loss += error(sure.balanced(size))
            before, after = before_and_after(subsample(unlabelled, size))
            old = ~self.is_new
            kept = distillation_loss(after[:, old], before[:, old])
            loss += kept.nan_to_num()  # Every image may be an example.
            _, foreign = before_and_after(subsample(negatives, _NEGATIVES))
            loss -= foreign.log_softmax(dim=1)[:, old].logsumexp(dim=1).sum() / size
            loss += _PENALTY * weights.square().sum()
            if len((site := shared.balanced(size)).labels):
                terms = projection.terms(draw(site.labels), site.features)
                loss += terms.reconstruction + terms.confusion + terms.discrimination
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return Linear(weights.detach() / unit, torch.zeros(len(guides.means))).moved(centre)
