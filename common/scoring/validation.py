"""The figure that a model carries: what was measured, where and when."""

import datetime
from typing import Self

from locum.common.record import Record
from locum.common.scoring.scores import MIN_IMAGES as MIN_IMAGES
from locum.common.scoring.scores import Figures, measure_of

NOT_MEASURED = "Its accuracy has not been measured at any site."


class Validation(Record):
    """On one site's held-out patients, in per cent."""

    date: datetime.date
    balanced_accuracy: float
    counts: dict[str, int]  # images, by class
    sensitivity: dict[str, float]
    site: str | None = None
    patients: int | None = None
    interval: tuple[float, float] | None = None  # of the headline, at 95%
    left_out: tuple[str, ...] = ()  # classes that the headline does not cover
    is_cross_validated: bool = False
    auroc: float | None = None  # the mean, of a model of findings
    images: int | None = None  # of that, since its counts do not add up

    @classmethod
    def of(
        cls, figures: Figures, site: str, patients: int | None, is_cross_validated: bool = False
    ) -> Self | None:
        """None without MIN_IMAGES of each of two classes, or with and without some finding."""
        metrics, headline = figures.metrics, figures.headline
        common = [name for name, count in metrics.counts.items() if count >= MIN_IMAGES]
        if figures.findings:
            if not any(figures.absent.get(name, 0) >= MIN_IMAGES for name in common):
                return None
        elif len(common) < 2:
            return None
        rare = (name for name in metrics.counts if name not in figures.averaged)
        of_findings = {"auroc": headline.value, "images": metrics.images, "left_out": tuple(rare)}
        found = cls(
            date=datetime.date.today(),
            site=site,
            balanced_accuracy=metrics.balanced_accuracy,
            interval=(headline.low, headline.high),
            patients=patients,
            counts=metrics.counts,
            sensitivity=metrics.sensitivity,
            is_cross_validated=is_cross_validated,
        )
        return found.model_copy(update=of_findings) if figures.findings else found

    @property
    def headline(self) -> float:
        return self.balanced_accuracy if self.auroc is None else self.auroc

    @property
    def chance(self) -> float:
        """What always giving one answer scores."""
        return 100 / (len(self.counts) - len(self.left_out)) if self.auroc is None else 50

    @property
    def beats_chance(self) -> bool:
        return (self.interval[0] if self.interval else self.headline) > self.chance

    def __str__(self) -> str:
        figure = f"{self.headline:.1f}% {measure_of(self.auroc is not None)}"
        if self.interval:
            figure += f" (95% interval {self.interval[0]:.1f} to {self.interval[1]:.1f})"
        if self.left_out:
            figure += f" without {', '.join(self.left_out)}"
        cases = f"{self.images or sum(self.counts.values())} images"
        if self.patients:
            cases += f" of {self.patients} patients"
        if self.is_cross_validated:
            cases += ", by cross-validation"
        return (
            f"Measured at {self.site or 'an unnamed site'} on {self.date}: {figure}, on {cases}. "
            f"Chance scores {self.chance:.1f}%."
        )
