"""One step of learning from the labelled source: TIDo's foresighted objective."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from locum.common.method.augmentation import augment
from locum.common.method.extractor import Extractor, reduced_precision
from locum.common.method.guides import SourceGuides, separability_loss
from locum.common.method.head import Head
from locum.common.method.questions import Questions, answers_in
from locum.common.method.settings import Augmentation, TrainSettings
from locum.server.training.source_data import Examples
from locum.server.training.views import Views

_WEIGHT_DECAY, _SEPARABILITY, _NEGATIVES = 0.05, 0.05, 0.25


class Step(NamedTuple):
    losses: Tensor  # the terms that TERMS names
    features: Tensor
    labels: Tensor


@dataclass(frozen=True)
class Feed:
    """Where a learner's batches come from. It has a row for each label, or for each known mark."""

    questions: Questions
    labels: Tensor
    weights: Tensor  # of the rows within a class
    features: Callable[[Tensor], Tensor]  # of some rows

    @classmethod
    def of_images(cls, extractor: Extractor, examples: Examples, preset: Augmentation) -> Self:
        origins, labels = answers_in(examples.labels)

        def features(rows: Tensor) -> Tensor:
            images = augment(examples.images[origins[rows]].to(extractor.device), preset)
            with reduced_precision(extractor.device):
                return extractor(images)

        return cls(Questions(examples.labels.ndim == 2), labels, torch.ones(len(labels)), features)

    @classmethod
    def of_features(cls, views: Views, guides: SourceGuides) -> Self:
        """With the guides' own spread as noise, or the head would learn these few rows by heart."""
        origins, labels = answers_in(views.labels)

        def features(rows: Tensor) -> Tensor:
            own = labels[rows]
            return views.values[origins[rows]] + guides.draw(own) - guides.means[own]

        return cls(guides.questions, labels, views.weights[origins], features)


class Learner:
    TERMS = ("classification", "separability", "negatives")

    def __init__(
        self, extractor: Extractor, head: Head, feed: Feed, settings: TrainSettings
    ) -> None:
        self.extractor = extractor
        self.head = head
        self._feed = feed
        self._size = settings.batch_size
        self._balance = feed.weights / feed.labels.bincount(feed.weights)[feed.labels]
        trunk = [p for p in extractor.encoder.parameters() if p.requires_grad]
        self._shares = (trunk_rate(extractor, settings) / settings.learning_rate, 1.0)
        self.optimiser = torch.optim.AdamW(
            [{"params": trunk}, {"params": [*extractor.tail.parameters(), *head.parameters()]}],
            weight_decay=_WEIGHT_DECAY,
            fused=True,
        )

    def step(self, guides: SourceGuides | None, rate: float) -> Step:
        """Learn from one class-balanced batch. Without guides, by cross-entropy alone."""
        chosen = torch.multinomial(self._balance, self._size, replacement=True)
        features, labels = self._feed.features(chosen), self._feed.labels[chosen]
        classification = self._feed.questions.cross_entropy(self.head(features).logits, labels)
        separability = rejection = torch.zeros(())
        if guides is not None:
            separability = separability_loss(guides, features, labels)
            unknown = self.head(guides.draw_negatives(self._size)).logits.log_softmax(dim=1)[:, -1]
            rejection = -unknown.sum() / self._size

        self.optimiser.zero_grad()
        (classification + _SEPARABILITY * separability + _NEGATIVES * rejection).backward()
        for group, share in zip(self.optimiser.param_groups, self._shares, strict=True):
            group["lr"] = share * rate
        self.optimiser.step()
        losses = torch.stack([classification, separability, rejection])
        return Step(losses.detach(), features.detach(), labels)


def trunk_rate(extractor: Extractor, settings: TrainSettings) -> float:
    """A network without BatchNorm, such as a transformer, needs a far lower rate."""
    if settings.trunk_rate is not None:
        return settings.trunk_rate
    has_batch_norm = any(isinstance(part, nn.BatchNorm2d) for part in extractor.encoder.modules())
    return settings.learning_rate / (1 if has_batch_norm else 50)


def learning_rate(step: int, settings: TrainSettings) -> float:
    """A linear warm-up over the first twentieth, then half a cosine."""
    warm_up = min(1.0, 20 * (step + 1) / settings.steps)
    return settings.learning_rate * warm_up * (1 + math.cos(math.pi * step / settings.steps)) / 2
