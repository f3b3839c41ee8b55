"""The class shares that a classifier was trained on, as its logits show them."""

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.data.marks import UNKNOWN
from locum.common.scoring.intervals import Estimate

_PRIOR_DEVIATION = 1.5  # of a class's log share. Two classes then lie within 1 to 60 of each other.
_DRAWS = 2000


@torch.enable_grad()
def estimate_mix(logits: Tensor, labels: Tensor) -> list[Estimate]:
    """Each class's share, from the logits (N, classes) of labelled images.

    logits = evidence + log(shares), so among images with these counts of each class,
    P(label) = softmax(logits - log(shares) + log(counts)). This is the posterior's mode under a
    normal prior on log(shares), with Laplace's interval. Only an image that the classifier is in
    doubt about says anything, so without those the shares stay equal and the intervals wide.
    """
    classes = logits.shape[1]
    scores = logits.detach().double() + labels.bincount(minlength=classes).double().log()
    lean = torch.zeros(classes, dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([lean], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = functional.cross_entropy(scores - lean, labels, reduction="sum")
        value = value + (lean / _PRIOR_DEVIATION).square().sum() / 2
        value.backward()
        return value

    optimiser.step(loss)
    mode = lean.detach()
    fitted = (scores - mode).softmax(dim=1)
    precision = (fitted.sum(dim=0) + _PRIOR_DEVIATION**-2).diag() - fitted.T @ fitted
    draws = torch.distributions.MultivariateNormal(mode, precision_matrix=precision).sample(
        [_DRAWS]
    )
    ends = draws.softmax(dim=1).quantile(torch.tensor([0.025, 0.975]).double(), dim=0)
    rows = 100 * torch.cat([mode.softmax(dim=0)[None], ends]).T
    return [Estimate(value=value, low=low, high=high) for value, low, high in rows.tolist()]


def estimate_prevalences(logits: Tensor, marks: Tensor) -> list[Estimate]:
    """The same for findings, each of which is two classes among the images that are marked."""
    return [
        estimate_mix(functional.pad(odds[own != UNKNOWN, None], (1, 0)), own[own != UNKNOWN])[1]
        for odds, own in zip(logits.T, marks.T, strict=True)
    ]
