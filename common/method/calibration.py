"""Turning logits into probabilities that mean what they say."""

import torch
from torch import Tensor
from torch.nn import functional


def fit_temperature(logits: Tensor, labels: Tensor, prior: Tensor) -> float:
    """The temperature in 0.25..100 with the least negative log-likelihood.

    The logits are for equal class shares, so the prior is added afterwards.
    """
    candidates = torch.logspace(-0.6, 2, 261).tolist()
    return min(
        candidates, key=lambda t: functional.cross_entropy(logits / t + prior.log(), labels).item()
    )


def temper(prior: Tensor, power: float) -> Tensor:
    """Between uniform (power 0) and the prior itself (power 1)."""
    return prior**power / (prior**power).sum()


def matching_bias(logits: Tensor, prior: Tensor, steps: int = 60) -> Tensor:
    """The bias under which the mean probabilities are `prior`, as calibrated ones would be."""
    bias = torch.zeros_like(prior)
    for _ in range(steps):
        mean = (logits + bias + prior.log()).softmax(dim=1).mean(dim=0)
        bias += (prior / mean.clamp(min=1e-12)).log()
    return bias


def estimate_prior(logits: Tensor, start: Tensor, steps: int) -> Tensor:
    """EM for the class shares (Saerens et al., 2002). It needs logits that fit the images."""
    prior = start
    for _ in range(steps):
        prior = (logits + prior.log()).softmax(dim=1).mean(dim=0).clamp(min=1e-12)
    return prior
