"""May I switch it on? A candidate against the source and the model in use, on the same patients."""

import datetime
import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import Literal, Self

import numpy as np

from locum.common.data.table import ImageTable
from locum.common.record import Record
from locum.common.scoring.intervals import Estimate, Z, paired_difference
from locum.common.scoring.scores import NOT_CLASSIFIED, Answers, Figures, score

Role = Literal["candidate", "source", "in_use", "shared"]
Verdict = Literal["better", "worse", "too few to tell"]

TITLES: Mapping[Role, str] = {
    "candidate": "this model",
    "source": "the source model",
    "in_use": "the model in use",
    "shared": "the shared model",
}
NEGLIGIBLE = 2  # points of balanced accuracy, which nobody need gather patients to detect
MAX_MISTAKES = 500
_POWER = NormalDist().inv_cdf(0.8)


class Gain(Record):
    """One model against another, in points. It names no image or patient."""

    difference: Estimate  # of balanced accuracy
    patients: int
    classes: dict[str, Estimate] = {}  # the differences of sensitivity
    is_same: bool = False  # whether both have just the same images right

    @classmethod
    def between(cls, table: ImageTable, new: Answers, old: Answers) -> Self:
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

    @property
    def verdict(self) -> Verdict:
        if self.difference.high < 0:
            return "worse"
        # On one class alone, a model would gain by always naming it.
        return "better" if self.difference.low > 0 and len(self.classes) != 1 else "too few to tell"

    @property
    def is_no_worse(self) -> bool:
        """Whether any loss is known to be negligible."""
        return self.difference.low > -NEGLIGIBLE and len(self.classes) != 1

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

    def sentence(self, other: str = TITLES["source"]) -> str:
        found = f"{self.difference.points} of balanced accuracy, on {self.patients} patients."
        if self.verdict != "too few to tell":
            text = f"{self.verdict.capitalize()} than {other}: {found}"
        elif len(self.classes) == 1:
            text = f"Too few cases to tell it from {other}: all are of one class. Label others."
        elif self.more_patients and self.is_same:
            text = f"Too few cases to tell it from {other}: both get the same ones right, {found}"
        elif self.more_patients:
            more = f"About {self.more_patients:,} more would be needed."
            text = f"Too few cases to tell it from {other}: {found} {more}"
        else:
            text = f"Within {NEGLIGIBLE} points of {other}: {found}"
        worse = ", ".join(self.worse_classes)
        return f"{text} It finds fewer cases of {worse}." if worse else text


class LeftOut(Record):
    """Labelled images that were not scored."""

    learned_from: int = 0  # They trained or calibrated one of the models.
    same_patients: int = 0  # Other images of those patients.
    unreadable: int = 0

    def __str__(self) -> str:
        reasons = {
            "that a model learned from": self.learned_from,
            "more of the same patients": self.same_patients,
            "that could not be read": self.unreadable,
        }
        found = ", ".join(f"{count} {reason}" for reason, count in reasons.items() if count)
        return f"Images left out: {found}." if found else ""


class Mistake(Record):
    image: str
    label: str
    prediction: str
    confidence: float  # a probability
    is_new: bool  # The model in use, or else the source, has it right.


class Comparison(Record):
    """It names files, so it stays at the site. Only a `Gain` may leave."""

    format_version: int = 1
    date: datetime.date
    site: str | None = None
    images: int
    patients: int
    unnamed: int = 0  # images that name no patient, and so count as one each
    titles: dict[Role, str] = dict(TITLES)  # what to call each model
    figures: dict[Role, Figures]
    gains: dict[Role, Gain]  # of the candidate, over each of the others
    critical: tuple[str, ...] = ()  # the classes with an alert
    mistakes: tuple[Mistake, ...] = ()  # the candidate's, the most confident first
    left_out: LeftOut = LeftOut()
    knows_its_source: bool = True  # whether the candidate records the images that trained it

    @property
    def candidate(self) -> Figures:
        return self.figures["candidate"]

    @property
    def verdict(self) -> Verdict | None:
        """Worse than either model is worse. Else it is against the one in use, if there is one."""
        if any(gain.verdict == "worse" for gain in self.gains.values()):
            return "worse"
        gain = self.gains.get("in_use") or self.gains.get("source")
        return gain.verdict if gain else None

    @property
    def objection(self) -> str | None:
        """Why the candidate must not go into use without a person's decision, if it must not."""
        for role, gain in self.gains.items():
            if gain.verdict == "worse":
                return f"it is measurably worse than {self.titles[role]}"
            if missed := [name for name in gain.worse_classes if name in self.critical]:
                return f"it finds measurably fewer cases of {missed[0]} than {self.titles[role]}"
        return "it is no better than chance" if self._is_guessing else None

    @property
    def _is_guessing(self) -> bool:
        own = self.candidate
        return len(own.sensitivity) > 1 and own.balanced_accuracy.value <= own.chance

    def sentences(self) -> list[str]:
        """The answer in words."""
        lines = [gain.sentence(self.titles[role]) for role, gain in self.gains.items()]
        if self._is_guessing:
            lines.append(
                f"Its balanced accuracy, {self.candidate.balanced_accuracy}, is no better than "
                f"chance, {self.candidate.chance:.1f}%."
            )
        confusion = self.candidate.confusion.values()
        if unclassified := sum(row.get(NOT_CLASSIFIED, 0) for row in confusion):
            lines.append(
                f"It took {unclassified} images for pictures of another kind and gave them no "
                "class, so they count as errors. Any other model is scored on its best guess."
            )
        if not self.knows_its_source:
            lines.append(
                "It does not record which source images trained it. If any are among these, the "
                "figures flatter it."
            )
        if self.unnamed:
            lines.append(
                f"{self.unnamed} images name no patient, and count as one each. If some share a "
                "patient, the figures are less sure than they look."
            )
        return [*lines, *filter(None, [str(self.left_out)])]


def compare(table: ImageTable, answers: Mapping[Role, Answers], **titles: str) -> Comparison:
    """`answers` holds the candidate's, and the others' where there are such models."""
    candidate, labels, patients = answers["candidate"], table.labels, table.groups
    roles = [role for role in TITLES if role in answers]
    was_right = (answers.get("in_use") or answers.get("source") or candidate).hits(labels)
    predictions, confidences = candidate.predictions(labels), candidate.confidences
    wrong = np.flatnonzero(~candidate.hits(labels))
    return Comparison(
        date=datetime.date.today(),
        images=len(table),
        patients=len(set(patients)),
        unnamed=sum(not (row.patient or row.lesion) for row in table),
        titles={role: titles.get(role, title) for role, title in TITLES.items()},
        figures={role: score(labels, answers[role], patients) for role in roles},
        gains={role: Gain.between(table, candidate, answers[role]) for role in roles[1:]},
        mistakes=tuple(
            Mistake(
                image=str(table.rows[row].path),
                label=labels[row],
                prediction=predictions[row],
                confidence=confidences[row],
                is_new=was_right[row],
            )
            for row in wrong[np.argsort(-confidences[wrong], kind="stable")][:MAX_MISTAKES]
        ),
    )
