"""Figures with 95% intervals, where the patient is the unit that chance acts on."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from locum.common.record import Record

Z = NormalDist().inv_cdf(0.975)

# Of the change in the share of the other side that an unseen patient outranks.
_UNSEEN_VARIANCE = 1 / 12

Names = Sequence[str] | NDArray[np.str_] | NDArray[np.intp]


class Estimate(Record):
    """A figure in per cent, or a difference in points, with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1f}% (95% interval {self.low:.1f} to {self.high:.1f})"

    @property
    def points(self) -> str:
        """As a difference."""
        return f"{self.value:+.1f} points (95% interval {self.low:+.1f} to {self.high:+.1f})"


def share(hits: ArrayLike, patients: Names, classes: Names | None = None) -> Estimate:
    """The share of images that are hits. With `classes`, the mean of each class's share.

    A hit may be a fraction, such as the share of several runs that got the image right.
    """
    return _mean(np.asarray(hits, float), patients, classes, lowest=0)


def paired_difference(
    hits: ArrayLike, other_hits: ArrayLike, patients: Names, classes: Names | None = None
) -> Estimate:
    """One model's `share` less another's, on the same images."""
    return _mean(np.subtract(hits, other_hits, dtype=float), patients, classes, lowest=-1)


def mean_over_sites(figures: Sequence[Estimate]) -> Estimate:
    """The mean of figures that share no patient. It does not speak for other sites."""
    value = fmean(figure.value for figure in figures)
    below = math.hypot(*(figure.value - figure.low for figure in figures)) / len(figures)
    above = math.hypot(*(figure.high - figure.value for figure in figures)) / len(figures)
    return Estimate(value=value, low=value - below, high=value + above)


def plain_mean(values: NDArray[np.floating], patients: Names) -> Estimate:
    """The mean of values that are 0 or more, as a plain number."""
    mean, patient = values.mean(), np.unique(patients, return_inverse=True)[1]
    sums = np.bincount(patient, values - mean) / len(values)
    half_width = Z * np.sqrt(np.square(sums).sum() * len(sums) / max(len(sums) - 1, 1))
    return Estimate(value=mean, low=max(0, mean - half_width), high=mean + half_width)


def ranking(scores: NDArray[np.floating], marks: NDArray[Any], patients: Names) -> Estimate:
    """The mean AUROC of the columns of `scores`. `marks` is 1 for a case, 0 for none, or else -1.

    The variance is DeLong's, summed by patient. Wilson's interval then takes the AUROC for a share
    of as many trials as would vary that much. Where nearly every pair is in order that variance is
    too small, so the trials are at most three for each patient on a column's smaller side.
    """
    area, influence, people = _area(scores, marks, patients)
    variance, most = np.square(influence).sum(), 3 * people.min(axis=1).sum()
    trials = min(most, area * (1 - area) / variance) if variance > 1e-12 else most
    centre = (trials * area + Z**2 / 2) / (trials + Z**2)
    half_width = Z * np.sqrt(trials * area * (1 - area) + Z**2 / 4) / (trials + Z**2)
    return Estimate(
        value=100 * area, low=100 * (centre - half_width), high=100 * (centre + half_width)
    )


def ranking_difference(
    scores: NDArray[np.floating], other: NDArray[np.floating], marks: NDArray[Any], patients: Names
) -> Estimate:
    """One model's `ranking` less another's, on the same images.

    One imagined patient on each side of a column, whom the two place differently, keeps the
    interval honest where the real ones are few.
    """
    area, influence, people = _area(scores, marks, patients)
    other_area, other_influence, _ = _area(other, marks, patients)
    imagined = (_UNSEEN_VARIANCE / (people * len(people)) ** 2).sum()
    value = area - other_area
    half_width = Z * np.sqrt(np.square(influence - other_influence).sum() + imagined)
    low, high = np.clip([value - half_width, value + half_width], -1, 1)
    return Estimate(value=100 * value, low=100 * low, high=100 * high)


def _area(
    scores: NDArray[np.floating], marks: NDArray[Any], patients: Names
) -> tuple[float, NDArray[np.floating], NDArray[np.intp]]:
    """The mean AUROC, how far each patient moves it, and the patients on each column's sides."""
    patient = np.unique(patients, return_inverse=True)[1]
    influence, areas, people = np.zeros(len(patient)), [], []
    for column, mark in zip(scores.T, marks.T, strict=True):
        for rows, others, values in (mark == 1, mark == 0, column), (mark == 0, mark == 1, -column):
            places = _placements(values[rows], values[others])
            people.append(count := len(np.unique(patient[rows])))
            influence[rows] += (places - places.mean()) / len(places) * count / max(count - 1, 1)
        areas.append(places.mean())
    by_patient = np.bincount(patient, influence).astype(float) / len(areas)
    return float(np.mean(areas)), by_patient, np.reshape(people, (-1, 2))


def _placements(
    positives: NDArray[np.floating], negatives: NDArray[np.floating]
) -> NDArray[np.floating]:
    """For each positive, the share of the negatives that it outscores. A tie counts half."""
    negatives = np.sort(negatives)
    below = np.searchsorted(negatives, positives, "left")
    not_above = np.searchsorted(negatives, positives, "right")
    return (below + not_above) / (2 * len(negatives))


def _mean(
    values: NDArray[np.floating], patients: Names, classes: Names | None, lowest: int
) -> Estimate:
    """The mean over classes of the mean of `values`, which lie between `lowest` and 1.

    The variance sums each patient's influence, so more images of one patient add little. Two
    imagined patients at each extreme, spread over the classes, keep the interval honest where
    every real one agrees. A bootstrap would have no width there.
    """
    patient = np.unique(patients, return_inverse=True)[1]
    kind = np.unique([""] * len(values) if classes is None else classes, return_inverse=True)[1]
    images = np.bincount(kind)
    kinds = len(images)
    people = np.bincount(np.unique(patient * kinds + kind) % kinds)
    means = np.bincount(kind, values) / images

    imagined = 2 / kinds
    totals = people + 2 * imagined
    centres = (people * means + imagined * (lowest + 1)) / totals
    # A class's mean is itself estimated, which costs it one patient.
    weights = np.sqrt(people / np.maximum(people - 1, 1)) * people / (images * totals)
    influence = np.bincount(patient, weights[kind] * (values - centres[kind]))
    extremes = imagined * ((lowest - centres) ** 2 + (1 - centres) ** 2) / totals**2
    half_width = Z * np.sqrt(np.square(influence).sum() + extremes.sum()) / kinds

    value, centre = means.mean(), centres.mean()
    return Estimate(
        value=100 * value,
        low=100 * np.clip(centre - half_width, lowest, value),
        high=100 * np.clip(centre + half_width, value, 1),
    )
