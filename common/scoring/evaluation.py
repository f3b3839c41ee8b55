"""Several models' answers on the same labelled images, less those that any of them learned from."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from locum.common.data.marks import combined, match_findings, names_in
from locum.common.data.table import ImageTable, Row
from locum.common.errors import InputError
from locum.common.migrations.marks import patient_marks
from locum.common.scoring.alerts import MIN_CASES, fit_alerts, raised, with_choices
from locum.common.scoring.answers import pooled
from locum.common.scoring.comparison import Comparison, Gain, LeftOut, Role, compare
from locum.common.scoring.curves import Question
from locum.common.scoring.learned_from import image_mark, image_marks
from locum.common.scoring.recalibration import Recalibration, cross_fitted
from locum.common.scoring.scores import Answers, Figures, score
from locum.common.scoring.validation import Validation

if TYPE_CHECKING:
    from locum.common.model.manifest import Manifest


@dataclass(frozen=True)
class Evaluation:
    table: ImageTable
    answers: Mapping[Role, Answers]
    manifest: "Manifest"  # the candidate's
    left_out: LeftOut
    refitted: Collection[str] = frozenset()  # the digests on which a refit stands in for it
    unit: str = "image"  # what a row stands for
    # By class, whether any of a row's images raised the alert, where a row has several.
    raised_in_rows: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)

    @classmethod
    def fair(
        cls,
        table: ImageTable,
        manifests: Mapping[Role, "Manifest"],
        answers: Mapping[Role, Answers],
        seen: Collection[str],
        unreadable: int = 0,
        refitted: Mapping[Role, Collection[str]] = {},
    ) -> Self:
        """Leave out the images whose marks are `seen`, and the patients who taught a model.

        A row with no label is not scored, and only shows whether its patient taught. `refitted`
        holds, by model, the digests on which a refit without their patient answers for it.
        """
        # A finding that only the candidate lacks is scored, and counts against it.
        named = [name for manifest in manifests.values() for name in manifest.classes]
        spelled = match_findings(named, manifests["candidate"].classes)
        table = table.marking(list(dict.fromkeys(spelled)))
        images, unfair = set(seen), _of_taught_patients(table, set(seen), set())
        for role, manifest in manifests.items():
            if learned := manifest.learned_from:
                own, answered = set(learned.image_marks), refitted.get(role, ())
                images |= own.difference(image_marks(answered))
                places = _of_taught_patients(table, own, set(learned.patient_marks))
                unfair |= {p for p in places if table.rows[p].digest not in answered}
        # In the order of content, a patient's first image is as good as drawn at random.
        labelled = sorted((row.digest, place) for place, row in enumerate(table) if row.label)
        kept = [place for _, place in labelled if place not in unfair]
        learned_from = sum(image_mark(d) in images for d, place in labelled if place in unfair)
        firsts: dict[str, Row] = {}  # A copy under another name is no second patient.
        rows = [
            row._replace(patient=first.patient, lesion=first.lesion)
            for row in table.at(kept).spelled_as(manifests["candidate"].classes)
            for first in [firsts.setdefault(row.digest, row)]
        ]
        left_out = LeftOut(
            learned_from=learned_from,
            same_patients=len(labelled) - len(kept) - learned_from,
            unreadable=unreadable,
        )
        table, answers = table.having(rows), _at(answers, kept)
        answers = {role: _untuned(manifests[role], table, own) for role, own in answers.items()}
        return cls(table, answers, manifests["candidate"], left_out, refitted.get("candidate", ()))

    def per(
        self, unit: str, groups: Mapping[Path, Hashable], manifests: Mapping[Role, "Manifest"]
    ) -> Self:
        """With one row for each of the images' `groups`, which is named after its first image.

        An image with no group stands alone. A group whose images differ in class is left out.
        """
        members = dict[Hashable, list[int]]()
        for place, row in sorted(enumerate(self.table), key=lambda pair: pair[1].path.parts):
            members.setdefault(groups.get(row.path, place), []).append(place)
        findings, rows, kept = self.manifest.findings, [], []
        for places in members.values():
            if len(set(labels := self.table.at(places).labels)) == 1 or findings:
                label = combined(labels) if findings else labels[0]
                kept += [places] if label else []
                rows += [self.table.rows[places[0]]._replace(label=label)] if label else []
        if not rows:
            raise InputError(f"No {unit} has images whose labels agree. Score them per image.")
        table = self.table.having(rows)

        def together(role: Role) -> Answers:
            own, manifest = self.answers[role], manifests[role]
            is_classified = own.is_classified
            used = [[p for p in places if is_classified[p]] or places for places in kept]
            probabilities = np.stack([pooled(own.raw[places], findings) for places in used])
            is_foreign = ~probabilities.any(axis=1)
            probabilities[is_foreign] = manifest.calibration.prior
            found = Answers.of(manifest, probabilities, np.where(is_foreign, np.inf, 0))
            return _untuned(manifest, table, found)

        return replace(
            self,
            table=table,
            answers={role: together(role) for role in self.answers},
            left_out=self.left_out.model_copy(
                update={"conflicting": len(self.table) - sum(map(len, kept))}
            ),
            unit=unit,
            raised_in_rows={
                name: np.array([is_raised[places].any() for places in kept])
                for name, is_raised in self._alerts().items()
            },
        )

    def where(self, is_kept: Callable[[Row], bool]) -> Self:
        places = [place for place, row in enumerate(self.table) if is_kept(row)]
        alerts = {name: is_raised[places] for name, is_raised in self.raised_in_rows.items()}
        table, answers = self.table.at(places), _at(self.answers, places)
        return replace(self, table=table, answers=answers, raised_in_rows=alerts)

    def of(self, roles: Collection[Role]) -> Self:
        return replace(self, answers={r: found for r, found in self.answers.items() if r in roles})

    def figures(self, role: Role = "candidate") -> Figures:
        return score(self.table.labels, self.answers[role], self.table.groups)

    def gain(self, over: Role) -> Gain:
        return Gain.between(self.table, self.answers["candidate"], self.answers[over])

    def comparison(self, site: str | None = None, **titles: str) -> Comparison:
        """`titles` name the models, by role, where there is a better name than the role's."""
        found = compare(self.table, self.answers, **titles)
        entries = {"site": site, "left_out": self.left_out, "unit": self.unit}
        return self.with_its_model(found.model_copy(update=entries))

    def with_its_model(self, found: Comparison) -> Comparison:
        """A comparison of these same images, with all that follows from the manifest."""
        manifest, alerts = self.manifest, self._alerts()
        labels, refitted = self.table.labels, self._refitted_places()
        assert found.cases
        columns = {"alerts": {name: a.tolist() for name, a in alerts.items()}, "refitted": refitted}
        entries = {
            "critical": tuple(manifest.alerts),
            # `trained_on` may hold no more than the examples of a class that a site added.
            "knows_its_source": bool(manifest.calibrated_on) and not manifest.model.imported,
            "alerts": {
                name: Question.of(name, labels, self.table.groups).point(is_raised)
                for name, is_raised in alerts.items()
            },
            "refitted": len(refitted),
            "tuned": len(_tuning(manifest, self.table)),
            "model": manifest.without_marks(),
            "cases": found.cases.model_copy(update=columns),
        }
        return found.model_copy(update=entries)

    def validation(self, site: str) -> Validation | None:
        """The candidate's figure, if two classes have enough images."""
        if not self.table:
            return None
        is_named = all(row.patient or row.lesion for row in self.table)
        patients = len(set(self.table.groups)) if is_named else None
        return Validation.of(self.figures(), site, patients, bool(self._refitted_places()))

    def with_alerts(self, choices: Mapping[str, float] = {}, keeps_others: bool = False) -> Self:
        """With the candidate's alerts set anew, on the images that it classifies.

        `choices` are the site's sensitivities, by class. The other alerts keep theirs, and with
        `keeps_others` their thresholds too.
        """
        manifest, (table, probabilities) = with_choices(self.manifest, choices), self._classified()
        wanted = {name: alert.sensitivity for name, alert in manifest.alerts.items()}
        wanted = dict(choices) if keeps_others else wanted
        alerts = fit_alerts(manifest, wanted, table.labels, probabilities, "site", table.groups)
        for name in table.where(lambda row: row.digest in self.refitted).counts():
            if name in wanted and alerts[name].set_on == "site":
                alerts[name] = alerts[name].model_copy(update={"is_cross_validated": True})
        is_set = any(alert.set_on == "site" and alert.cases for alert in alerts.values())
        marks = image_marks([*manifest.tuned_on, *(table.digests if is_set else ())])
        return replace(self, manifest=manifest.described(alerts=alerts, tuned_on=marks))

    def check_enough_for(self, choices: Mapping[str, float]) -> None:
        """Raise an InputError unless each of these alerts can be set."""
        table, _ = self._classified()
        for name in filter(choices.get, choices):
            if (
                count := len({row.group for row in table if name in names_in(row.label)})
            ) < MIN_CASES:
                raise InputError(
                    f"An alert for {name} needs {MIN_CASES} patients of that class whom the model "
                    f"has not learned from, and there are {count}. Label more."
                )

    def recalibrated(self, is_wanted: bool = True) -> Self:
        """With the candidate's probabilities fitted anew to these labels, if they are enough."""
        manifest = self.manifest.described(recalibration=None)
        own = self.answers["candidate"].uncalibrated
        if is_wanted and self.validation(""):
            manifest = manifest.described(
                recalibration=Recalibration.fit(manifest, self.table, own.raw),
                tuned_on=image_marks([*manifest.tuned_on, *self.table.digests]),
            )
        answers = {**self.answers, "candidate": _untuned(manifest, self.table, own)}
        return replace(self, manifest=manifest, answers=answers)

    def _alerts(self) -> Mapping[str, NDArray[np.bool_]]:
        """For each alert that is on, the rows that raise it."""
        own = self.answers["candidate"]
        return self.raised_in_rows or {
            name: raised(self.manifest, name, own.raw) & own.is_classified
            for name, alert in self.manifest.alerts.items()
            if not alert.off
        }

    def _classified(self) -> tuple[ImageTable, NDArray[np.floating]]:
        own = self.answers["candidate"]
        places = np.flatnonzero(own.is_classified)
        return self.table.at(places), own.raw[places]

    def _refitted_places(self) -> tuple[int, ...]:
        return tuple(place for place, row in enumerate(self.table) if row.digest in self.refitted)


def _of_taught_patients(table: ImageTable, images: set[str], people: set[str]) -> set[int]:
    """The places of the rows whose patient, or one of whose images, has one of these marks."""
    groups = {
        row.group
        for row in table
        if image_mark(row.digest) in images or (people and people & {*patient_marks(row)})
    }
    return {place for place, row in enumerate(table) if row.group in groups}


def _tuning(manifest: "Manifest", table: ImageTable) -> list[int]:
    """The places of the rows whose patient set the model's alerts, or recalibrated it."""
    return sorted(_of_taught_patients(table, set(manifest.tuned_on), set()))


def _untuned(manifest: "Manifest", table: ImageTable, answers: Answers) -> Answers:
    """No patient tunes the figure that they give, so those who recalibrated it are cross-fitted."""
    if not (manifest.recalibration and (rows := _tuning(manifest, table))):
        return answers
    probabilities = answers.probabilities.copy()
    probabilities[rows] = cross_fitted(manifest, table.at(rows), answers.raw[rows])
    return answers.recalibrated(probabilities, is_cross_fitted=True)


def _at(answers: Mapping[Role, Answers], places: Sequence[int]) -> dict[Role, Answers]:
    return {role: found.at(places) for role, found in answers.items()}
