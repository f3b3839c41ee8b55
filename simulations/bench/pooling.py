"""Locum with other hospitals' labels, which reach it as sums. The site itself is left out."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from locum.client.adapt.knowledge import Knowledge
from locum.client.data.features import LabelledFeatures
from locum.client.federation.labelled_statistics import statistics_of_labels
from locum.common.method.statistics import Statistics
from locum.common.names import MIN_SITES
from locum.common.protocol.noise import Budget
from locum.common.protocol.secure_sum.offers import MAX_SITES
from locum.server.training.fitting import SourceFeatures
from locum.simulations.bench.interface import Answer, Fold, Trial, at_each_site
from locum.simulations.bench.ours import answered, labelled, visited
from locum.simulations.bench.secure_sum import secure_sum
from locum.simulations.bench.sources import Source

_SECURE_SITES = range(MIN_SITES, MAX_SITES + 1)


@at_each_site
def pooled(
    fold: Fold,
    trial: Trial,
    draw: int,
    labels: int,
    own: bool = False,
    sites: int | None = None,
    epsilon: float | None = None,
    secure: bool = True,
) -> Answer:
    """With `labels` a class from the other sites, or from a random few, and perhaps its own."""
    others, seen, source = fold.others(trial), visited(fold, trial), fold.source.model
    order = np.random.default_rng([trial.seed, draw, 2]).permutation(len(others))[:sites]
    began = time.process_time()
    parts = [_statistics(fold, others[place], draw, labels, epsilon) for place in order]
    pool = secure_sum(parts) if secure and len(parts) in _SECURE_SITES else _plain_sum(parts)
    model = seen.model.with_pool(pool, len(parts))
    _ = model.pooled_guides.discriminant  # Refitting the guides belongs to the pool's cost.
    # A site gets each of the pool's numbers in four bytes. What it sends is small beside that.
    length = Statistics.flat_length(len(source.classes), source.extractor.width)
    facts = {"seconds": time.process_time() - began, "megabytes": 4 * length / 1e6}

    before, after = (_features(fold.source).score(some) for some in (seen.model, model))
    facts["cost at the source"] = before.value - after.value
    if before.value - after.high > 100 * fold.source.study.federation.pool_tolerance:
        model = seen.model  # The server would refuse the batch.

    rows = trial.labelled(labels if own else 0, draw)
    knowledge = Knowledge(labelled=labelled(fold, trial, rows) if own else LabelledFeatures())
    answer = answered(fold, trial, replace(seen, model=model), knowledge, rows)
    return replace(answer, facts={**answer.facts, **facts})


@cache
def _features(source: Source) -> SourceFeatures:
    return source.seen_by(source.model)


def _plain_sum(parts: Sequence[Statistics]) -> Statistics | None:
    return sum(parts[1:], parts[0]) if parts else None


@cache
def _statistics(
    fold: Fold, trial: Trial, draw: int, labels: int, epsilon: float | None
) -> Statistics:
    """A site releases once, whoever then uses it."""
    given, budget = (
        labelled(fold, trial, trial.labelled(labels, draw)),
        epsilon and Budget(epsilon=epsilon),
    )
    return statistics_of_labels(fold.source.model, given, budget or None)
