"""What labelled images teach beyond their class means."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.linear import Linear

_STEPS = 25


class Labelled(NamedTuple):
    features: Tensor
    labels: Tensor  # indices into the site's classes, or (N, findings) marks

    def balanced(self, count: int) -> "Labelled":
        """A batch in which every class that is present has the same share."""
        if not len(self.labels):
            return self
        rows = torch.multinomial(1 / self.labels.bincount()[self.labels], count, replacement=True)
        return Labelled(self.features[rows], self.labels[rows])

    def by_patient(self, patients: Tensor) -> "Labelled":
        """With one row, their mean, for all the images of a patient that have the same marks."""
        kinds, places = torch.column_stack([patients, self.labels]).unique(
            dim=0, return_inverse=True
        )
        sums = self.features.new_zeros(len(kinds), self.features.shape[1])
        sums.index_add_(0, places, self.features)
        return Labelled(sums / places.bincount()[:, None], kinds[:, 1:])

    def where(self, mask: Tensor) -> "Labelled":
        return Labelled(self.features[mask], self.labels[mask])


def residual_term(labelled: Labelled, evidence: Tensor, variance: float) -> Linear:
    """A ridge logistic regression on what `evidence` still gets wrong among the labelled classes.

    `variance` is that of a weight's prior. The labels' own shares are taken out, so the term holds
    no prior.
    """
    present, labels, counts = labelled.labels.unique(return_inverse=True, return_counts=True)
    term = Linear.zero(labelled.features.shape[1], evidence.shape[1])
    if len(present) < 2 or not variance:
        return term
    centre, balance = labelled.features.mean(dim=0), (counts.max() / counts).sqrt()
    points = (labelled.features - centre) * variance**0.5
    start = evidence[:, present] + (counts * balance).log()
    weights = torch.zeros(len(centre), len(present), requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=_STEPS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        logits = start + points @ weights
        total = functional.cross_entropy(logits, labels, balance, reduction="sum")
        total += weights.square().sum() / 2
        total.backward()
        return total

    optimiser.step(loss)
    term.weights[:, present] = variance**0.5 * weights.detach()
    return term.moved(centre)
