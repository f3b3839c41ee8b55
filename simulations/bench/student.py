"""What the rivals share: a copy of the source model to train, and the rules of decision."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from locum.common.method.tail import ProjectionTail
from locum.common.model.shared import SharedModel
from locum.simulations.bench.interface import Answer, Trial

BATCH_SIZE, _SEEN_SHARE = 64, 0.15
RULES = ("the source's prior", "an equal prior", "an estimated prior", "the classes seen, alike")


class Student(nn.Module):
    """A small residual map of the features, the head and the linear term."""

    def __init__(self, model: SharedModel) -> None:
        super().__init__()
        self._model = model
        self.stage, self.head = ProjectionTail(model.extractor.width), deepcopy(model.head)
        self.weights = nn.Parameter(model.linear.weights.clone())
        self.bias = nn.Parameter(model.linear.bias.clone())

    def train_only(self, *parts: nn.Module | Tensor) -> list[Tensor]:
        self.requires_grad_(False)
        chosen = [
            p for part in parts for p in ([part] if isinstance(part, Tensor) else part.parameters())
        ]
        return [parameter.requires_grad_() for parameter in chosen]

    def evidence(self, features: Tensor) -> Tensor:
        """Logits under an equal prior."""
        logits = self.head(features).class_logits / self._model.manifest.calibration.temperature
        return logits + features @ self.weights + self.bias

    def logits(self, features: Tensor) -> Tensor:
        """Those by which the source model decides."""
        return self.evidence(features) + decision_bias(self._model)

    def features(self, features: Tensor) -> Tensor:
        return self.stage(features)

    @torch.no_grad()
    def answer(self, trial: Trial, **more: Any) -> Answer:
        both = (self.evidence(self.features(i.features)) for i in (trial.images, trial.asked))
        return answer_from(self._model, next(both), next(both), **more)


def decision_bias(model: SharedModel) -> Tensor:
    return torch.tensor(model.manifest.calibration.decision_prior).log()


@torch.no_grad()
def answer_from(model: SharedModel, own: Tensor, asked: Tensor, **more: Any) -> Answer:
    """From the evidence on a site's own images and on those asked about, under each of RULES."""
    prior = torch.tensor(model.manifest.calibration.prior)
    estimated = em_prior(model, own, prior, steps=15)
    biases = decision_bias(model), 0, estimated.log() / 2, seen_alike(estimated)
    predictions = torch.stack([(asked + bias).argmax(dim=1) for bias in biases])
    return Answer((asked + prior.log()).softmax(dim=1), predictions, **more)


def seen_alike(prior: Tensor) -> Tensor:
    """A rule of decision that holds back only the classes that seem to be absent."""
    return 3 * (prior * len(prior) / _SEEN_SHARE).clamp(1e-3, 1).log()


def bias_under(prior: Tensor, power: float | None) -> Tensor:
    """`power` flattens the prior. None stands for `seen_alike`."""
    return seen_alike(prior) if power is None else power * prior.clamp(min=1e-12).log()


def em_prior(model: SharedModel, evidence: Tensor, prior: Tensor, steps: int) -> Tensor:
    """Saerens et al. (2002). It is written here so that no change to Locum changes a rival.

    As in Locum, a critical class always counts as seen.
    """
    for _ in range(steps):
        prior = (evidence + prior.log()).softmax(dim=1).mean(dim=0).clamp(min=1e-6)
    is_critical = torch.tensor([name in model.manifest.alerts for name in model.classes])
    return prior.maximum(is_critical * _SEEN_SHARE / len(prior))


def epoch(images: int) -> Iterator[Tensor]:
    """Batches of rows, as nearly equal as they can be."""
    yield from torch.randperm(images).tensor_split(-(-images // BATCH_SIZE))


def descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


def entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(dim=1) * logits.log_softmax(dim=1)).sum(dim=1)
