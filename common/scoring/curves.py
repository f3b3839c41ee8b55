"""One finding, or one class against the rest: its operating points, its curves and its calibration.

Every function takes a score or a decision for each image, whether the image is a case, and whose it
is. Figures are in per cent, and curves run from 0 to 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from locum.common.data.marks import PRESENT, UNKNOWN, marks_for
from locum.common.record import Record
from locum.common.scoring.intervals import Estimate, Names, Z, ranking, share
from locum.common.scoring.recalibration import Floats, fit_scaling

Mask = NDArray[np.bool_]

GRID = np.linspace(0, 1, 51)  # where a curve's band is given
RESAMPLES, SEED = 400, 0
_MANY_IMAGES = 200  # from which a calibration plot has ten bins, and not five


class Question(NamedTuple):
    """The images of which it is known whether they have one class or finding."""

    rows: NDArray[np.intp]
    is_case: Mask
    patients: NDArray[np.intp]

    @classmethod
    def of(cls, name: str, labels: Sequence[str], patients: Names) -> Self:
        rows = np.flatnonzero((marks := marks_for(labels, name)) != UNKNOWN)
        return cls(rows, marks[rows] == PRESENT, np.unique(patients, return_inverse=True)[1][rows])

    @property
    def has_both(self) -> bool:
        return bool(self.is_case.any() and not self.is_case.all())

    def point(self, is_called: Mask) -> "OperatingPoint":
        """`is_called` covers all the images, as `scores` does in `curves`."""
        return OperatingPoint.of(is_called[self.rows], self.is_case, self.patients)

    def curves(self, scores: Floats) -> "Curves":
        return Curves.of(scores[self.rows], self.is_case, self.patients)

    def calibration(self, probabilities: Floats) -> "ClassCalibration":
        return ClassCalibration.of(probabilities[self.rows], self.is_case, self.patients)


class OperatingPoint(Record):
    """What one yes-or-no decision finds. A figure is None where no image could give it."""

    true_positives: int
    false_negatives: int
    false_positives: int
    true_negatives: int
    sensitivity: Estimate | None
    specificity: Estimate | None
    ppv: Estimate | None
    npv: Estimate | None

    @classmethod
    def of(cls, is_called: Mask, is_case: Mask, patients: Names) -> Self:
        people, is_right = np.asarray(patients), is_called == is_case

        def right_among(rows: Mask) -> Estimate | None:
            return share(is_right[rows], people[rows]) if rows.any() else None

        return cls(
            true_positives=(is_called & is_case).sum(),
            false_negatives=(~is_called & is_case).sum(),
            false_positives=(is_called & ~is_case).sum(),
            true_negatives=(~is_called & ~is_case).sum(),
            sensitivity=right_among(is_case),
            specificity=right_among(~is_case),
            ppv=right_among(is_called),
            npv=right_among(~is_called),
        )


class Line(NamedTuple):
    """A point for each threshold, from the highest down."""

    x: Floats
    y: Floats


class Band(NamedTuple):
    """The 95% interval of a curve's height, at each place of GRID."""

    low: Floats
    high: Floats


@dataclass(frozen=True)
class Curves:
    roc: Line  # sensitivity over the share of false positives
    roc_band: Band
    auroc: Estimate
    precision_recall: Line  # PPV over sensitivity
    precision_band: Band
    average_precision: Estimate

    @classmethod
    def of(cls, scores: Floats, is_case: Mask, patients: Names) -> Self:
        """It needs a case, and an image that is none.

        The intervals come from Rubin's bootstrap, which gives each patient a random weight. Half
        an imagined case and half of another patient keep them honest where the real ones are all
        in order: at the wrong ends of the ranking for the lower bound, and at the right ends for
        the upper.
        """
        order = np.argsort(-scores, kind="stable")
        patient = np.unique(patients, return_inverse=True)[1][order]
        ranked, ends = is_case[order], _last_of_ties(scores[order])
        roc, precision_recall = _plain_lines(scores, is_case)

        random, worst, best = np.random.default_rng(SEED), [], []
        sizes = [rows.sum() / len(np.unique(patient[rows])) for rows in (ranked, ~ranked)]
        for _ in range(RESAMPLES):
            weights = random.exponential(size=patient.max() + 1)[patient]
            found, wrong = (np.cumsum(weights * rows)[ends] for rows in (ranked, ~ranked))
            case, other = sizes * random.gamma(0.5, size=2)
            worst.append(_heights(*_lines(_and_last(found, case), _and_first(wrong, other))))
            best.append(_heights(*_lines(_and_first(found, case), _and_last(wrong, other))))
        low, high = np.quantile(worst, 0.025, axis=0), np.quantile(best, 0.975, axis=0)
        own = _heights(roc, precision_recall)
        low, high = np.minimum(low, own), np.maximum(high, own)
        sensitivity, precision = slice(len(GRID)), slice(len(GRID), -1)
        return cls(
            roc,
            Band(low[sensitivity], high[sensitivity]),
            ranking(scores[:, None], is_case[:, None], patients),
            precision_recall,
            Band(low[precision], high[precision]),
            Estimate(value=100 * own[-1], low=100 * low[-1], high=100 * high[-1]),
        )


def roc_line(scores: Floats, is_case: Mask) -> Line:
    return _plain_lines(scores, is_case)[0]


class CalibrationBin(NamedTuple):
    images: int
    expected: float  # the mean probability
    observed: Estimate  # the share of cases


@dataclass(frozen=True)
class ClassCalibration:
    """Whether, of the images that get a probability of 30%, three in ten are cases."""

    bins: tuple[CalibrationBin, ...]  # of equal width, without the empty ones
    overall: CalibrationBin
    slope: Estimate | None  # A plain number, and 1 at best. Below that, the model is too sure.
    brier: float  # the mean squared error, from 0 to 1

    @classmethod
    def of(cls, probabilities: Floats, is_case: Mask, patients: Names) -> Self:
        people, count = np.asarray(patients), 10 if len(is_case) >= _MANY_IMAGES else 5
        places = np.minimum(probabilities * count, count - 1).astype(int)

        def bin_of(rows: Mask) -> CalibrationBin:
            expected = 100 * float(probabilities[rows].mean())
            return CalibrationBin(int(rows.sum()), expected, share(is_case[rows], people[rows]))

        return cls(
            tuple(bin_of(places == place) for place in np.unique(places)),
            bin_of(places >= 0),
            _slope(probabilities, is_case, people),
            float(np.square(probabilities - is_case).mean()),
        )


def _slope(probabilities: Floats, is_case: Mask, patients: Names) -> Estimate | None:
    """Of a logistic regression on the log odds, with a sandwich variance summed by patient.

    There is none unless the scores of the cases and of the others overlap.
    """
    kept = np.clip(probabilities.astype(float), 1e-6, 1 - 1e-6)
    cases, others = kept[is_case], kept[~is_case]
    if not (
        len(cases) and len(others) and cases.min() < others.max() and others.min() < cases.max()
    ):
        return None
    fit = fit_scaling(np.log([1 - kept, kept]).T, is_case.astype(np.intp), np.full(3, 1e-6))
    by_patient = np.bincount(np.unique(patients, return_inverse=True)[1], fit.slope_influence)
    half_width = Z * float(np.linalg.norm(by_patient))
    return Estimate(value=fit.slope, low=fit.slope - half_width, high=fit.slope + half_width)


def _last_of_ties(ranked_scores: Floats) -> NDArray[np.intp]:
    return np.flatnonzero(np.r_[np.diff(ranked_scores) != 0, True])


def _and_first(sums: Floats, weight: float) -> Floats:
    """Running sums with a new threshold at each end, of which the highest gets the weight."""
    return weight + np.concatenate([[0], sums, sums[-1:]])


def _and_last(sums: Floats, weight: float) -> Floats:
    return np.concatenate([[0], sums, sums[-1:] + weight])


def _plain_lines(scores: Floats, is_case: Mask) -> tuple[Line, Line]:
    order = np.argsort(-scores, kind="stable")
    found, ends = is_case[order].astype(float), _last_of_ties(scores[order])
    return _lines(np.cumsum(found)[ends], np.cumsum(1 - found)[ends])


def _lines(found: Floats, wrong: Floats) -> tuple[Line, Line]:
    """The two curves, from the true and the false positives at each threshold."""
    sensitivity = found / found[-1]
    roc = Line(np.append(0, wrong / wrong[-1]), np.append(0, sensitivity))
    return roc, Line(sensitivity, found / (found + wrong))


def _heights(roc: Line, precision_recall: Line) -> Floats:
    """Both curves' heights on GRID, and last the average precision."""
    recall, precision = precision_recall
    reached = np.searchsorted(recall, np.clip(GRID, 1e-9, 1 - 1e-9))
    area = np.diff(recall, prepend=0) @ precision
    return np.concatenate([np.interp(GRID, *roc), precision[reached], [area]])
