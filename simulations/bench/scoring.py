"""From answers to figures. This is the only reader of the scored images' labels."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from locum.common.scoring.intervals import Estimate, placements
from locum.simulations.bench.interface import Method, Rows, Setting
from locum.simulations.bench.protocols import Benchmark, Truth
from locum.simulations.bench.runs import Run

Floats = NDArray[np.float64]

MIN_IMAGES_PER_CLASS = 10
_RESAMPLES, _BINS = 1000, 10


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
        """The probabilities of all runs on the images that are reported, and their labels."""
        probabilities, labels = [], []
        for trial, arrays in self.runs:
            kept = arrays["is_scored"] & self.truth.is_reported[trial.asked.rows]
            probabilities.append(arrays["probabilities"][kept])
            labels.append(self.truth.labels[trial.asked.rows[kept]])
        return np.concatenate(probabilities), np.concatenate(labels)

    def auroc(self) -> float:
        scores, labels = self.reported
        classes = counted(labels)
        return 100 * float(np.mean([placements(scores[:, c], labels == c).mean() for c in classes]))

    def facts(self) -> dict[str, float]:
        names = [name for name in self.runs[0].arrays if name.startswith("fact ")]
        means = {name: np.mean([run.arrays[name] for run in self.runs]) for name in names}
        return {name.removeprefix("fact "): float(mean) for name, mean in means.items()}


class Scorer:
    def __init__(self, benchmark: Benchmark) -> None:
        self._truths, self._is_plain = benchmark.truths, benchmark.protocol == "pairs"
        random = np.random.default_rng(0)
        self._weights = {site: resampled(t.groups, random) for site, t in self._truths.items()}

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

    def figure(self, site: str, values: Floats, classes: Collection[int] | None = None) -> Floats:
        """The site's accuracy in per cent, and then the same under each resampling."""
        truth = self._truths[site]
        return self._mean(values, truth, truth.is_reported, self._weights[site], classes)

    def _merit(self, column: Column) -> float:
        truth = column.truth
        return self._mean(column.hits(), truth, truth.chooses, np.ones((1, len(truth.labels))))[0]

    def _mean(
        self,
        values: Floats,
        truth: Truth,
        part: NDArray[np.bool_],
        weights: Floats,
        classes: Collection[int] | None = None,
    ) -> Floats:
        is_counted = part & ~np.isnan(values)
        kinds = [c for c in counted(truth.labels[part]) if classes is None or c in classes]
        members = (truth.labels[:, None] == kinds) & is_counted[:, None]
        if self._is_plain:
            members = (is_counted & (classes is None or np.isin(truth.labels, kinds)))[:, None]
        members = members[:, members.any(axis=0)]
        totals = weights @ (members * np.nan_to_num(values)[:, None])
        return 100 * (totals / (weights @ members)).mean(axis=1)


def counted(labels: Rows) -> list[int]:
    """The classes with enough images, or all where fewer than two have."""
    counts = Counter(labels.tolist())
    common = [label for label, count in counts.items() if count >= MIN_IMAGES_PER_CLASS]
    return sorted(common if len(common) > 1 else counts)


def resampled(groups: NDArray[np.str_], random: np.random.Generator) -> Floats:
    """A row of ones, and then the Bayesian bootstrap's weights, the same for a patient's images."""
    names, places = np.unique(groups, return_inverse=True)
    drawn = random.exponential(size=(_RESAMPLES, len(names)))[:, places]
    return np.vstack([np.ones(len(groups)), drawn])


def estimate(figures: Sequence[Floats]) -> Estimate:
    """The mean over sites of what `Scorer.figure` gives, with its 95% interval."""
    mean = np.mean(figures, axis=0)
    low, high = np.percentile(mean[1:], [2.5, 97.5])
    return Estimate(value=mean[0], low=low, high=high)


def calibration_error(probabilities: Floats, happened: NDArray[np.bool_]) -> float:
    """The mean gap in points between a probability and how often it comes true, over ten bins."""
    bins = np.minimum(probabilities * _BINS, _BINS - 1).astype(int)
    return 100 * float(np.abs(np.bincount(bins, probabilities - happened)).sum() / len(bins))
