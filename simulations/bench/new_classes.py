"""Classes that the source lacks: what a site gains from five examples, and what it pays."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from statistics import fmean

import numpy as np
import torch
from torch.nn import functional

from locum.client.adapt.knowledge import Knowledge
from locum.client.data.features import LabelledFeatures
from locum.common.method.settings import IncrementSettings
from locum.common.record import Record
from locum.common.scoring.intervals import Estimate
from locum.common.scoring.scores import Reliability
from locum.simulations.bench.floors import balance, regression
from locum.simulations.bench.interface import Answer, Fold, Method, Rows, Trial, at_each_site, grid
from locum.simulations.bench.ours import adapted, answered, labelled, settings_for, visited
from locum.simulations.bench.protocols import Benchmark
from locum.simulations.bench.runs import Run, run_method
from locum.simulations.bench.scoring import Column, Scorer, counted

EXAMPLES, TRAVELLING = 5, 20


class Increment(Record):
    """Means over the sites that have the new classes, or over those that lack them."""

    title: str
    recall: Estimate | None
    cost: Estimate  # in the old classes' accuracy, against the same site without the new classes
    stated: float  # the new classes' mean probability
    share: float  # of the images that truly show them
    calibration_error: float  # of that probability


class Stage(Record):
    withheld: tuple[str, ...]
    rows: dict[str, Increment]


class NewClasses(Record):
    format_version: int = 2
    study: str
    synthetic: bool
    stages: list[Stage]


@at_each_site
def increment(
    fold: Fold,
    trial: Trial,
    draw: int,
    new: int = 0,
    old: int = 0,
    tido: bool = False,
    travelled: bool = False,
) -> Answer:
    """With so many labels of each new and each old class, or with the other sites' examples."""
    source, settings = fold.source.model, settings_for(fold, trial)
    rows = np.concatenate([_examples(fold, trial, new, draw), _old(fold, trial, old, draw)])
    if not travelled and not len(_examples(fold, trial, EXAMPLES, draw)) and (new or old):
        return Answer.of(source, trial.asked.features, fold.classes)  # The site is not reported.
    seen = visited(fold, trial)
    if travelled:
        others = fold.others(trial)
        parts = [labelled(fold, t, _examples(fold, t, TRAVELLING, draw)) for t in others]
        least = fold.source.study.sap.min_guide_images
        if given := [part.statistics(source) for part in parts if len(part) >= least]:
            seen = replace(seen, model=seen.model.with_pool(sum(given[1:], given[0]), len(given)))
    method = IncrementSettings(method="tido" if tido else "guides")
    knowledge = Knowledge(labelled=labelled(fold, trial, rows) if len(rows) else LabelledFeatures())
    settings = settings.model_copy(update={"increment": method})
    model, facts = adapted(fold.source, seen, trial.images.features, knowledge, settings)
    return Answer.of(model, trial.asked.features, fold.classes, taught=rows, facts=facts)


@at_each_site
def regressed(fold: Fold, trial: Trial, draw: int, penalty: float, source: bool) -> Answer:
    """A logistic regression of the examples against the site's images, and perhaps the source's.

    It gives only the new classes' probabilities. The predictions are Locum's without them.
    """
    rows, own = _examples(fold, trial, EXAMPLES, draw), trial.images.features
    before, known = _before(fold, trial), len(fold.source.model.classes)
    others = torch.cat([own, fold.source.train[0]]) if source else own
    given = torch.cat([others, own[rows]]) - own.mean(dim=0)
    labels = torch.cat([torch.zeros(len(others)), torch.tensor(trial.labels[rows]) - known + 1])
    start = torch.zeros(len(given), 1 + len(fold.classes) - known)
    weights, bias = regression(given, labels.long(), balance(labels.long()), start, penalty)
    logits = (trial.asked.features - own.mean(dim=0)) @ weights + bias
    probabilities = functional.pad(logits.softmax(dim=1)[:, 1:], (known, 0))
    return Answer(probabilities, before.predictions, rows)


@cache
def _before(fold: Fold, trial: Trial) -> Answer:
    return answered(fold, trial, visited(fold, trial), Knowledge())


def _at_the_recall_of(ours: Run, rival: Run, labels: Rows, known: int) -> Run:
    """With the threshold at which it finds as many cases. That takes the scored images' labels."""
    arrays, is_new = rival.arrays, labels[rival.trial.asked.rows] >= known
    scores, is_case = arrays["probabilities"].sum(axis=1), is_new & arrays["is_scored"]
    found = (ours.arrays["predictions"][0][is_case] >= known).sum()
    threshold = np.sort(scores[is_case])[-found] if found else np.inf
    new = arrays["probabilities"].argmax(axis=1)
    named = np.where(scores >= threshold, new, arrays["predictions"])
    return Run(rival.trial, arrays | {"predictions": named})


def _examples(fold: Fold, trial: Trial, count: int, draw: int) -> Rows:
    rows = trial.labelled(count, draw)
    return rows[trial.labels[rows] >= len(fold.source.model.classes)]


def _old(fold: Fold, trial: Trial, count: int, draw: int) -> Rows:
    rows = trial.labelled(count, draw)
    return rows[trial.labels[rows] < len(fold.source.model.classes)]


def _row(name: str, title: str, before: str, draws: int = 3, **setting: object) -> Method:
    return Method(name, title, "new", increment, [setting], (before,), draws)


_BEFORE = [_row("before", "", "", draws=1), _row("before-old", "", "", old=EXAMPLES)]
_ROWS = [
    _row("guides", "five examples", "before", new=EXAMPLES),
    _row("tido", "five examples, with TIDo's increment", "before", new=EXAMPLES, tido=True),
    _row(
        "old", "five examples, and five of each old class", "before-old", new=EXAMPLES, old=EXAMPLES
    ),
    _row("travelled", "only other sites' examples", "before", draws=1, travelled=True),
]
_SEARCH = grid(penalty=[0.3, 3, 30], source=[False, True])
_RIVAL = Method(
    "regression", "a regression, at the same recall", "new", regressed, _SEARCH, ("before",), 3
)


def measure(benchmark: Benchmark, withheld: Sequence[str]) -> Stage:
    scorer, fold = Scorer(benchmark), benchmark.folds[0]
    old = range(len(fold.source.model.classes))
    new = range(len(old), len(fold.classes))
    done = {m.name: scorer.choose(m, run_method(benchmark, m)) for m in (*_BEFORE, *_ROWS)}

    rivals = run_method(benchmark, _RIVAL)
    for title, ours in done["guides"].items():
        matched = partial(_at_the_recall_of, labels=ours.truth.labels, known=len(old))
        rivals[title] = [list(map(matched, ours.runs, runs)) for runs in rivals[title]]
    done[_RIVAL.name] = scorer.choose(_RIVAL, rivals)

    def summary(title: str, columns: Mapping[str, Column], before: str, has: bool) -> Increment:
        costs, stated = [], []
        for name, own in columns.items():
            costs.append((own.site, done[before][name].hits(), own.hits()))
            probabilities, rows = own.reported
            stated.append((probabilities[:, new].sum(axis=1), own.truth.labels[rows] >= len(old)))
        return Increment(
            title=title,
            recall=scorer.accuracy(columns.values(), new) if has else None,
            cost=scorer.difference(costs, old),
            stated=100 * fmean(probability.mean() for probability, _ in stated),
            share=100 * fmean(is_new.mean() for _, is_new in stated),
            calibration_error=fmean(Reliability.of(*pair).error for pair in stated),
        )

    truths = {title: column.truth for title, column in done["before"].items()}
    having = [n for n, t in truths.items() if set(new) & set(counted(t.labels[t.is_reported]))]
    lacking = [name for name, truth in truths.items() if truth.labels.max() < len(old)]
    rows = {
        m.name: summary(m.title, {n: done[m.name][n] for n in having}, m.beside[0], has=True)
        for m in (_ROWS[0], _RIVAL, *_ROWS[1:])
        if having
    }
    if lacking:
        title, columns = "the same, at sites without the class", done["travelled"]
        rows["elsewhere"] = summary(title, {n: columns[n] for n in lacking}, "before", has=False)
    return Stage(withheld=tuple(withheld), rows=rows)
