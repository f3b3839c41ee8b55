"""How common each class is at a site, and how readily it is named there."""

from collections.abc import Sequence

import torch
from torch import Tensor

from locum.common.method.calibration import estimate_prior, floored

TELLING_LABELS = 4  # With fewer of a class, its labelling has only begun.
SEEN_SHARE = 0.15  # of an equal share. A class that is rarer is held back.
_FIRMNESS = 3
_MANY_EXAMPLES = 20  # of a new class, at which its lead has halved
_STEPS = 15
_START_WORTH = 0.5  # images a class, so that a small site holds back none that it has yet to meet


def estimated_prior(
    evidence: Tensor, error: float, start: Tensor, counts: Tensor, known: int
) -> Tensor:
    """From the `evidence` of a site's images, the model's `error` and the `counts` of labels.

    Several labels of two or more of the source's `known` classes show which ones the site sees.
    """
    if (counts[:known] >= TELLING_LABELS).sum() >= 2:
        rare = 0.1 / (counts.sum() + 2)
        prior = estimate_prior(evidence, floored(torch.where(counts > 0, 1, rare)), _STEPS)
        return floored(prior.where(counts > 0, prior.clamp(max=rare)))
    # On weak evidence EM runs away, and rules out classes that many images are taken for. So each
    # keeps as much of its predictions as the model's mistakes cannot explain. Those grow away from
    # home, most of all where they were few, as a root does.
    votes = evidence.argmax(dim=1).bincount(minlength=len(start)) / len(evidence)
    unexplained = votes - error**0.5 / (len(start) - 1)
    prior = estimate_prior(evidence, start, _STEPS, _START_WORTH * len(start))
    return floored(prior.maximum(unexplained))


def with_seen(prior: Tensor, classes: Sequence[int]) -> Tensor:
    """With these classes just common enough not to be held back."""
    least = SEEN_SHARE / len(prior)
    is_lifted = torch.tensor([row in classes for row in range(len(prior))]) & (prior < least)
    rest = (1 - least * is_lifted.sum()) / prior[~is_lifted].sum()
    return torch.where(is_lifted, least, rest * prior)


def site_decision_prior(prior: Tensor, counts: Tensor, known: int, error: float) -> Tensor:
    """The classes that a site sees count alike, and those that it seems not to see are held back.

    A new or a labelled class counts as seen, unless the site had far fewer of it to show. A few
    examples show little of a new class, and least where the model has a high `error` even at home.
    It would be found far less often than the others, so it gets a lead until it has more.
    """
    readiness = (counts / counts.max().clamp(min=1)).square()
    readiness[known:] = counts[known:].sign()
    seen = (prior * len(prior)).maximum(readiness) / SEEN_SHARE
    leads = _FIRMNESS * seen.clamp(max=1).log()
    leads[known:] += readiness[known:] * error / (1 + counts[known:] / _MANY_EXAMPLES)
    return leads.softmax(dim=0)
