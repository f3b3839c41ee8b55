"""One model against another on the same patients, and the verdict that follows."""

import math
from statistics import NormalDist
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from locum.common.data.marks import ABSENT, PRESENT
from locum.common.data.table import ImageTable
from locum.common.record import Record
from locum.common.scoring.answers import Answers
from locum.common.scoring.intervals import Estimate, Z, paired_difference, ranking_difference
from locum.common.scoring.scores import averaged_findings, measure_of

Verdict = Literal["better", "worse", "too few to tell"]

NEGLIGIBLE = 2  # points of the headline, which nobody need gather patients to detect
_POWER = NormalDist().inv_cdf(0.8)


class Gain(Record):
    """One model against another, in points. It names no image or patient."""

    difference: Estimate  # of balanced accuracy, or with findings of the mean AUROC
    patients: int
    classes: dict[str, Estimate] = {}  # the differences of sensitivity, or of AUROC
    is_same: bool = False  # whether both have just the same images right, or rank them alike
    findings: bool = False

    @classmethod
    def between(cls, table: ImageTable, new: Answers, old: Answers) -> Self:
        if new.findings:
            return cls._of_findings(table, new, old)
        labels, patients = np.array(table.labels), np.array(table.groups)
        hits, old_hits = new.hits(table.labels), old.hits(table.labels)
        by_class = {name: labels == name for name in sorted(set(table.labels))}
        return cls(
            difference=paired_difference(hits, old_hits, patients, labels),
            patients=len(np.unique(patients)),
            classes={
                name: paired_difference(hits[rows], old_hits[rows], patients[rows])
                for name, rows in by_class.items()
            },
            is_same=np.array_equal(hits, old_hits),
        )

    @classmethod
    def _of_findings(cls, table: ImageTable, new: Answers, old: Answers) -> Self:
        names, patients = table.classes, np.unique(table.groups, return_inverse=True)[1]
        marks, scores, others = table.marks(names), new.scores_of(names), old.scores_of(names)

        def change(some: NDArray[np.intp]) -> Estimate:
            if not len(some):
                return Estimate(value=0, low=-100, high=100)
            return ranking_difference(scores[:, some], others[:, some], marks[:, some], patients)

        ranked = np.flatnonzero((marks == PRESENT).any(axis=0) & (marks == ABSENT).any(axis=0))
        return cls(
            difference=change(np.flatnonzero(averaged_findings(marks))),
            patients=patients.max() + 1,
            classes={names[place]: change(np.array([place])) for place in ranked},
            is_same=np.array_equal(scores.argsort(0, "stable"), others.argsort(0, "stable")),
            findings=True,
        )

    @property
    def measure(self) -> str:
        return measure_of(self.findings)

    @property
    def is_one_sided(self) -> bool:
        """Whether all the images have one label, where a model gains by always naming it."""
        return len(self.classes) == (0 if self.findings else 1)

    def loss(self, how: str = "measurably ") -> str:
        """What a sentence says before the name of one of the `worse_classes`."""
        return f"has a {how}lower AUROC for" if self.findings else f"finds {how}fewer cases of"

    @property
    def verdict(self) -> Verdict:
        if self.difference.high < 0:
            return "worse"
        return "better" if self.difference.low > 0 and not self.is_one_sided else "too few to tell"

    @property
    def is_no_worse(self) -> bool:
        """Whether any loss is known to be negligible."""
        return self.difference.low > -NEGLIGIBLE and not self.is_one_sided

    @property
    def worse_classes(self) -> list[str]:
        return [name for name, change in self.classes.items() if change.high < 0]

    @property
    def more_patients(self) -> int:
        """About how many more would show a difference of this size four times in five.

        None are needed once there is a verdict, or once any difference is known to be negligible.
        """
        low, high = self.difference.low, self.difference.high
        if not low <= 0 <= high or max(-low, high) < NEGLIGIBLE:
            return 0
        spread = (high - low) / (2 * Z)
        factor = ((Z + _POWER) * spread / max(abs(self.difference.value), NEGLIGIBLE)) ** 2
        more = max(10, self.patients * (factor - 1))
        step = 10 ** math.floor(math.log10(more))
        return math.ceil(more / step) * step

    def sentence(self, other: str = "the source model") -> str:
        found = f"{self.difference.points} of {self.measure}, on {self.patients} patients."
        if self.verdict != "too few to tell":
            text = f"{self.verdict.capitalize()} than {other}: {found}"
        elif self.is_one_sided:
            alike = (
                "no finding is both present and absent" if self.findings else "all are of one class"
            )
            text = f"Too few cases to tell it from {other}: {alike}. Label others."
        elif self.more_patients and self.is_same:
            alike = "rank them alike" if self.findings else "get the same ones right"
            text = f"Too few cases to tell it from {other}: both {alike}, {found}"
        elif self.more_patients:
            more = f"About {self.more_patients:,} more would be needed."
            text = f"Too few cases to tell it from {other}: {found} {more}"
        else:
            text = f"Within {NEGLIGIBLE} points of {other}: {found}"
        worse = ", ".join(self.worse_classes)
        return f"{text} It {self.loss('')} {worse}." if worse else text
