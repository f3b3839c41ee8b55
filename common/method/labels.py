"""What labelled images teach beyond their class means."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.guides import SourceGuides
from locum.common.method.linear import Linear

_FREEDOM = 6.0  # the prior variance of a weight, for features in radii of a class
_STEPS = 25


class Labelled(NamedTuple):
    features: Tensor
    labels: Tensor  # indices into the site's classes

    def balanced(self, count: int) -> "Labelled":
        """A batch in which every class that is present has the same share."""
        if not len(self.labels):
            return self
        rows = torch.multinomial(1 / self.labels.bincount()[self.labels], count, replacement=True)
        return Labelled(self.features[rows], self.labels[rows])

    def where(self, mask: Tensor) -> "Labelled":
        return Labelled(self.features[mask], self.labels[mask])


def residual_term(guides: SourceGuides, labelled: Labelled, evidence: Tensor) -> Linear:
    """A ridge logistic regression on what `evidence` still gets wrong among the labelled classes.

    The labels' own shares are taken out, so the term holds no prior.
    """
    present, labels, counts = labelled.labels.unique(return_inverse=True, return_counts=True)
    term = Linear.zero(guides.means.shape[1], evidence.shape[1])
    if len(present) < 2:
        return term
    centre, basis = labelled.features.mean(dim=0), guides.metric / guides.class_variance.sqrt()
    points, balance = (labelled.features - centre) @ basis, (counts.max() / counts).sqrt()
    start = evidence[:, present] + (counts * balance).log()
    weights = torch.zeros(len(centre), len(present), requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=_STEPS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        errors = functional.cross_entropy(
            start + points @ weights, labels, balance, reduction="sum"
        )
        total = errors + weights.square().sum() / (2 * _FREEDOM)
        total.backward()
        return total

    optimiser.step(loss)
    term.weights[:, present] = basis @ weights.detach()
    return term.moved(centre)
