"""Learning from a few labelled images, in the site's correction alone."""

from copy import deepcopy

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.correction import Correction
from locum.common.method.settings import LabelSettings

_BIAS_PENALTY = 0.1


class Supervisor:
    """Logistic regression on top of the smoothed logits, with every class counted alike."""

    def __init__(self, correction: Correction, unlabelled: Tensor, settings: LabelSettings) -> None:
        self._correction = correction
        self._settings = settings
        # Half whitened, so that a site's few strongest directions do not take all the weight.
        directions = correction.directions(unlabelled)
        variances, axes = torch.linalg.eigh(directions.T.cov())
        basis = axes * (variances + variances.mean() + 1e-12) ** -0.25
        self._basis = basis / (directions @ basis).norm(dim=1).mean().clamp(min=1e-12)

    @torch.enable_grad()
    def fit(self, features: Tensor, logits: Tensor, labels: Tensor) -> Correction:
        """A copy of the correction that fits the labels.

        The labels say nothing of a class with no example, so it keeps its standing.
        """
        correction = deepcopy(self._correction)
        present, labels = labels.unique(return_inverse=True)
        balance = 1 / labels.bincount()
        inputs = correction.directions(features) @ self._basis
        start = correction(features, logits.detach())[:, present]
        weights = torch.zeros(inputs.shape[1], len(present), requires_grad=True)
        bias = torch.zeros(len(present), requires_grad=True)
        optimiser = torch.optim.LBFGS([weights, bias], max_iter=50, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            error = functional.cross_entropy(start + inputs @ weights + bias, labels, balance)
            size = self._settings.penalty * weights.square().sum()
            total = error + (size + _BIAS_PENALTY * bias.square().sum()) / len(labels)
            total.backward()
            return total

        optimiser.step(loss)
        correction.weights[:, present] += self._basis @ weights.detach()
        correction.bias[present] += bias.detach()
        return correction
