"""Thresholds at which a critical class is pointed out, even where another is predicted."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from locum.common.migrations import format_1
from locum.common.record import Record
from locum.common.scoring.intervals import Estimate, share

if TYPE_CHECKING:
    from locum.common.model.manifest import Manifest

DEFAULT_SENSITIVITY = 0.9
CONFIDENCE = 0.95
MIN_CASES = 10  # The lowest of fewer cases says too little to replace a threshold.
# However well the known cases were told apart, evidence this strong is never passed over.
MAX_THRESHOLD = 0.25
_ROUNDING = 1e-4  # The case that set a threshold must reach it on every machine.

Place = Literal["source", "site"]


class Alert(Record):
    """Raised when the class's share of the evidence, with no prior, reaches the threshold."""

    threshold: float = Field(ge=0, le=1)
    sensitivity: float = Field(ge=0, le=1)  # that was asked for
    set_on: Place
    cases: int  # patients of the class, who set it
    among: tuple[str, ...] = ()  # the classes of that time: a later one takes no evidence away
    guaranteed: float | None = None  # the sensitivity that those cases support, at CONFIDENCE
    false_alerts: Estimate | None = None  # on the images of patients without the class
    false_alerts_on: Place | None = None
    prior: tuple[PositiveFloat, ...] = ()  # only where the threshold is on probabilities under it

    @property
    def is_assured(self) -> bool:
        """Whether it was set at the site, on enough patients for its sensitivity."""
        return self.set_on == "site" and (self.guaranteed or 0) >= self.sensitivity

    def __str__(self) -> str:
        wanted, needed = f"{self.sensitivity:.0%}", patients_needed(self.sensitivity)
        takes = f"A guarantee of {wanted} takes {needed}." if needed else ""
        catches = (
            f"with {CONFIDENCE:.0%} confidence it catches at least "
            f"{math.floor(100 * (self.guaranteed or 0) + 1e-9)}% of such cases."
        )
        if self.set_on == "source":
            setting = "Not set at this site, so the share of cases that it catches here is unknown."
        elif self.guaranteed is None:
            setting = f"Set at the site on {self.cases} images, with no guarantee."
        elif self.is_assured:
            setting = f"Set at the site on {self.cases} patients: {catches}"
        else:
            setting = f"Set at the site on too few patients, {self.cases}: {catches} {takes}"
        if self.false_alerts is None:
            return f"{setting.strip()} Its false alerts were not counted."
        return (
            f"{setting.strip()} At the {self.false_alerts_on} it fired on {self.false_alerts} of "
            "the other patients' images."
        )


def raised(
    manifest: "Manifest", name: str, probabilities: NDArray[np.floating]
) -> NDArray[np.bool_]:
    """For each row of probabilities, whether it raises the alert of the class `name`."""
    return _reaches(manifest, name, manifest.alerts[name], probabilities)


def fit_alerts(
    manifest: "Manifest",
    sensitivities: Mapping[str, float],
    labels: Sequence[str],
    probabilities: NDArray[np.floating],
    set_on: Place,
    patients: Sequence[str] | None = None,
) -> dict[str, Alert]:
    """The highest thresholds that catch those shares of new cases, with CONFIDENCE.

    Each patient of the class gives one case, their first image of it. The other patients, who
    have no say in the threshold, give the rate of false alerts. With fewer than MIN_CASES, a class
    keeps the threshold that it has.
    """
    alerts = dict(manifest.alerts)
    who = np.array(patients) if patients is not None else np.arange(len(labels)).astype(str)
    for name, sensitivity in sensitivities.items():
        rows = np.flatnonzero(np.array(labels) == name)
        ill, first = np.unique(who[rows], return_index=True)
        cases = np.sort(_evidence(manifest, name, manifest.classes, probabilities[rows[first]]))
        alert = Alert(
            threshold=MAX_THRESHOLD,
            sensitivity=sensitivity,
            set_on=set_on,
            cases=len(cases),
            among=manifest.classes,
        )
        if len(cases) >= MIN_CASES:
            misses, guaranteed = tolerance_limit(len(cases), sensitivity)
            threshold = min(MAX_THRESHOLD, float(cases[misses]))
            alert = alert.model_copy(update={"threshold": threshold, "guaranteed": guaranteed})
        else:
            alert = alerts.get(name, alert)
        if (others := ~np.isin(who, ill)).any():
            rate = share(_reaches(manifest, name, alert, probabilities[others]), who[others])
            alert = alert.model_copy(update={"false_alerts": rate, "false_alerts_on": set_on})
        alerts[name] = alert
    return alerts


def tolerance_limit(cases: int, sensitivity: float) -> tuple[int, float]:
    """How many of the cases a threshold may miss, and the sensitivity that it then guarantees.

    A threshold at the (k + 1)-th lowest case is too high with the chance that at most k of them
    fell in the lowest (1 - sensitivity) of all cases, which is binomial whatever the model. Where
    even k = 0 is too risky, the lowest case guarantees less than was asked.
    """
    if cases < (patients_needed(sensitivity) or math.inf):
        return 0, (1 - CONFIDENCE) ** (1 / cases)
    if sensitivity == 0:
        return cases - 1, 0
    k = np.arange(cases)
    ways = np.cumsum(np.log([1, *((cases - k[:-1]) / k[1:])]))
    risks = np.cumsum(np.exp(ways + k * np.log1p(-sensitivity) + (cases - k) * np.log(sensitivity)))
    return max(0, int((risks <= 1 - CONFIDENCE).sum()) - 1), sensitivity


def patients_needed(sensitivity: float) -> int | None:
    """No number of patients guarantees that every case is caught."""
    if sensitivity == 1:
        return None
    return math.ceil(math.log(1 - CONFIDENCE, sensitivity)) if sensitivity else 1


def _reaches(
    manifest: "Manifest", name: str, alert: Alert, probabilities: NDArray[np.floating]
) -> NDArray[np.bool_]:
    strength = (
        format_1.alert_strength(manifest, name, alert, probabilities)
        if alert.prior
        else _evidence(manifest, name, alert.among, probabilities)
    )
    return strength >= alert.threshold * (1 - _ROUNDING)


def _evidence(
    manifest: "Manifest", name: str, among: Sequence[str], probabilities: NDArray[np.floating]
) -> NDArray[np.floating]:
    """The softmax of the logits without the prior: the probability if all were equally common."""
    evidence = probabilities / np.array(manifest.calibration.prior)
    total = evidence[..., np.isin(manifest.classes, among)].sum(axis=-1)
    return evidence[..., manifest.classes.index(name)] / np.maximum(total, 1e-300)
