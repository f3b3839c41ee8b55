"""How common each class seems to be among unlabelled images, and whether it is there at all."""

import torch
from torch import Tensor

LEAST_PRESENCE = 0.02  # No estimate rules a class out. Fifty times the evidence still names it.
_STEPS = 8


def estimate_shares(evidence: Tensor, shares: Tensor, pseudo_counts: Tensor) -> Tensor:
    """A few steps of EM from `shares` (Saerens et al., 2002), under a Dirichlet prior.

    On evidence that is not calibrated, EM runs away. So each class keeps the share of the images
    that are taken for it, less those that mistakes would explain.
    """
    if not len(evidence):
        return shares
    for _ in range(_STEPS):
        counts = (evidence + shares.log()).softmax(dim=1).sum(dim=0) + pseudo_counts
        shares = counts / counts.sum()
    votes = evidence.argmax(dim=1).bincount(minlength=len(shares)) / len(evidence)
    shares = shares.maximum(votes - expected_error(evidence) / (len(shares) - 1))
    return shares / shares.sum()


def presence(evidence: Tensor, shares: Tensor, threshold: float) -> Tensor:
    """The probability that a site sees each class, given its estimated share.

    It is one half where the share is `threshold` times what the model's mistakes would give the
    class. A site that needs a classifier sees two classes at least.
    """
    mistaken = threshold * expected_error(evidence) / len(shares)
    present = torch.sigmoid(3 * (shares / mistaken).log())
    return (present / present.topk(2).values[1]).clamp(LEAST_PRESENCE, 1)


def expected_error(evidence: Tensor) -> float:
    """The share of the images that the model expects to get wrong, with the classes alike."""
    return max(1e-6, 1 - float(evidence.softmax(dim=1).amax(dim=1).mean()))
