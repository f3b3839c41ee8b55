"""May I switch it on? A candidate against the source and the model in use, on the same patients."""

import datetime
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, JsonValue

from locum.common.data.outputs import check_outputs
from locum.common.data.sheets import write_sheet
from locum.common.data.subgroups import Attributes, column_of, subgroups_of
from locum.common.data.table import ImageTable
from locum.common.errors import InputError
from locum.common.model.manifest import Manifest
from locum.common.model.provenance import Step, table_hash
from locum.common.record import Record
from locum.common.scoring.alerts import Alert, alert_options, raised
from locum.common.scoring.cases import Cases
from locum.common.scoring.cases import Role as Role
from locum.common.scoring.curves import SEED, Curves, OperatingPoint, Question
from locum.common.scoring.gain import Gain as Gain
from locum.common.scoring.gain import Verdict as Verdict
from locum.common.scoring.mistakes import Mistake as Mistake
from locum.common.scoring.mistakes import mistakes_of
from locum.common.scoring.scores import Answers, Figures, score
from locum.common.system.files import write_file
from locum.common.web.notebook import framed

TITLES: Mapping[Role, str] = {
    "candidate": "this model",
    "source": "the source model",
    "in_use": "the model in use",
    "shared": "the shared model",
}


class LeftOut(Record):
    """Labelled images that were not scored."""

    learned_from: int = 0  # They trained or calibrated one of the models.
    same_patients: int = 0  # Other images of those patients.
    unreadable: int = 0
    conflicting: int = 0  # of a patient or a study that was to get one result

    def __str__(self) -> str:
        reasons = {
            "that a model learned from": self.learned_from,
            "of patients whose other images taught one": self.same_patients,
            "that could not be read": self.unreadable,
            "that belong together but have no label in common": self.conflicting,
        }
        found = ", ".join(f"{count} {reason}" for reason, count in reasons.items() if count)
        return f"Images left out: {found}." if found else ""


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
    images: int  # or whatever else the `unit` is
    patients: int
    unit: str = "image"  # what got one result: also a patient, a study or a lesion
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
        figure = f"{self.candidate.headline} {self.candidate.measure}"
        return f"<Comparison on {self.patients} patients: {figure}, {self.verdict or 'no verdict'}>"

    def _repr_html_(self) -> str:
        """For a notebook, which is often shared, and so gets no patient's picture."""
        return framed(self.report(pictures=False))

    @property
    def candidate(self) -> Figures:
        return self.figures["candidate"]

    @property
    def scored(self) -> str:
        """Such as "120 images of 100 patients"."""
        patients, units = f"{self.patients} patients", self.unit.replace("study", "studie") + "s"
        return patients if self.unit == "patient" else f"{self.images} {units} of {patients}"

    @property
    def rival(self) -> Role | None:
        """The model that the candidate would replace."""
        return _rival(list(self.gains))

    def curves(self, name: str, role: Role = "candidate") -> Curves:
        """The ROC and precision-recall curves of a finding, or of one class against the rest."""
        table = self._cases.table()
        if not (question := Question.of(name, table.labels, table.groups)).has_both:
            raise InputError(f"A curve needs images of '{name}', and others.")
        return question.curves(self._cases.answers()[role].score_of(name))

    def alert_options(self, name: str) -> list[tuple[Alert, OperatingPoint]]:
        """Each alert that these patients could set for a class, and what it would find in them."""
        if not (self.cases and self.model and name in self.model.classes) or self.unit != "image":
            return []
        table, own = self.cases.table(), self.cases.answers()["candidate"]
        model, rows = self.model, np.flatnonzero(own.is_classified)
        known, question = table.at(rows), Question.of(name, table.labels, table.groups)

        def point(alert: Alert) -> OperatingPoint:
            is_raised = raised(model.described(alerts={name: alert}), name, own.raw)
            return question.point(is_raised & own.is_classified)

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
                return f"it {gain.loss()} {missed[0]} than {self.titles[role]}"
        return "it is no better than chance" if self._is_guessing else None

    @property
    def _is_guessing(self) -> bool:
        own = self.candidate
        return own.auroc is not None and own.headline.value <= own.chance

    def sentences(self) -> list[str]:
        """The answer in words."""
        lines = [gain.sentence(self.titles[role]) for role, gain in self.gains.items()]
        own = self.candidate
        if self.unit != "image":
            rule = (
                "each finding's highest probability" if own.findings else "the mean probabilities"
            )
            lines.append(
                f"Each {self.unit} has one result, by {rule} of its images, and counts as one "
                "image in every figure."
            )
        if self.refitted:
            some = "All" if self.refitted == self.images else f"{self.refitted} of"
            lines.append(
                f"{some} these images also taught it. They were scored by cross-validation: each "
                "by a refit that left its patient out."
            )
        if self._is_guessing:
            lines.append(
                f"Its {own.measure}, {own.headline}, is no better than chance, {own.chance:.1f}%."
            )
        if rare := [
            name for name in own.metrics.counts if own.averaged and name not in own.averaged
        ]:
            lines.append(f"The mean leaves out {', '.join(rare)}, whose images are too few.")
        if own.unclassified:
            cost = "their findings count as missed" if own.findings else "they count as errors"
            lines.append(
                f"It took {own.unclassified} images for pictures of another kind and gave them no "
                f"class, so {cost}. Any other model is scored on its best guess."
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
    return Comparison(
        date=datetime.date.today(),
        images=len(table),
        patients=len(set(patients)),
        unnamed=sum(not (row.patient or row.lesion) for row in table),
        titles={role: titles.get(role, title) for role, title in TITLES.items()},
        figures={role: score(labels, answers[role], patients) for role in roles},
        gains={role: Gain.between(table, candidate, answers[role]) for role in roles[1:]},
        mistakes=mistakes_of(table, candidate, answers[_rival(roles) or "candidate"]),
        points=_points(
            table, candidate, table.classes if candidate.findings else sorted({*labels})
        ),
        cases=Cases.of(table, {role: answers[role] for role in roles}),
    )


def _rival(roles: Sequence[Role]) -> Role | None:
    return "in_use" if "in_use" in roles else "source" if "source" in roles else None


def _points(table: ImageTable, answers: Answers, names: Sequence[str]) -> dict[str, OperatingPoint]:
    labels, patients = table.labels, np.unique(table.groups, return_inverse=True)[1]
    return {name: Question.of(name, labels, patients).point(answers.calls(name)) for name in names}
