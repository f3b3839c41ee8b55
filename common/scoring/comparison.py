"""May I switch it on? A candidate against the source and the model in use, on the same patients."""

import datetime
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import NormalDist
from typing import Literal, Self

import numpy as np
from pydantic import Field, JsonValue

from locum.common.data.outputs import check_outputs
from locum.common.data.sheets import write_sheet
from locum.common.data.stored_path import StoredPath
from locum.common.data.subgroups import Attributes, column_of, subgroups_of
from locum.common.data.table import ImageTable
from locum.common.errors import InputError
from locum.common.model.manifest import Manifest
from locum.common.model.provenance import Step, table_hash
from locum.common.record import Record
from locum.common.scoring.alerts import Alert, alert_options, raised
from locum.common.scoring.cases import Cases
from locum.common.scoring.cases import Role as Role
from locum.common.scoring.curves import SEED, Curves, OperatingPoint
from locum.common.scoring.intervals import Estimate, Z, paired_difference
from locum.common.scoring.scores import NOT_CLASSIFIED, Answers, Figures, score
from locum.common.scoring.thumbnails import SHOWN, thumbnail
from locum.common.system.files import write_file
from locum.common.web.notebook import framed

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
            "of patients whose other images taught one": self.same_patients,
            "that could not be read": self.unreadable,
        }
        found = ", ".join(f"{count} {reason}" for reason, count in reasons.items() if count)
        return f"Images left out: {found}." if found else ""


class Mistake(Record):
    image: str  # the file's path, as text
    label: str
    prediction: str
    confidence: float  # a probability
    is_new: bool  # The model in use, or else the source, has it right.
    path: StoredPath | None = None  # the same, where it is no valid text
    picture: str | None = Field(None, repr=False)  # a thumbnail, of an image that has no file


class Subgroup(Record):
    """The candidate on a part of the images."""

    patients: int
    figures: Figures
    points: dict[str, OperatingPoint]
    gain: Gain | None  # over the model in use, or else the source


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
    points: dict[str, OperatingPoint] = {}  # of naming each class
    alerts: dict[str, OperatingPoint] = {}  # of each alert that is on
    subgroups: dict[str, dict[str, Subgroup]] = {}  # by column, and then by value
    refitted: int = 0  # images that taught the candidate, and were scored by cross-validation
    tuned: int = 0  # images that set its alerts, or recalibrated it
    remarks: tuple[str, ...] = ()  # on the labels
    name: str | None = None  # the candidate's
    model: Manifest | None = Field(None, repr=False)  # the candidate's, without its marks
    provenance: Step | None = Field(None, repr=False)
    cases: Cases | None = Field(None, repr=False)

    def __repr__(self) -> str:
        figure = f"{self.candidate.balanced_accuracy} balanced accuracy"
        return f"<Comparison on {self.patients} patients: {figure}, {self.verdict or 'no verdict'}>"

    def _repr_html_(self) -> str:
        """For a notebook, which is often shared, and so gets no patient's picture."""
        return framed(self.report(pictures=False))

    @property
    def candidate(self) -> Figures:
        return self.figures["candidate"]

    @property
    def rival(self) -> Role | None:
        """The model that the candidate would replace."""
        return _rival(list(self.gains))

    def curves(self, name: str, role: Role = "candidate") -> Curves:
        """One class against the rest: its ROC and precision-recall curves, with their intervals."""
        table = self._cases.table()
        is_case = np.array(table.labels) == name
        if is_case.all() or not is_case.any():
            raise InputError(f"A curve needs images of '{name}', and of another class.")
        return Curves.of(self._cases.answers()[role].score_of(name), is_case, table.groups)

    def alert_options(self, name: str) -> list[tuple[Alert, OperatingPoint]]:
        """Each alert that these patients could set for a class, and what it would find in them."""
        if not (self.cases and self.model and name in self.model.classes):
            return []
        table, own = self.cases.table(), self.cases.answers()["candidate"]
        model, rows = self.model, np.flatnonzero(own.is_classified)
        known, is_case = table.at(rows), np.array(table.labels) == name

        def point(alert: Alert) -> OperatingPoint:
            is_raised = raised(model.described(alerts={name: alert}), name, own.raw)
            return OperatingPoint.of(is_raised & own.is_classified, is_case, table.groups)

        options = alert_options(model, name, known.labels, own.raw[rows], known.groups)
        return [(alert, point(alert)) for alert in options]

    def scores(self) -> dict[str, Sequence[object]]:
        """Each image's label, patient, prediction and probabilities, as columns for a DataFrame."""
        return dict(self._cases.columns())

    def save_scores(self, path: str | os.PathLike[str]) -> None:
        """Write `scores` as CSV."""
        check_outputs([Path(path)])
        columns = self._cases.columns()
        write_sheet(Path(path), list(columns), zip(*columns.values(), strict=True))

    def report(self, pictures: bool = True) -> str:
        """One HTML page that needs no other file. Without `pictures`, it shows no single case."""
        from locum.common.scoring.report.page import whole_page

        return whole_page(self, pictures)

    def save_report(self, path: str | os.PathLike[str], pictures: bool = True) -> None:
        """Write `report`."""
        check_outputs([Path(path)])
        write_file(Path(path), self.report(pictures))

    def by(self, attributes: Attributes) -> Self:
        """With the subgroups of each of these."""
        table, answers, rival = self._cases.table(), self._cases.answers(), self.rival

        def subgroup(rows: list[int]) -> Subgroup:
            part, own = table.at(rows), answers["candidate"].at(rows)
            return Subgroup(
                patients=len(set(part.groups)),
                figures=score(part.labels, own, part.groups),
                points=_points(part, own, list(self.points)),
                gain=Gain.between(part, own, answers[rival].at(rows)) if rival else None,
            )

        values = {name: [of.get(p, "") for p in table.paths] for name, of in attributes.items()}
        subgroups = {
            column_of(name): {v: subgroup(rows) for v, rows in subgroups_of(name, cells).items()}
            for name, cells in values.items()
        }
        columns = {column_of(name): cells for name, cells in values.items()}
        cases = self._cases.model_copy(update={"attributes": columns})
        return self.model_copy(update={"subgroups": subgroups, "cases": cases})

    def recorded(
        self, command: str, files: Mapping[Role, str | None] = {}, **settings: JsonValue
    ) -> Self:
        """With the command that made it, its settings, and the SHA-256 of the models' `files`."""
        data = {"the scored images": table_hash(self._cases.table())}
        data |= {self.titles[role]: digest for role, digest in files.items() if digest}
        step = Step(command=command, seed=SEED, settings=settings, data=data)
        return self.model_copy(update={"provenance": step})

    @property
    def _cases(self) -> Cases:
        if self.cases is None:
            raise InputError("This comparison kept no scores. Compare the model again.")
        return self.cases

    @property
    def verdict(self) -> Verdict | None:
        """Worse than either model is worse. Else it is against the one in use, if there is one."""
        if any(gain.verdict == "worse" for gain in self.gains.values()):
            return "worse"
        return self.gains[self.rival].verdict if self.rival else None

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
        if self.refitted:
            some = "All" if self.refitted == self.images else f"{self.refitted} of"
            lines.append(
                f"{some} these images also taught it. They were scored by cross-validation: each "
                "by a refit that left its patient out."
            )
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
        return [*lines, *filter(None, [str(self.left_out)]), *self.remarks]


def compare(table: ImageTable, answers: Mapping[Role, Answers], **titles: str) -> Comparison:
    """`answers` holds the candidate's, and the others' where there are such models."""
    candidate, labels, patients = answers["candidate"], table.labels, table.groups
    roles = [role for role in TITLES if role in answers]
    was_right = answers[_rival(roles) or "candidate"].hits(labels)
    predictions, confidences = candidate.predictions(labels), candidate.confidences
    missed: list[int] = np.flatnonzero(~candidate.hits(labels)).tolist()
    wrong = sorted(missed, key=lambda row: -confidences[row])[:MAX_MISTAKES]
    shown = sorted(wrong, key=lambda row: not was_right[row])[:SHOWN]
    in_memory = {row: picture for row in shown if (picture := table.rows[row].picture) is not None}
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
                image=(text := str(path := table.rows[row].path).encode(errors="replace").decode()),
                path=None if text == str(path) else path,
                label=labels[row],
                prediction=predictions[row],
                confidence=confidences[row],
                is_new=was_right[row],
                picture=thumbnail(in_memory[row]) if row in in_memory else None,
            )
            for row in wrong
        ),
        points=_points(table, candidate, sorted(set(labels))),
        cases=Cases.of(table, {role: answers[role] for role in roles}),
    )


def _rival(roles: Sequence[Role]) -> Role | None:
    return "in_use" if "in_use" in roles else "source" if "source" in roles else None


def _points(table: ImageTable, answers: Answers, names: Sequence[str]) -> dict[str, OperatingPoint]:
    labels, said = np.array(table.labels), answers.predictions(names)
    patients = np.unique(table.groups, return_inverse=True)[1]
    return {name: OperatingPoint.of(said == name, labels == name, patients) for name in names}
