"""From answers to figures. This is the only reader of the scored images' labels."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from locum.common.model.manifest import MAX_CLASSES
from locum.common.scoring.intervals import (
    Estimate,
    mean_over_sites,
    paired_difference,
    ranking,
    share,
)
from locum.simulations.bench.interface import Method, Rows, Setting
from locum.simulations.bench.protocols import Benchmark, Truth
from locum.simulations.bench.runs import Run

Floats = NDArray[np.float64]
Classes = Collection[int] | None  # those that a figure covers, or None for all

# The benchmark's protocol, and no other part of Locum, leaves out the classes with fewer images.
MIN_IMAGES_PER_CLASS = 10


@dataclass(frozen=True)
class Column:
    """One method at one site, with the setting that the other sites chose."""

    site: str
    setting: Setting
    rule: int
    runs: Sequence[Run]
    truth: Truth

    def hits(self, of: str = "predictions") -> Floats:
        """For each of the site's images, the share of the runs that got it right. NaN for none."""
        right, asked = np.zeros((2, len(self.truth.labels)))
        for trial, arrays in self.runs:
            rows, named = trial.asked.rows, np.atleast_2d(arrays[of])[self.rule]
            asked[rows] += arrays["is_scored"]
            right[rows] += arrays["is_scored"] & (named == self.truth.labels[rows])
        return np.divide(right, asked, np.full_like(right, np.nan), where=asked > 0)

    @cached_property
    def reported(self) -> tuple[Floats, Rows]:
        """The probabilities of all runs on the images that are reported, and their rows."""
        probabilities, rows = [], []
        for trial, arrays in self.runs:
            kept = arrays["is_scored"] & self.truth.is_reported[trial.asked.rows]
            probabilities.append(arrays["probabilities"][kept])
            rows.append(trial.asked.rows[kept])
        return np.concatenate(probabilities), np.concatenate(rows)

    def auroc(self) -> float:
        scores, rows = self.reported
        labels, patients = self.truth.labels[rows], self.truth.groups[rows]
        classes = counted(labels)
        return ranking(scores[:, classes], labels[:, None] == classes, patients).value

    def log_loss(self) -> float:
        probabilities, rows = self.reported
        return float(log_losses(probabilities, self.truth.labels[rows]).mean())

    def facts(self) -> dict[str, float]:
        names = [name for name in self.runs[0].arrays if name.startswith("fact ")]
        means = {name: np.mean([run.arrays[name] for run in self.runs]) for name in names}
        return {name.removeprefix("fact "): float(mean) for name, mean in means.items()}


class Scorer:
    def __init__(self, benchmark: Benchmark) -> None:
        self._truths, self._is_plain = benchmark.truths, benchmark.protocol == "pairs"

    def choose(self, method: Method, runs: Mapping[str, list[list[Run]]]) -> dict[str, Column]:
        """A site gets the setting that does best at the others. Its own labels have no say."""
        options = {
            title: [
                Column(some[0].trial.site, setting, rule, some, self._truths[some[0].trial.site])
                for setting, some in zip(method.settings, by_setting, strict=True)
                for rule in range(len(some[0].arrays["predictions"]))
            ]
            for title, by_setting in runs.items()
        }
        merits = [(own[0].site, np.array(list(map(self._merit, own)))) for own in options.values()]
        return {
            title: own[np.argmax(sum(merit for site, merit in merits if site != own[0].site))]
            for title, own in options.items()
        }

    def accuracy(self, columns: Iterable[Column], classes: Classes = None) -> Estimate:
        """The mean over the columns, in per cent."""
        return self._mean(share, [(own.site, [own.hits()]) for own in columns], classes)

    def difference(
        self, columns: Iterable[tuple[str, Floats, Floats]], classes: Classes = None
    ) -> Estimate:
        """The same in points, for each column's site, hits, and the hits to compare with."""
        return self._mean(paired_difference, [(site, hits) for site, *hits in columns], classes)

    def _merit(self, column: Column) -> float:
        truth = column.truth
        return share(*self._scored(truth, truth.chooses, [column.hits()], None)).value

    def _mean(
        self,
        figure: Callable[..., Estimate],
        columns: Iterable[tuple[str, Sequence[Floats]]],
        classes: Classes,
    ) -> Estimate:
        """Under `pairs` a site's columns share its patients, and so they make one figure."""
        by_site = defaultdict(list)
        for number, (site, hits) in enumerate(columns):
            truth = self._truths[site]
            *scored, kinds = self._scored(truth, truth.is_reported, hits, classes)
            by_site[site].append([*scored, kinds + number * MAX_CLASSES])
        sites = (map(np.concatenate, zip(*own, strict=True)) for own in by_site.values())
        return mean_over_sites([figure(*arguments) for arguments in sites])

    def _scored(
        self, truth: Truth, part: NDArray[np.bool_], hits: Sequence[Floats], classes: Classes
    ) -> list[NDArray[Any]]:
        """The hits, the patients and the classes of the images that count."""
        is_kept = part & ~np.isnan(hits).any(axis=0)
        if classes is not None or not self._is_plain:
            kinds = [c for c in counted(truth.labels[part]) if classes is None or c in classes]
            is_kept &= np.isin(truth.labels, kinds)
        labels = np.zeros_like(truth.labels) if self._is_plain else truth.labels
        return [values[is_kept] for values in (*hits, truth.groups, labels)]


def log_losses(probabilities: Floats, labels: Rows) -> Floats:
    """Of each image. A class that was ruled out counts as one in a million."""
    return -np.log(probabilities[np.arange(len(labels)), labels].clip(1e-6))


def counted(labels: Rows) -> list[int]:
    """The classes with enough images, or all where fewer than two have."""
    counts = Counter(labels.tolist())
    common = [label for label, count in counts.items() if count >= MIN_IMAGES_PER_CLASS]
    return sorted(common if len(common) > 1 else counts)
