"""Rivals that train on a site's images alone. Each site starts from the source model."""

import torch
from torch import Tensor
from torch.nn import functional

from locum.simulations.bench.images import Images
from locum.simulations.bench.interface import Model, Outcome, Trial
from locum.simulations.bench.student import Depth, Seen, Student, descend, entropy

_PSEUDO_LABEL_WEIGHT, _PSEUDO_LABEL_PERIOD = 0.3, 25
_NEIGHBOURS = 5


def shot(trial: Trial, depth: Depth, rate: float, prior_power: float, diversity: float) -> Outcome:
    """Liang et al. (2020): information maximisation and pseudo-labels, with a fixed classifier."""

    def model(images: Images) -> Model:
        student = Student(trial.lab, depth, prior_power)
        optimiser = _optimiser(student, rate)
        for step, rows in enumerate(student.batches(images)):
            if step % _PSEUDO_LABEL_PERIOD == 0:
                labels = centroid_labels(student.see(images))
            descend(optimiser, shot_loss(student.see(images, rows).logits, labels[rows], diversity))
        return student.model()

    return Outcome({name: model(images) for name, images in trial.sites.items()})


def shot_loss(logits: Tensor, labels: Tensor, diversity: float) -> Tensor:
    spread = entropy(logits.log_softmax(dim=1).logsumexp(dim=0, keepdim=True))[0]
    agreement = _PSEUDO_LABEL_WEIGHT * functional.cross_entropy(logits, labels)
    return entropy(logits).mean() - diversity * spread + agreement


def centroid_labels(seen: Seen) -> Tensor:
    """The nearest centroid by cosine, first of the soft predictions and then of those labels."""
    directions, members = functional.normalize(seen.layers[-1]), seen.logits.softmax(dim=1)
    absent = seen.logits.argmax(dim=1).bincount(minlength=members.shape[1]) == 0
    for _ in range(2):
        similarity = directions @ functional.normalize(members.T @ directions).T
        labels = similarity.masked_fill(absent, -2).argmax(dim=1)
        members = functional.one_hot(labels, len(absent)).float()
    return labels


def aad(trial: Trial, depth: Depth, rate: float, prior_power: float, decay: float) -> Outcome:
    """Yang et al. (2022): predictions attract their neighbours', and repel the batch's others."""

    def model(images: Images) -> Model:
        student = Student(trial.lab, depth, prior_power)
        optimiser, seen = _optimiser(student, rate), student.see(images)
        bank, opinions = functional.normalize(seen.layers[-1]), seen.logits.softmax(dim=1)
        for step, rows in enumerate(student.batches(images)):
            seen = student.see(images, rows)
            probabilities = seen.logits.softmax(dim=1)
            bank[rows] = functional.normalize(seen.layers[-1].detach())
            opinions[rows] = probabilities.detach()
            near = (bank[rows] @ bank.T).topk(_NEIGHBOURS + 1).indices[:, 1:]
            attraction = (probabilities * opinions[near].sum(dim=1)).sum() / len(rows)
            pairs = probabilities @ probabilities.T
            repulsion = (pairs.sum() - pairs.trace()) / len(rows)
            descend(optimiser, (1 + 10 * step / student.steps) ** -decay * repulsion - attraction)
        return student.model()

    return Outcome({name: model(images) for name, images in trial.sites.items()})


def _optimiser(student: Student, rate: float) -> torch.optim.Optimizer:
    parameters = student.parameters(student.bundle.head.bottleneck)
    return torch.optim.SGD(parameters, rate, momentum=0.9, weight_decay=1e-3, fused=True)
