"""How common each class is at a site, and how readily it is named there."""

import torch
from torch import Tensor

from locum.common.method.calibration import estimate_prior, floored
from locum.common.method.guides import SourceGuides
from locum.common.method.seeding import seeded

TELLING_LABELS = 4  # With fewer of a class, its labelling has only begun.
SEEN_SHARE = 0.15  # of an equal share. A class that is rarer is held back.
_FIRMNESS = 3
_STEPS, _DRAWS = 15, 1000
_ERROR_GROWTH = 6  # how much more often a model may err at a site than on draws from its guides


def estimated_prior(
    guides: SourceGuides, known: int, evidence: Tensor, start: Tensor, counts: Tensor
) -> Tensor:
    """From the `evidence` of a site's images, and the `counts` of its labels.

    Several labels of two or more of the source's classes show which ones the site sees.
    """
    if (counts[:known] >= TELLING_LABELS).sum() >= 2:
        rare = 0.1 / (counts.sum() + 2)
        prior = estimate_prior(evidence, floored(torch.where(counts > 0, 1, rare)), _STEPS)
        return floored(prior.where(counts > 0, prior.clamp(max=rare)))
    # On weak evidence EM runs away, and rules out classes that many images are taken for. So each
    # keeps as much of its predictions as the model's mistakes cannot explain.
    votes = evidence.argmax(dim=1).bincount(minlength=len(start)) / len(evidence)
    unexplained = votes - _ERROR_GROWTH * _error(guides, known) / (len(start) - 1)
    return floored(estimate_prior(evidence, start, _STEPS).maximum(unexplained))


def site_decision_prior(prior: Tensor, counts: Tensor, known: int) -> Tensor:
    """The classes that a site sees count alike, and those that it seems not to see are held back.

    A new or a labelled class counts as seen, unless the site had far fewer of it to show.
    """
    readiness = (counts / counts.max().clamp(min=1)).square()
    readiness[known:] = counts[known:].sign()
    seen = (prior * len(prior)).maximum(readiness) / SEEN_SHARE
    return (_FIRMNESS * seen.clamp(max=1).log()).softmax(dim=0)


def _error(guides: SourceGuides, known: int) -> float:
    """The share of draws from the source's classes that the guides take for another."""
    labels = torch.arange(_DRAWS) % known
    with seeded(0):
        scores = guides.discriminant(guides.draw(labels))[:, :known]
    return float((scores.argmax(dim=1) != labels).float().mean())
