"""Rivals that have a site's unlabelled images alone. Each site starts from the source model."""

import torch
from torch import Tensor
from torch.nn import functional

from locum.simulations.bench.interface import Answer, Fold, Trial, at_each_site
from locum.simulations.bench.student import (
    Student,
    answer_from,
    bias_under,
    decision_bias,
    descend,
    em_prior,
    entropy,
    epoch,
)

_SHOT_EPOCHS, _PSEUDO_LABEL_WEIGHT = 15, 0.3
_AAD_EPOCHS, _AAD_MOST_STEPS, _NEIGHBOURS = 50, 500, 3


@at_each_site
def shot(fold: Fold, trial: Trial, draw: int, rate: float, diversity: float) -> Answer:
    """Liang et al. (2020): information maximisation and pseudo-labels, with a fixed classifier."""
    student, images = Student(fold.source.model), trial.images.features
    optimiser = _sgd(student.train_only(student.stage, student.head.bottleneck), rate, 1e-3)
    for done in range(_SHOT_EPOCHS):
        with torch.no_grad():
            features = student.features(images)
            labels = centroid_labels(features, student.logits(features))
        for step, rows in enumerate(batches := list(epoch(len(images))), 1):
            progress = (done + step / len(batches)) / _SHOT_EPOCHS
            optimiser.param_groups[0]["lr"] = rate * (1 + 10 * progress) ** -0.75
            logits = student.logits(student.features(images[rows]))
            descend(optimiser, shot_loss(logits, labels[rows], diversity))
    return student.answer(trial)


def shot_loss(logits: Tensor, labels: Tensor, diversity: float) -> Tensor:
    spread = entropy(logits.log_softmax(dim=1).logsumexp(dim=0, keepdim=True))[0]
    agreement = _PSEUDO_LABEL_WEIGHT * functional.cross_entropy(logits, labels)
    return entropy(logits).mean() - diversity * spread + agreement


def centroid_labels(features: Tensor, logits: Tensor) -> Tensor:
    """The nearest centroid by cosine, first of the soft predictions and then of those labels."""
    directions, members = functional.normalize(features), logits.softmax(dim=1)
    labels = logits.argmax(dim=1)
    for _ in range(2):
        is_absent = labels.bincount(minlength=logits.shape[1]) == 0
        similarity = directions @ functional.normalize(members.T @ directions).T
        labels = similarity.masked_fill(is_absent, -2).argmax(dim=1)
        members = functional.one_hot(labels, len(is_absent)).float()
    return labels


@at_each_site
def aad(fold: Fold, trial: Trial, draw: int, rate: float, decay: float) -> Answer:
    """Yang et al. (2022): predictions attract their neighbours', and repel the batch's others."""
    student, images = Student(fold.source.model), trial.images
    trained = student.train_only(student.stage, student.head, student.weights, student.bias)
    optimiser = _sgd(trained, rate, 5e-4)
    with torch.no_grad():
        bank = functional.normalize(images.features)
        opinions = student.logits(images.features).softmax(dim=1)
    batches = [rows for _ in range(_AAD_EPOCHS) for rows in epoch(len(images))][:_AAD_MOST_STEPS]
    for step, rows in enumerate(batches):
        features = student.features(images.features[rows])
        probabilities = student.logits(features).softmax(dim=1)
        bank[rows], opinions[rows] = functional.normalize(features.detach()), probabilities.detach()
        near = (bank[rows] @ bank.T).topk(_NEIGHBOURS + 1).indices[:, 1:]
        attraction = (probabilities * opinions[near].sum(dim=1)).sum()
        pairs = probabilities @ probabilities.T
        repulsion = (1 + 10 * step / len(batches)) ** -decay * (pairs.sum() - pairs.trace())
        descend(optimiser, (repulsion - attraction) / len(rows))
    return student.answer(trial)


@at_each_site
def tent(fold: Fold, trial: Trial, draw: int, rate: float, layers: str) -> Answer:
    """Wang et al. (2021): one pass towards the least entropy.

    The paper trains the normalisation layers, which lie in the frozen encoder. In their place it
    gets a scale and a shift for each feature, or else the residual map and the head.
    """
    student, images = Student(fold.source.model), trial.images.features
    spread = trial.images.features.std(dim=0)
    scale, shift = torch.ones_like(spread), torch.zeros_like(spread)
    parts = (scale, shift) if layers == "affine" else (student.stage, student.head)
    optimiser = torch.optim.Adam(student.train_only(*parts), rate)

    def features(given: Tensor) -> Tensor:
        return scale * student.features(given) + shift * spread

    for rows in epoch(len(images)):
        descend(optimiser, entropy(student.logits(features(images[rows]))).mean())
    with torch.no_grad():
        own, asked = (student.evidence(features(a)) for a in (images, trial.asked.features))
    return answer_from(fold.source.model, own, asked)


@at_each_site
@torch.no_grad()
def t3a(fold: Fold, trial: Trial, draw: int, supports: int, layer: str) -> Answer:
    """Iwasawa and Matsuo (2021): each class's weights become the mean of its surest images.

    The model has two linear classifiers, one on the features and one in the head.
    """
    model = fold.source.model
    own, asked, weights = trial.images.features, trial.asked.features, model.linear.weights.T
    logits = Student(model).logits(own)
    if layer == "head":
        own, asked = model.head(own).embedding, model.head(asked).embedding
        weights = model.head.classifier.weight[:-1]
    order, templates = entropy(logits).argsort(), []
    for label, weight in enumerate(weights):
        surest = order[logits[order].argmax(dim=1) == label][:supports]
        templates.append(functional.normalize(torch.cat([weight[None], own[surest]])).sum(dim=0))
    classifier = functional.normalize(torch.stack(templates)).T
    # At the scale of the model's own logits, so that a prior can be added.
    classifier *= logits.std(dim=1).mean() / (own @ classifier).std(dim=1).mean().clamp(min=1e-6)
    return answer_from(model, own @ classifier, asked @ classifier)


@at_each_site
@torch.no_grad()
def em(fold: Fold, trial: Trial, draw: int, steps: int, power: float | None) -> Answer:
    """Saerens et al. (2002): the site's class shares by EM."""
    student = Student(model := fold.source.model)
    start = decision_bias(model).exp()
    prior = em_prior(model, student.evidence(trial.images.features), start, steps)
    evidence = student.evidence(trial.asked.features)
    named = (evidence + bias_under(prior, power)).argmax(dim=1)
    return Answer((evidence + prior.log()).softmax(dim=1), named[None])


def _sgd(parameters: list[Tensor], rate: float, decay: float) -> torch.optim.Optimizer:
    return torch.optim.SGD(parameters, rate, 0.9, weight_decay=decay, nesterov=True, fused=True)
