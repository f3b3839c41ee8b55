"""Fitting a model's probabilities to a site's held-out labels.

    recalibrated = softmax(log(probabilities) / temperature + bias)

This is temperature scaling with a bias for each class. It comes after the class and the alerts are
decided, and changes neither. A finding is two classes, absent and present, with a temperature of
its own.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat

from locum.common.data.marks import UNKNOWN, finding_key
from locum.common.data.table import ImageTable
from locum.common.record import Record
from locum.common.scoring.folds import folds_of

if TYPE_CHECKING:
    from locum.common.model.manifest import Manifest

Floats = NDArray[np.floating]

_FOLDS = 10
# The standard deviations of the Gaussian prior, which keeps a fit on few patients near no change.
_SLOPE_SPREAD, _BIAS_SPREAD = 0.5, 1.0
_LEAST_SLOPE = 0.02  # A negative one would turn the model's ranking upside down.
_FEWEST_MARKS = 20  # of a finding, as many images as a model of classes needs


class Recalibration(Record):
    temperature: PositiveFloat | tuple[PositiveFloat, ...]  # With findings, each has its own.
    bias: tuple[float, ...]  # by class
    patients: int  # whose labels it was fitted to

    @classmethod
    def fit(cls, manifest: "Manifest", table: ImageTable, probabilities: Floats) -> Self:
        """On the images that the model classifies, and whose class it has.

        It takes the classes to be as common as they are there, unless the site stated a case mix.
        A finding with only a few known marks is left as it is.
        """
        prior, is_classified = manifest.calibration.prior, probabilities.sum(axis=1) > 0
        stated = (manifest.learned_from and manifest.learned_from.case_mix) or {}
        patients = np.unique(table.groups, return_inverse=True)[1]
        if not manifest.findings:
            places = {name: place for place, name in enumerate(manifest.classes)}
            truth = np.array([places.get(label, -1) for label in table.labels], np.intp)
            rows = (truth >= 0) & is_classified
            slope, bias = _fit(
                probabilities[rows], truth[rows], patients[rows], prior, bool(stated)
            )
            return cls(temperature=1 / slope, bias=bias.tolist(), patients=len({*patients[rows]}))
        marks, fits = table.marks(manifest.classes).astype(np.intp), []
        known, named = (marks != UNKNOWN) & is_classified[:, None], set(map(finding_key, stated))
        known &= known.sum(axis=0) >= _FEWEST_MARKS
        for place, rows in enumerate(known.T):
            pairs, shares = _pairs(probabilities[rows, place]), (1 - prior[place], prior[place])
            is_stated = finding_key(manifest.classes[place]) in named
            fits.append(_fit(pairs, marks[rows, place], patients[rows], shares, is_stated))
        return cls(
            temperature=tuple(1 / slope for slope, _ in fits),
            bias=tuple(present - absent for _, (absent, present) in fits),
            patients=len({*patients[known.any(axis=1)]}),
        )

    def __call__(self, probabilities: Floats) -> Floats:
        """An image with no class keeps its row of zeros."""
        if isinstance(self.temperature, tuple):
            logits = np.diff(_log(_pairs(probabilities)))[..., 0] / self.temperature + self.bias
            found = np.maximum(np.exp(-np.logaddexp(0, -logits)), 1e-30)
        else:
            found = np.exp(_log_softmax(_log(probabilities) / self.temperature + self.bias))
        return (found * probabilities.any(axis=-1, keepdims=True)).astype(probabilities.dtype)


def _fit(
    probabilities: Floats,
    truth: NDArray[np.intp],
    patients: NDArray[np.intp],
    shares: Sequence[float],
    is_stated: bool,
) -> tuple[float, Floats]:
    """The slope and the biases. `shares` are those that the probabilities assume."""
    prior = np.log(shares)
    expected = np.log(np.bincount(truth, minlength=len(prior)) + 0.5) if is_stated else prior
    spreads = np.array([_SLOPE_SPREAD, *[_BIAS_SPREAD] * len(prior)])
    # The patients say how much evidence there is, however many images each has.
    ridge = max(1, len(truth)) / max(1, len({*patients})) / spreads**2
    evidence = _log(probabilities) - prior
    slope, bias, _ = fit_scaling(evidence, truth, ridge, expected)
    if slope < _LEAST_SLOPE:  # The biases must suit the slope that is used.
        slope = _LEAST_SLOPE
        bias = fit_scaling(0 * evidence, truth, ridge, expected + slope * evidence).bias
    return slope, bias + (1 - slope) * prior


def _pairs(present: Floats) -> Floats:
    """The probabilities of absent and of present, on a new last axis. float32 rounds some to 1."""
    return np.stack([np.maximum(1 - present, 1e-7), present], axis=-1)


def cross_fitted(manifest: "Manifest", table: ImageTable, probabilities: Floats) -> Floats:
    """Each patient's probabilities, recalibrated by a fit on other patients alone."""
    found, folds = probabilities.copy(), folds_of(table.groups, _FOLDS)
    for fold in np.unique(folds):
        rest = np.flatnonzero(folds != fold)
        fit = Recalibration.fit(manifest, table.at(rest), probabilities[rest])
        found[folds == fold] = fit(probabilities[folds == fold])
    return found


class Scaling(NamedTuple):
    slope: float
    bias: Floats  # (classes,)
    slope_influence: Floats  # (images,), how far each image moves the slope


def fit_scaling(
    logits: Floats, truth: NDArray[np.intp], ridge: Floats, offset: Floats | float = 0
) -> Scaling:
    """The most probable softmax(slope * logits + bias + offset), by Newton's method.

    `ridge` pulls the slope towards 1, and then each bias towards 0.
    """
    members, start = np.eye(logits.shape[1])[truth], np.eye(len(ridge))[0]

    def log_probabilities(values: Floats) -> Floats:
        return _log_softmax(values[0] * logits + values[1:] + offset)

    def loss(values: Floats) -> float:
        return ridge @ (values - start) ** 2 / 2 - (members * log_probabilities(values)).sum()

    values = start
    for _ in range(100):
        fitted = np.exp(log_probabilities(values))
        centred = logits - (fitted * logits).sum(axis=1, keepdims=True)
        scores = np.column_stack([(members * centred).sum(axis=1), members - fitted])
        hessian = np.diag(ridge + np.r_[(fitted * centred**2).sum(), fitted.sum(axis=0)])
        hessian[1:, 1:] -= fitted.T @ fitted
        hessian[0, 1:] = hessian[1:, 0] = (fitted * centred).sum(axis=0)
        step = np.linalg.solve(hessian, scores.sum(axis=0) - ridge * (values - start))
        before = loss(values)
        while np.abs(step).max() > 1e-7 and loss(values + step) > before:
            step /= 2
        if np.abs(step).max() <= 1e-7:
            break
        values = values + step
    return Scaling(float(values[0]), values[1:], scores @ np.linalg.solve(hessian, start))


def _log(probabilities: Floats) -> Floats:
    return np.log(np.maximum(probabilities, 1e-30, dtype=float))


def _log_softmax(logits: Floats) -> Floats:
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
