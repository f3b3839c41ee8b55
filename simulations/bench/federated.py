"""Other ways to learn from several hospitals' labels: FedAvg, and pooling the images."""

import time
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from locum.common.method.tail_training import BATCH_SIZE as TAIL_BATCH
from locum.common.method.tail_training import adam_steps, rate_for, training_features
from locum.common.model.computing import in_batches
from locum.simulations.bench.floors import balance, only, regression
from locum.simulations.bench.interface import Answer, Fold, Images, Trial
from locum.simulations.bench.student import BATCH_SIZE, Student, answer_from, descend

ROUNDS, _LOCAL_STEPS = 20, 3


def fedavg(fold: Fold, draw: int, labels: int, own: bool, **setting: Any) -> list[Answer]:
    """McMahan et al. (2017), from the source model, with the source as one more client."""
    answers = []
    for number, trial in enumerate(fold.trials):
        if not (own and number):  # With every site's labels, one model serves them all.
            student, facts = _averaged(fold, _clients(fold, trial, draw, labels, own), **setting)
        answers.append(_answer(fold, trial, draw, student, labels if own else 0, facts=facts))
    return answers


def fedavg_of_tail(fold: Fold, draw: int, labels: int, rate: float) -> list[Answer]:
    """The same on the tail that RAP trains, in as many rounds and steps, with all sites' labels."""
    source, study = fold.source, fold.source.study
    clients = [(source.encode(source.data.train.images[:]), source.data.train.labels)]
    for trial in fold.trials:
        rows = trial.labelled(labels, draw)
        clients.append((trial.images.activations[rows], torch.from_numpy(trial.labels[rows])))
    student, tail = Student(source.model).requires_grad_(False), source.model.extractor.tail.copy()
    trained = [*tail.parameters(), *student.train_only(student.weights, student.bias)]
    shared, named = (
        parameters_to_vector(trained).detach(),
        {str(n): p for n, p in enumerate(trained)},
    )
    for _ in range(study.rounds):
        mean = torch.zeros_like(shared)
        for activations, given in clients:
            vector_to_parameters(shared.clone(), trained)
            for _ in adam_steps(named, rate_for(tail, rate), study.rap.local_steps):
                batch = torch.multinomial(balance(given), TAIL_BATCH, replacement=True)
                logits = student.evidence(training_features(tail)(activations[batch]))
                functional.cross_entropy(
                    logits + only(given, len(fold.classes)), given[batch]
                ).backward()
            mean += parameters_to_vector(trained).detach() / len(clients)
        shared = mean
    vector_to_parameters(shared, trained)

    def through_tail(images: Images) -> Images:
        return replace(images, features=in_batches(tail, images.activations))

    trials = (
        replace(t, images=through_tail(t.images), asked=through_tail(t.asked)) for t in fold.trials
    )
    return [_answer(fold, trial, draw, student, labels) for trial in trials]


def pooled_images(fold: Fold, draw: int, labels: int, own: bool, penalty: float) -> list[Answer]:
    """One logistic regression on the source's and the sites' images, as if they could travel."""
    answers = []
    for number, trial in enumerate(fold.trials):
        if not (own and number):
            student = _regressed(fold, _clients(fold, trial, draw, labels, own), penalty)
        answers.append(_answer(fold, trial, draw, student, labels if own else 0))
    return answers


def _clients(
    fold: Fold, trial: Trial, draw: int, labels: int, own: bool
) -> list[tuple[Tensor, Tensor]]:
    clients = [fold.source.train]
    for site in fold.trials if own else fold.others(trial):
        rows = site.labelled(labels, draw)
        clients.append((site.images.features[rows], torch.from_numpy(site.labels[rows])))
    return clients


def _averaged(
    fold: Fold, clients: list[tuple[Tensor, Tensor]], rate: float, head: bool, by_size: bool
) -> tuple[Student, dict[str, float]]:
    """A client draws its classes alike, and does not train against those that it lacks."""
    student = Student(fold.source.model)
    trained = student.train_only(student.weights, student.bias, *[student.head] * head)
    optimiser, began = torch.optim.SGD(trained, rate), time.process_time()
    shares = torch.tensor([len(labels) if by_size else 1.0 for _, labels in clients])
    shared = parameters_to_vector(trained).detach()
    for _ in range(ROUNDS):
        mean = torch.zeros_like(shared)
        for (features, labels), share in zip(clients, shares / shares.sum(), strict=True):
            vector_to_parameters(shared.clone(), trained)
            known = only(labels, len(fold.classes))
            drawn = torch.multinomial(balance(labels), _LOCAL_STEPS * BATCH_SIZE, replacement=True)
            for rows in drawn.split(BATCH_SIZE):
                logits = student.evidence(features[rows]) + known
                descend(optimiser, functional.cross_entropy(logits, labels[rows]))
            mean += share * parameters_to_vector(trained).detach()
        shared = mean
    vector_to_parameters(shared, trained)
    megabytes = 2 * ROUNDS * shared.nbytes / 1e6
    return student, {"seconds": time.process_time() - began, "megabytes": megabytes}


def _regressed(fold: Fold, clients: list[tuple[Tensor, Tensor]], penalty: float) -> Student:
    student = Student(fold.source.model).requires_grad_(False)
    features, labels = (torch.cat(parts) for parts in zip(*clients, strict=True))
    known = torch.cat([only(y, len(fold.classes)).expand(len(y), -1) for _, y in clients])
    importance = torch.cat([balance(y) for _, y in clients])
    start = student.evidence(features) + known
    weights, bias = regression(features, labels, importance, start, penalty)
    student.weights.add_(weights)
    student.bias.add_(bias)
    return student


@torch.no_grad()
def _answer(
    fold: Fold, trial: Trial, draw: int, student: Student, labels: int, **more: Any
) -> Answer:
    """A site with labels of its own also knows which classes it sees."""
    rows = trial.labelled(labels, draw)
    known = only(torch.from_numpy(trial.labels[rows]), len(fold.classes)) if labels else 0
    own, asked = (student.evidence(i.features) + known for i in (trial.images, trial.asked))
    return answer_from(fold.source.model, own, asked, taught=rows, **more)
