"""What a model of Locum 0.1.0 needs beside today's manifest, and its alerts. It needs no torch.

These figures cannot be turned into today's without changing an answer, so they stay with the model.
"""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat

from locum.common.record import Record

if TYPE_CHECKING:
    from locum.common.model.manifest import Manifest
    from locum.common.scoring.alerts import Alert


class SharedCalibration(Record):
    temperature: PositiveFloat
    prior: tuple[PositiveFloat, ...]
    decision_prior: tuple[PositiveFloat, ...]


class Format1(Record):
    context_temperature: PositiveFloat | None = None
    site_radius: PositiveFloat | None = None
    site_lean: tuple[float, ...] | None = None
    shared_calibration: SharedCalibration | None = None


def check_figures(manifest: "Manifest") -> None:
    """Raise a ValueError unless the old figures cover the manifest's classes."""
    older = manifest.format_1 or Format1()
    rows = [older.site_lean] if older.site_lean else []
    if shared := older.shared_calibration:
        rows += [shared.prior, shared.decision_prior]
    if any(len(row) != len(manifest.classes) for row in rows):
        raise ValueError("the calibration needs one figure for each class")
    if any(0 < len(a.prior) < len(manifest.source_classes) for a in manifest.alerts.values()):
        raise ValueError("an alert needs one figure for each class")


def alert_strength(
    manifest: "Manifest", name: str, alert: "Alert", probabilities: NDArray[np.floating]
) -> NDArray[np.floating]:
    """The larger of the class's probabilities with and without what the site makes rare.

    0.1.0 set its thresholds on this, and a model that is adapted from one of its keeps them.
    """
    calibration, index = manifest.calibration, manifest.classes.index(name)
    is_inherited = alert.set_on == "source"
    rivals = len(manifest.source_classes if is_inherited else manifest.classes)
    weights = np.divide(alert.prior[:rivals], calibration.prior[:rivals])
    if is_inherited and manifest.format_1 and manifest.format_1.site_lean:
        weights /= np.exp(manifest.format_1.site_lean[:rivals])
    shares = probabilities[..., :rivals] * weights
    total = np.maximum(shares.sum(axis=-1), 1e-300)
    return np.maximum(probabilities[..., index], shares[..., index] / total)
