"""From evidence to probabilities that mean what they say, and on to a prediction."""

import torch
from torch import Tensor
from torch.nn import functional

FLOOR = 0.001  # No class is ever ruled out: this is the least share that one is given.


def fit_temperature(
    logits: Tensor, labels: Tensor, prior: Tensor, weights: Tensor | None = None
) -> float:
    """The temperature in 0.25..250 with the least negative log-likelihood.

    The logits are for equal class shares, so the prior is added afterwards. As in Platt's scaling,
    one image's worth of doubt is spread over all, or a set without errors would ask for certainty.
    """
    doubt = 1 / (len(labels) + 2)

    def loss(temperature: float) -> float:
        scores = logits / temperature + prior.log()
        losses = functional.cross_entropy(scores, labels, label_smoothing=doubt, reduction="none")
        return float(losses.sum() if weights is None else losses @ weights)

    return min(torch.logspace(-0.6, 2.4, 151).tolist(), key=loss)


def floored(prior: Tensor) -> Tensor:
    kept = (prior / prior.sum()).clamp(min=min(FLOOR, 0.1 / len(prior)))
    return kept / kept.sum()


def decision_prior(prior: Tensor) -> Tensor:
    """The flatter shares under which a shared model names a class.

    Under the prior itself a rare disease would hardly ever be named. The source's shares say
    little about other hospitals, so its rare classes are held back gently.
    """
    return ((prior / (prior + 1 / len(prior))).log() / 2).softmax(dim=0)
