"""Several models' answers on the same labelled images, less those that any of them learned from."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from locum.common.data.table import ImageTable, Row
from locum.common.migrations.marks import patient_marks
from locum.common.scoring.alerts import Alert, fit_alerts
from locum.common.scoring.comparison import Comparison, Gain, LeftOut, Role, compare
from locum.common.scoring.learned_from import image_mark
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

    @classmethod
    def fair(
        cls,
        table: ImageTable,
        manifests: Mapping[Role, "Manifest"],
        answers: Mapping[Role, Answers],
        seen: Collection[str],
        unreadable: int = 0,
    ) -> Self:
        """Leave out the images whose marks are `seen`, and the patients who taught a model.

        A row with no label is not scored, and only shows whether its patient taught.
        """
        records = filter(None, (manifest.learned_from for manifest in manifests.values()))
        images, people = set(seen), {mark for record in records for mark in record.patient_marks}
        taught = {row.digest for row in table if image_mark(row.digest) in images}
        groups = {
            row.group
            for row in table
            if row.digest in taught or not people.isdisjoint(patient_marks(row))
        }
        # In the order of content, a patient's first image is as good as drawn at random.
        labelled = sorted((row.digest, place) for place, row in enumerate(table) if row.label)
        kept = [place for _, place in labelled if table.rows[place].group not in groups]
        learned_from = sum(digest in taught for digest, _ in labelled)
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
        return cls(table.having(rows), _at(answers, kept), manifests["candidate"], left_out)

    def where(self, is_kept: Callable[[Row], bool]) -> Self:
        places = [place for place, row in enumerate(self.table) if is_kept(row)]
        return replace(self, table=self.table.at(places), answers=_at(self.answers, places))

    def of(self, roles: Collection[Role]) -> Self:
        return replace(self, answers={r: found for r, found in self.answers.items() if r in roles})

    def figures(self, role: Role = "candidate") -> Figures:
        return score(self.table.labels, self.answers[role], self.table.groups)

    def gain(self, over: Role) -> Gain:
        return Gain.between(self.table, self.answers["candidate"], self.answers[over])

    def comparison(self, site: str | None = None, **titles: str) -> Comparison:
        """`titles` name the models, by role, where there is a better name than the role's."""
        found, manifest = compare(self.table, self.answers, **titles), self.manifest
        entries = {
            "site": site,
            "critical": tuple(manifest.alerts),
            "left_out": self.left_out,
            # `trained_on` may hold no more than the examples of a class that a site added.
            "knows_its_source": bool(manifest.calibrated_on) and not manifest.model.imported,
        }
        return found.model_copy(update=entries)

    def validation(self, site: str) -> Validation | None:
        """The candidate's figure, if two classes have enough images."""
        is_named = all(row.patient or row.lesion for row in self.table)
        patients = len(set(self.table.groups)) if is_named else None
        return Validation.of(self.figures(), site, patients) if self.table else None

    def alerts(self) -> dict[str, Alert]:
        """The candidate's alerts, set anew on the images that it classifies."""
        places = np.flatnonzero(self.answers["candidate"].is_classified)
        table, answers = self.table.at(places), self.answers["candidate"].at(places)
        wanted = {name: alert.sensitivity for name, alert in self.manifest.alerts.items()}
        if not table:
            return dict(self.manifest.alerts)
        return fit_alerts(
            self.manifest, wanted, table.labels, answers.probabilities, "site", table.groups
        )


def _at(answers: Mapping[Role, Answers], places: Sequence[int]) -> dict[Role, Answers]:
    return {role: found.at(places) for role, found in answers.items()}
