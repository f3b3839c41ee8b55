"""Letting the labels that teach a model judge it too, so that a small site gets a verdict.

Each patient is scored by a refit without them. That is fair only to labels that were drawn at
random: images that someone chose for teaching are no sample of the site's patients.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from locum.client.data.features import LabelledFeatures
from locum.common.data.table import ImageTable
from locum.common.model.bundle import Bundle
from locum.common.scoring.folds import stratified_folds
from locum.common.scoring.scores import Answers
from locum.common.system.progress import track

FOLDS = 5
MIN_PATIENTS = 20
_NEARLY_ALL = 0.95


@dataclass(frozen=True)
class Refits:
    """What the refits say of the patients that each left out, in the final model's classes."""

    table: ImageTable
    answers: Answers

    @classmethod
    def none(cls, classes: Sequence[str]) -> Self:
        return cls(
            ImageTable(), Answers(classes, np.zeros((0, len(classes))), np.zeros(0, np.intp))
        )

    def standing_in(self, table: ImageTable, final: Answers) -> Answers:
        """The final model's answers on a table, with the refits' on the images that taught it.

        A picture that the final model takes for another kind still gets no class.
        """
        if not self.table:
            return final
        places = {digest: place for place, digest in enumerate(table.digests)}
        rows = [places[digest] for digest in self.table.digests]
        probabilities, chosen = final.raw.copy(), final.chosen.copy()
        probabilities[rows], chosen[rows] = self.answers.raw, self.answers.chosen
        return Answers(final.classes, probabilities * final.is_classified[:, None], chosen)


def is_census(labelled: Collection[str], images: Collection[str]) -> bool:
    """Whether nearly all these digests have a label, so that nobody can have picked among them."""
    return len({*labelled} & {*images}) >= _NEARLY_ALL * len(images)


def enough_of(table: ImageTable) -> frozenset[str]:
    """The digests, or none if the patients are too few to be worth refitting for."""
    return frozenset(table.digests if len(set(table.groups)) >= MIN_PATIENTS else ())


def cross_validate(
    fit: Callable[[LabelledFeatures], Bundle],
    labelled: LabelledFeatures,
    drawn: Collection[str],
    classes: tuple[str, ...],
) -> Refits:
    """Score the `drawn` digests. `fit` makes a model of some labels, as it made the final one.

    A refit loses all the labels of the patients whom it scores, the chosen ones too.
    """
    if not drawn:
        return Refits.none(classes)
    rows = labelled.table.rows
    is_drawn = np.array([row.digest in drawn for row in rows])
    by_patient = stratified_folds((row for row in rows if row.digest in drawn), FOLDS)
    folds = np.array([by_patient.get(row.group, -1) for row in rows])
    probabilities = np.zeros((len(rows), len(classes)), np.float32)
    findings, used = labelled.table.findings, np.unique(folds[is_drawn])
    chosen = np.zeros(probabilities.shape, bool) if findings else np.zeros(len(rows), np.intp)
    for fold in track(used, "Cross-validating", len(used), "fit"):
        model, left = fit(labelled.at(np.flatnonzero(folds != fold))), np.flatnonzero(folds == fold)
        said = Answers.of(model.manifest, model.probabilities(labelled.at(left).values).numpy())
        # A refit lacks a class whose examples it has all lost.
        places = np.array([classes.index(name) for name in model.classes])
        probabilities[left[:, None], places] = said.raw
        if findings:
            chosen[left[:, None], places] = said.chosen
        else:
            chosen[left] = places[said.chosen]
    kept = np.flatnonzero(is_drawn)
    return Refits(labelled.table.at(kept), Answers(classes, probabilities[kept], chosen[kept]))
