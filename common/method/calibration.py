"""Turning logits into probabilities that mean what they say."""

import torch
from torch import Tensor
from torch.nn import functional


def posterior_logits(logits: Tensor, temperature: float, prior: Tensor) -> Tensor:
    """The head is trained on equal class shares, so the prior is added afterwards."""
    return logits / temperature + prior.log()


def fit_temperature(logits: Tensor, labels: Tensor, prior: Tensor) -> float:
    """The temperature in 0.25..10 with the least negative log-likelihood."""
    candidates = torch.logspace(-0.6, 1, 161).tolist()
    return min(
        candidates,
        key=lambda t: functional.cross_entropy(posterior_logits(logits, t, prior), labels).item(),
    )


def temper(prior: Tensor, power: float) -> Tensor:
    """Between uniform (power 0) and the prior itself (power 1)."""
    return prior**power / (prior**power).sum()
