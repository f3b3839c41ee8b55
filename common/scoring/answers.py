"""What a model says of some images, in the form in which it is scored."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from locum.common.data.marks import (
    NO_FINDING,
    PRESENT,
    SEPARATOR,
    UNKNOWN,
    as_label,
    is_marks,
    mark_matrix,
    match_findings,
    names_of,
)
from locum.common.data.text import match_classes

if TYPE_CHECKING:
    from locum.common.model.manifest import Manifest

NOT_CLASSIFIED = "not classified"
_LEAST = 1e-30  # of a finding's probability, since a row of zeros means no answer


@dataclass(frozen=True)
class Answers:
    """What one model says of some images. An image that it does not classify has only zeros."""

    classes: Sequence[str]
    probabilities: NDArray[np.floating]  # (images, classes)
    # The place of each image's class, which need not be the most probable one. With findings,
    # whether each is called present, as (images, classes).
    chosen: NDArray[Any]
    before: NDArray[np.floating] | None = None  # the probabilities before any recalibration
    is_cross_fitted: bool = False  # whether that differs from one patient to the next

    @classmethod
    def of(
        cls,
        manifest: "Manifest",
        probabilities: NDArray[np.floating],
        distances: NDArray[np.floating] | None = None,
    ) -> Self:
        """With `distances`, a picture of another kind gets no class, as at a workstation.

        A model that is only compared with gets none, and so is scored on its best guess. Else any
        adaptation would seem to gain wherever the source model finds the camera strange.
        """
        chosen = manifest.decide(probabilities)
        if manifest.findings:
            probabilities = np.maximum(probabilities, _LEAST)
        if distances is not None:
            probabilities = np.where(manifest.is_foreign(distances)[:, None], 0, probabilities)
        answers, fit = cls(manifest.classes, probabilities, chosen), manifest.recalibration
        return answers.recalibrated(fit(probabilities)) if fit else answers

    @classmethod
    def commonest(cls, labels: Sequence[str]) -> Self:
        """The floor: always the commonest of these labels, or each finding's commoner mark."""
        if any(map(is_marks, set(labels))):
            marks = mark_matrix(labels, names := names_of(labels))
            shares = ((marks == PRESENT).sum(0) + 0.5) / ((marks != UNKNOWN).sum(0) + 1)
            probabilities = np.tile(shares, (len(labels), 1))
            return cls(names, probabilities, probabilities > 0.5)
        [(name, _)] = Counter(labels).most_common(1)
        return cls([name], np.ones((len(labels), 1)), np.zeros(len(labels), np.intp))

    @property
    def findings(self) -> bool:
        return self.chosen.ndim == 2

    @property
    def raw(self) -> NDArray[np.floating]:
        """The network's own probabilities, which decide the class and the alerts."""
        return self.probabilities if self.before is None else self.before

    @property
    def uncalibrated(self) -> Self:
        return type(self)(self.classes, self.raw, self.chosen)

    def recalibrated(
        self, probabilities: NDArray[np.floating], is_cross_fitted: bool = False
    ) -> Self:
        return type(self)(self.classes, probabilities, self.chosen, self.raw, is_cross_fitted)

    @property
    def is_classified(self) -> NDArray[np.bool_]:
        return np.asarray(self.probabilities.any(axis=1))

    @property
    def confidences(self) -> NDArray[np.floating]:
        """Of a model of classes: the probability of each image's class."""
        return self.probabilities[np.arange(len(self.chosen)), self.chosen]

    def at(self, rows: Sequence[int] | NDArray[np.intp]) -> Self:
        before = None if self.before is None else self.before[rows]
        return replace(
            self, probabilities=self.probabilities[rows], chosen=self.chosen[rows], before=before
        )

    def predictions(self, labels: Iterable[str] = ()) -> NDArray[np.str_]:
        """Spelled as the labels are, so that two models' classes can be set side by side."""
        if self.findings:
            said = [
                SEPARATOR.join(compress(self.classes, row)) or NO_FINDING for row in self.chosen
            ]
            return np.where(self.is_classified, np.array(said, str), NOT_CLASSIFIED)
        names = np.array(match_classes(self.classes, sorted(set(labels))))
        return np.where(self.is_classified, names[self.chosen], NOT_CLASSIFIED)

    def as_labels(self) -> list[str]:
        """What it says, as labels by which another model can be scored."""
        if not self.findings:
            return [self.classes[place] for place in self.chosen]
        return [as_label(dict(zip(self.classes, row, strict=True))) for row in self.chosen.tolist()]

    def hits(self, labels: Sequence[str]) -> NDArray[np.bool_]:
        """Whether it has each image right: its class, or all its known marks."""
        if self.findings:
            return np.asarray(~self.errors(labels).any(axis=1) & self.is_classified)
        return (self.predictions(labels) == np.array(labels)) & self.is_classified

    def errors(self, labels: Sequence[str]) -> NDArray[np.bool_]:
        """Of findings: the known marks that it has wrong, in the order of `names_of(labels)`."""
        marks = mark_matrix(labels, names := names_of(labels))
        called = np.reshape([self.calls(name) for name in names], marks.shape[::-1]).T
        return np.asarray((marks != UNKNOWN) & (marks != called))

    def calls(self, name: str) -> NDArray[np.bool_]:
        """Whether it names this class or finding, for each image."""
        own = self._column(name)
        named = self.chosen[:, own].any(axis=1) if self.findings else own[self.chosen]
        return np.asarray(named & self.is_classified)

    def probability_of(self, label: str) -> NDArray[np.floating]:
        """Zero for a class that the model lacks."""
        return self.probabilities[:, self._column(label)].sum(1)

    def score_of(self, label: str) -> NDArray[np.floating]:
        """What ranks the images. Several recalibrations would scramble the model's own order."""
        return (self.uncalibrated if self.is_cross_fitted else self).probability_of(label)

    def scores_of(self, names: Iterable[str]) -> NDArray[np.floating]:
        return np.stack(list(map(self.score_of, names)), axis=1)

    def _column(self, name: str) -> NDArray[np.bool_]:
        match = match_findings if self.findings else match_classes
        return np.asarray(np.array(match(self.classes, [name])) == name)


def pooled(probabilities: NDArray[Any], findings: bool) -> NDArray[Any]:
    """One row from those of several images: each class's mean, or each finding's highest.

    Every view of a case bears on its class, but a finding may show in only one.
    """
    return np.asarray(probabilities.max(axis=0) if findings else probabilities.mean(axis=0))
