"""The bad cases: each site is drawn anew, at other sizes and with other class shares."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice, product

import numpy as np
from numpy.typing import NDArray

from locum.client.adapt.fitting import site_adapter
from locum.common.record import Record
from locum.common.scoring.intervals import Estimate, share
from locum.common.system.progress import track
from locum.simulations.bench.estimators import EstimatorFactory, answer_of
from locum.simulations.bench.interface import Answer, Fold, Rows, Trial
from locum.simulations.bench.protocols import Benchmark
from locum.simulations.bench.scoring import counted, log_losses

HARM = 3  # points of balanced accuracy
LABELS = (0, 1, 2, 5, 20)  # a class
_RATIOS, _SIZES = (1, 3, 8, 20), (50, 150, 400, 1000)  # of the largest class to the smallest


class Draw(Record):
    site: str
    counts: list[int]  # of the images that it adapts on, by class
    accuracy: list[float]  # balanced: the source model's, and then with each number of labels
    log_loss: list[float]


class SweepRow(Record):
    accuracy: float  # the mean over the draws
    log_loss: float
    below_source: Estimate | None = None  # the draws that are harmed, in per cent
    below_fewer: Estimate | None = None  # than the same draw with the next smaller number of labels


class Sweep(Record):
    format_version: int = 1
    study: str
    synthetic: bool
    source: SweepRow
    rows: dict[int, SweepRow]  # by the labels a class
    draws: list[Draw]


def sweep(benchmark: Benchmark, draws: int, factory: EstimatorFactory | None = None) -> Sweep:
    study = benchmark.folds[0].source.study
    factory = factory or partial(site_adapter, settings=study.sap.estimator)
    planned, found = list(_planned(benchmark, draws)), []
    for number, fold, whole in track(planned, "Sweeping", len(planned), "draw"):
        truth = benchmark.truths[whole.site].labels
        trial = redrawn(whole, truth, number)
        answers = [Answer.of(fold.source.model, trial.asked.features, fold.classes)]
        answers += [answer_of(factory, fold, trial, trial.labelled(n, number)) for n in LABELS]
        counts = np.bincount(trial.labels, minlength=len(fold.classes))
        accuracy, loss = zip(
            *(_figures(a, truth[trial.asked.rows], counts) for a in answers), strict=True
        )
        site = benchmark.title(fold, trial)
        found.append(Draw(site=site, counts=counts, accuracy=accuracy, log_loss=loss))
    source, *rows = (_row(found, place) for place in range(1 + len(LABELS)))
    rows_by_labels = dict(zip(LABELS, rows, strict=True))
    return Sweep(
        study=study.name, synthetic=study.synthetic, source=source, rows=rows_by_labels, draws=found
    )


def redrawn(trial: Trial, truth: Rows, number: int) -> Trial:
    """The site with its classes in a random order of size, and half of the time with fewer.

    It has as many of the wanted images as the real site can give in those shares, and at least
    50 wherever it can. It is asked about other patients, of the classes that it then has.
    """
    random = np.random.default_rng([trial.seed, number])
    if trial.asked is trial.images:
        groups = random.permutation(np.unique(trial.images.groups))
        is_own = np.isin(trial.images.groups, groups[::2])
        own, asked = (trial.images.at(np.flatnonzero(part)) for part in (is_own, ~is_own))
        trial = replace(trial, images=own, labels=trial.labels[is_own], asked=asked)
    scored = truth[trial.asked.rows]
    classes = random.permutation(np.intersect1d(counted(scored), trial.labels))
    if len(classes) > 2 and random.random() < 0.5:
        classes = classes[random.integers(1, len(classes) // 3, endpoint=True) :]
    ratio, size = next(islice(cycle(product(_RATIOS, _SIZES)), number * 5, None))
    shares = np.geomspace(ratio, 1, len(classes))
    members = [random.permutation(np.flatnonzero(trial.labels == label)) for label in classes]
    smallest = min(size / shares.sum(), *(len(m) / s for m, s in zip(members, shares, strict=True)))
    wanted = (shares * max(smallest, min(_SIZES) / shares.sum())).round().clip(1).astype(int)
    rows = np.concatenate([some[:count] for some, count in zip(members, wanted, strict=True)])
    asked = trial.asked.at(np.flatnonzero(np.isin(scored, classes)))
    return replace(trial, images=trial.images.at(rows), labels=trial.labels[rows], asked=asked)


def _planned(benchmark: Benchmark, draws: int) -> Iterator[tuple[int, Fold, Trial]]:
    """Each source model's folds take turns."""
    for source in dict.fromkeys(fold.source for fold in benchmark.folds):
        folds = cycle(fold for fold in benchmark.folds if fold.source is source)
        for number, fold in zip(range(draws), folds, strict=False):
            yield from ((number, fold, trial) for trial in fold.trials)


def _figures(answer: Answer, labels: Rows, counts: NDArray[np.intp]) -> tuple[float, float]:
    """The balanced accuracy, and the log loss in the class shares that were drawn."""
    weights = 1 / np.bincount(labels)[labels]
    accuracy = 100 * np.average(answer.predictions[0].numpy() == labels, weights=weights)
    losses = log_losses(answer.probabilities.numpy(), labels)
    return float(accuracy), float(np.average(losses, weights=weights * counts[labels]))


def _row(draws: Sequence[Draw], place: int) -> SweepRow:
    accuracy = np.array([draw.accuracy for draw in draws])

    def below(other: int) -> Estimate:
        is_harmed = accuracy[:, place] < accuracy[:, other] - HARM
        return share(is_harmed, np.arange(len(draws)).astype(str), np.zeros(len(draws), int))

    return SweepRow(
        accuracy=accuracy[:, place].mean(),
        log_loss=np.mean([draw.log_loss[place] for draw in draws]),
        below_source=below(0) if place else None,
        below_fewer=below(place - 1) if place > 1 else None,
    )
