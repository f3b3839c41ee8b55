"""Thresholds at which a critical class is pointed out, even where another is predicted.

People learn to ignore an alert that fires on most images, so such a one is switched off unless the
site has chosen it. Every function takes the network's own probabilities, before any recalibration.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, model_validator

from locum.common.data.marks import ABSENT, PRESENT, marks_for
from locum.common.data.text import match_classes
from locum.common.errors import InputError
from locum.common.migrations import format_1
from locum.common.record import Record
from locum.common.scoring.intervals import Estimate, share

if TYPE_CHECKING:
    from locum.common.model.manifest import Manifest

DEFAULT_SENSITIVITY = 0.9
OFFERED = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)  # to a site that chooses
CONFIDENCE = 0.95
MIN_CASES = 10  # The lowest of fewer cases says too little to replace a threshold.
# However well the known cases were told apart, a probability this high is not passed over, nor one
# above the class's share, unless the site chooses so.
MAX_THRESHOLD = 0.25
_ROUNDING = 1e-4  # The case that set a threshold must reach it on every machine.

Place = Literal["source", "site"]


class Alert(Record):
    """Raised when the class's probability reaches the threshold.

    That probability is taken under the classes and the shares of the model on which the threshold
    was set. So no later model silences an alert by taking its class to be rare, or by adding one.
    """

    threshold: float = Field(ge=0, le=1)
    sensitivity: float = Field(ge=0, le=1)  # that was asked for
    set_on: Place
    cases: int  # patients of the class, who set it
    among: tuple[str, ...] = ()
    shares: tuple[PositiveFloat, ...] = ()  # of those classes. With none, they are equal.
    guaranteed: float | None = None  # the sensitivity that those cases support, at CONFIDENCE
    false_alerts: Estimate | None = None  # on the images of patients without the class
    false_alerts_on: Place | None = None
    prior: tuple[PositiveFloat, ...] = ()  # which only common/migrations reads
    is_chosen: bool = False  # Its sensitivity is the site's own choice.
    is_cross_validated: bool = False  # It was set on refits, so it keeps its guarantee less often.
    off: str | None = None  # why it is never raised

    @property
    def is_assured(self) -> bool:
        """Whether it is on, and was set at the site on enough patients for its sensitivity."""
        return not self.off and self.set_on == "site" and (self.guaranteed or 0) >= self.sensitivity

    @property
    def promise(self) -> int:
        """The guaranteed sensitivity, in whole per cent."""
        return math.floor(100 * (self.guaranteed or 0) + 1e-9)

    def __str__(self) -> str:
        if self.off:
            return f"Switched off, because {self.off}."
        wanted, needed = f"{self.sensitivity:.0%}", patients_needed(self.sensitivity)
        takes = f"A guarantee of {wanted} takes {needed}." if needed else ""
        sure = f"{'less than ' * self.is_cross_validated}{CONFIDENCE:.0%} confidence"
        catches = f"with {sure} it catches at least {self.promise}% of such cases."
        where = f"Set at the site {'by cross-validation ' * self.is_cross_validated}on"
        if self.set_on == "source":
            setting = "Not set at this site, so the share of cases that it catches here is unknown."
        elif self.guaranteed is None:
            setting = f"{where} {self.cases} images, with no guarantee."
        elif self.is_assured:
            setting = f"{where} {self.cases} patients: {catches}"
        else:
            setting = f"{where} too few patients, {self.cases}: {catches} {takes}"
        if self.false_alerts is None:
            return f"{setting.strip()} Its false alerts were not counted."
        return (
            f"{setting.strip()} At the {self.false_alerts_on} it fired on {self.false_alerts} of "
            "the other patients' images."
        )

    @model_validator(mode="after")
    def _one_share_per_class(self) -> Self:
        if self.shares and len(self.shares) != len(self.among):
            raise ValueError("an alert needs one share for each of its classes")
        return self


def raised(
    manifest: "Manifest", name: str, probabilities: NDArray[np.floating]
) -> NDArray[np.bool_]:
    """For each row of probabilities, whether it raises the alert of the class `name`."""
    alert = manifest.alerts[name]
    return _reaches(manifest, name, alert, probabilities) & (not alert.off)


def checked_choices(choices: Mapping[str, float], classes: Sequence[str]) -> dict[str, float]:
    """A site's sensitivities, with the classes spelled as the model spells them."""
    names = match_classes(map(str, choices), classes)
    for name, sensitivity in zip(names, choices.values(), strict=True):
        if name not in classes or names.count(name) > 1:
            raise InputError(
                f"An alert names an unknown or repeated class, '{name}'. The classes are "
                f"{', '.join(classes)}."
            )
        if not (isinstance(sensitivity, int | float) and 0 <= sensitivity <= 1):
            raise InputError(
                f"Give the sensitivity of the alert for {name} as a share from 0 to 1, such as 0.9."
            )
    return dict(zip(names, choices.values(), strict=True))


def with_choices(manifest: "Manifest", choices: Mapping[str, float]) -> "Manifest":
    """Note the site's sensitivities, to which `fit_alerts` then holds. 0 switches an alert off."""
    alerts = dict(manifest.alerts)
    waiting = f"it has yet to be set, on {MIN_CASES} or more labelled patients of the class"
    for name, sensitivity in choices.items():
        entries: dict[str, object] = {"sensitivity": sensitivity, "is_chosen": True}
        if name not in alerts or not alerts[name].sensitivity:
            alerts[name] = _unset(manifest, sensitivity, "site", 0, waiting)
        if not sensitivity:
            entries |= {"off": "the site chose so"}
        alerts[name] = alerts[name].model_copy(update=entries)
    return manifest.described(alerts=alerts)


def fit_alerts(
    manifest: "Manifest",
    sensitivities: Mapping[str, float],
    labels: Sequence[str],
    probabilities: NDArray[np.floating],
    set_on: Place,
    patients: Sequence[str] | None = None,
) -> dict[str, Alert]:
    """The highest thresholds that catch those shares of the cases: at a site, of new ones too.

    Each patient of the class gives one case, their first image of it. The other patients, who
    have no say in the threshold, give the rate of false alerts. A class keeps the threshold that
    it has with fewer than MIN_CASES, and where only the new one would have to be switched off.
    """
    alerts = dict(manifest.alerts)
    who = np.array(patients) if patients is not None else np.arange(len(labels)).astype(str)
    for name, sensitivity in sensitivities.items():
        earlier = alerts.get(name)
        is_chosen = bool(earlier and earlier.is_chosen)
        if is_chosen and not sensitivity:
            continue
        marks = marks_for(labels, name)
        rows = np.flatnonzero(marks == PRESENT)
        ill, first = np.unique(who[rows], return_index=True)
        options = [earlier] if earlier else []
        if len(ill) >= MIN_CASES:
            cases = probabilities[rows[first], manifest.classes.index(name)]
            options.insert(0, _set(manifest, name, sensitivity, cases, set_on, is_chosen))
        others = ~np.isin(who, ill) & (marks == ABSENT)
        options = [
            _counted(manifest, name, alert, probabilities[others], who[others], set_on)
            for alert in options or [_unset(manifest, sensitivity, set_on, len(ill))]
        ]
        alerts[name] = next((alert for alert in options if not alert.off), options[0])
    return alerts


def alert_options(
    manifest: "Manifest",
    name: str,
    labels: Sequence[str],
    probabilities: NDArray[np.floating],
    patients: Sequence[str],
) -> list[Alert]:
    """What a site could choose on these patients: one alert for each threshold, with its price.

    The last catches every one of them. With fewer than MIN_CASES there is none.
    """
    found: dict[float, Alert] = {}
    for sensitivity in OFFERED:
        wanted = {name: sensitivity}
        chosen = with_choices(manifest.described(alerts={}), wanted)
        alert = fit_alerts(chosen, wanted, labels, probabilities, "site", patients)[name]
        if alert.is_assured or not (alert.off or alert.threshold in found):
            found[alert.threshold] = alert
        if not alert.is_assured:
            break
    return list(found.values())


def screened(manifest: "Manifest", probabilities: NDArray[np.floating]) -> dict[str, Alert]:
    """Its alerts, of which the source's are off where they fire on most of a site's images."""
    alerts = dict(manifest.alerts)
    for name, alert in manifest.alerts.items():
        if (
            alert.set_on == "source"
            and (rate := raised(manifest, name, probabilities).mean()) > 0.5
        ):
            alerts[name] = _too_frequent(alert, f"{rate:.0%} of {len(probabilities)} images here")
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


def _set(
    manifest: "Manifest",
    name: str,
    sensitivity: float,
    cases: NDArray[np.floating],
    set_on: Place,
    is_chosen: bool,
) -> Alert:
    """A guarantee costs many false alerts, and would hold at no other hospital than the source."""
    misses, guaranteed = math.floor(len(cases) * (1 - sensitivity) + 1e-9), None
    if set_on == "site":
        misses, guaranteed = tolerance_limit(len(cases), sensitivity)
    prior = manifest.calibration.prior
    highest = 1 if is_chosen else min(MAX_THRESHOLD, prior[manifest.classes.index(name)])
    return Alert(
        threshold=min(highest, float(np.sort(cases)[min(misses, len(cases) - 1)])),
        sensitivity=sensitivity,
        set_on=set_on,
        cases=len(cases),
        among=manifest.classes,
        shares=prior,
        guaranteed=guaranteed,
        is_chosen=is_chosen,
    )


def _unset(
    manifest: "Manifest", sensitivity: float, set_on: Place, cases: int, off: str | None = None
) -> Alert:
    return Alert(
        threshold=MAX_THRESHOLD,
        sensitivity=sensitivity,
        set_on=set_on,
        cases=cases,
        among=manifest.classes,
        off=off,
    )


def _counted(
    manifest: "Manifest",
    name: str,
    alert: Alert,
    others: NDArray[np.floating],
    patients: NDArray[np.str_],
    place: Place,
) -> Alert:
    """With its rate of false alerts, on the probabilities of patients without the class."""
    if not len(patients):
        return alert
    rate = share(_reaches(manifest, name, alert, others), patients)
    alert = alert.model_copy(update={"false_alerts": rate, "false_alerts_on": place})
    is_settled = alert.off or (alert.is_chosen and alert.set_on == "site")
    if is_settled or rate.value <= 50 or len(np.unique(patients)) < MIN_CASES:
        return alert
    return _too_frequent(alert, f"{rate} of the other patients' images at the {place}")


def _too_frequent(alert: Alert, rate: str) -> Alert:
    off = f"it would fire on {rate}. The site can choose a sensitivity, and see its price"
    return alert.model_copy(update={"off": off})


def _reaches(
    manifest: "Manifest", name: str, alert: Alert, probabilities: NDArray[np.floating]
) -> NDArray[np.bool_]:
    if alert.prior:
        strength = format_1.alert_strength(manifest, name, alert, probabilities)
    elif manifest.findings:
        place = manifest.classes.index(name)
        then = alert.shares[alert.among.index(name)] if alert.shares else 0.5
        now, given = manifest.calibration.prior[place], probabilities[..., place]
        strength = given * then / now
        strength = strength / (strength + (1 - given) * (1 - then) / (1 - now))
    else:
        shares = dict(zip(alert.among, alert.shares or [1] * len(alert.among), strict=True))
        weights = np.divide(
            [shares.get(c, 0) for c in manifest.classes], manifest.calibration.prior
        )
        weighted = probabilities * weights
        strength = weighted[..., manifest.classes.index(name)]
        strength = strength / np.maximum(weighted.sum(axis=-1), 1e-300)
    return strength >= alert.threshold * (1 - _ROUNDING)
