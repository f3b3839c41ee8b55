"""The one scorer: labels, probabilities and patients in, and figures with their intervals out."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from locum.common.data.text import fold, match_classes
from locum.common.record import Record
from locum.common.scoring.intervals import Estimate, ranking, share

if TYPE_CHECKING:
    from locum.common.model.manifest import Manifest

NOT_CLASSIFIED = "not classified"
_BINS = 10


@dataclass(frozen=True)
class Answers:
    """What one model says of some images. An image that it does not classify has only zeros."""

    classes: Sequence[str]
    probabilities: NDArray[np.floating]  # (images, classes)
    chosen: NDArray[np.intp]  # (images,), which need not be the most probable class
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
        chosen = manifest.calibration.decide(probabilities)
        if distances is not None:
            probabilities = np.where(manifest.is_foreign(distances)[:, None], 0, probabilities)
        answers, fit = cls(manifest.classes, probabilities, chosen), manifest.recalibration
        return answers.recalibrated(fit(probabilities)) if fit else answers

    @classmethod
    def commonest(cls, labels: Sequence[str]) -> Self:
        """The floor: always the commonest of these labels."""
        [(name, _)] = Counter(labels).most_common(1)
        return cls([name], np.ones((len(labels), 1)), np.zeros(len(labels), np.intp))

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
        return self.probabilities[np.arange(len(self.chosen)), self.chosen]

    def at(self, rows: Sequence[int] | NDArray[np.intp]) -> Self:
        before = None if self.before is None else self.before[rows]
        return replace(
            self, probabilities=self.probabilities[rows], chosen=self.chosen[rows], before=before
        )

    def predictions(self, labels: Iterable[str] = ()) -> NDArray[np.str_]:
        """Spelled as the labels are, so that two models' classes can be set side by side."""
        names = np.array(match_classes(self.classes, sorted(set(labels))))
        return np.where(self.is_classified, names[self.chosen], NOT_CLASSIFIED)

    def hits(self, labels: Sequence[str]) -> NDArray[np.bool_]:
        return (self.predictions(labels) == np.array(labels)) & self.is_classified

    def probability_of(self, label: str) -> NDArray[np.floating]:
        """Zero for a class that the model lacks."""
        return self.probabilities[:, np.array(match_classes(self.classes, [label])) == label].sum(1)

    def score_of(self, label: str) -> NDArray[np.floating]:
        """What ranks the images. Several recalibrations would scramble the model's own order."""
        return (self.uncalibrated if self.is_cross_fitted else self).probability_of(label)


class Bin(Record):
    images: int
    confidence: float
    accuracy: float


class Reliability(Record):
    """Calibration: whether predictions made with 80% confidence are right 80% of the time."""

    confidence: float  # the mean, to set beside the accuracy
    error: float  # the mean gap between the two over the bins, which few images inflate
    bins: tuple[Bin, ...]  # by tenths of confidence, without the empty ones

    @classmethod
    def of(cls, confidences: NDArray[np.floating], hits: NDArray[np.bool_]) -> Self:
        places = np.minimum(confidences * _BINS, _BINS - 1).astype(int)
        bins = tuple(
            Bin(
                images=rows.sum(),
                confidence=100 * confidences[rows].mean(),
                accuracy=100 * hits[rows].mean(),
            )
            for rows in (places == place for place in np.unique(places))
        )
        gaps = sum(part.images * abs(part.confidence - part.accuracy) for part in bins)
        return cls(confidence=100 * confidences.mean(), error=gaps / len(hits), bins=bins)


class Metrics(Record):
    """The values of `Figures` that may leave a site, and that a study's results list."""

    images: int
    accuracy: float
    always_majority: float
    balanced_accuracy: float
    auroc: float | None
    counts: dict[str, int]
    sensitivity: dict[str, float]
    class_auroc: dict[str, float]

    def summary(self) -> dict[str, object]:
        """Every figure, and melanoma's under names of their own."""
        melanoma = find_melanoma(self.counts)
        figures = {
            **self.model_dump(),
            "melanoma_sensitivity": self.sensitivity.get(melanoma),
            "melanoma_auroc": self.class_auroc.get(melanoma),
        }
        return {k: round(v, 2) if isinstance(v, float) else v for k, v in figures.items()}


class Figures(Record):
    """In per cent. The two means cover every class that has a case."""

    metrics: Metrics
    balanced_accuracy: Estimate  # the mean sensitivity
    accuracy: Estimate
    sensitivity: dict[str, Estimate]  # by label
    precision: dict[str, Estimate]  # by each class that was predicted
    confusion: dict[str, dict[str, int]]  # images, by label and then by prediction, without zeros
    calibration: Reliability
    auroc: Estimate | None = None  # the mean of each class against the rest, given two or more
    class_auroc: dict[str, Estimate] = {}

    @property
    def chance(self) -> float:
        """The balanced accuracy of always naming one class."""
        return 100 / len(self.sensitivity)


def score(labels: Sequence[str], answers: Answers, patients: Sequence[str]) -> Figures:
    """An image counts as an error if the model lacks its class, or does not classify it."""
    truth, people = np.array(labels), np.unique(patients, return_inverse=True)[1]
    predictions, hits = answers.predictions(labels), answers.hits(labels)
    counts = dict(sorted(Counter(labels).items()))

    def by_class(names: NDArray[np.str_], classes: Iterable[str]) -> dict[str, Estimate]:
        return {name: share(hits[names == name], people[names == name]) for name in classes}

    def auroc(classes: list[str]) -> Estimate:
        scores = np.stack([answers.score_of(name) for name in classes], axis=1)
        return ranking(scores, truth[:, None] == classes, people)

    balanced, accuracy = share(hits, people, truth), share(hits, people)
    sensitivity = by_class(truth, counts)
    class_auroc = {name: auroc([name]) for name in counts if len(counts) > 1}
    mean_auroc = auroc(list(counts)) if class_auroc else None
    return Figures(
        metrics=Metrics(
            images=len(truth),
            accuracy=accuracy.value,
            always_majority=100 * max(counts.values()) / len(truth),
            balanced_accuracy=balanced.value,
            auroc=mean_auroc.value if mean_auroc else None,
            counts=counts,
            sensitivity={name: found.value for name, found in sensitivity.items()},
            class_auroc={name: found.value for name, found in class_auroc.items()},
        ),
        balanced_accuracy=balanced,
        accuracy=accuracy,
        sensitivity=sensitivity,
        precision=by_class(predictions, np.unique(predictions[answers.is_classified]).tolist()),
        confusion={name: Counter(predictions[truth == name].tolist()) for name in counts},
        calibration=Reliability.of(answers.confidences, hits),
        auroc=mean_auroc,
        class_auroc=class_auroc,
    )


def find_melanoma(classes: Iterable[str]) -> str:
    """Its name among the classes, or else the empty string."""
    return next((name for name in classes if fold(name) in ("mel", "melanoma")), "")
