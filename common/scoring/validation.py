"""The figure that a model carries: what was measured, where and when."""

import datetime
from typing import Self

from locum.common.record import Record
from locum.common.scoring.scores import Figures

NOT_MEASURED = "Its accuracy has not been measured at any site."
MIN_IMAGES = 10  # of each of two classes, for a figure that travels with the model


class Validation(Record):
    """On one site's held-out patients, in per cent."""

    date: datetime.date
    balanced_accuracy: float
    counts: dict[str, int]  # images, by class
    sensitivity: dict[str, float]
    site: str | None = None
    patients: int | None = None
    interval: tuple[float, float] | None = None  # of the balanced accuracy, at 95%
    left_out: tuple[str, ...] = ()  # classes that the balanced accuracy does not cover
    is_cross_validated: bool = False

    @classmethod
    def of(
        cls, figures: Figures, site: str, patients: int | None, is_cross_validated: bool = False
    ) -> Self | None:
        """None where the images are too few."""
        metrics, balanced = figures.metrics, figures.balanced_accuracy
        if sum(count >= MIN_IMAGES for count in metrics.counts.values()) < 2:
            return None
        return cls(
            date=datetime.date.today(),
            site=site,
            balanced_accuracy=balanced.value,
            interval=(balanced.low, balanced.high),
            patients=patients,
            counts=metrics.counts,
            sensitivity=metrics.sensitivity,
            is_cross_validated=is_cross_validated,
        )

    @property
    def chance(self) -> float:
        """What always naming one class scores."""
        return 100 / (len(self.counts) - len(self.left_out))

    @property
    def beats_chance(self) -> bool:
        return (self.interval[0] if self.interval else self.balanced_accuracy) > self.chance

    def __str__(self) -> str:
        figure = f"{self.balanced_accuracy:.1f}% balanced accuracy"
        if self.interval:
            figure += f" (95% interval {self.interval[0]:.1f} to {self.interval[1]:.1f})"
        if self.left_out:
            figure += f" without {', '.join(self.left_out)}"
        cases = f"{sum(self.counts.values())} images"
        if self.patients:
            cases += f" of {self.patients} patients"
        if self.is_cross_validated:
            cases += ", by cross-validation"
        return (
            f"Measured at {self.site or 'an unnamed site'} on {self.date}: {figure}, on {cases}. "
            f"Chance scores {self.chance:.1f}%."
        )
