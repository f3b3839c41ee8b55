"""Everything that is measured of one model on labelled images, each figure with its interval."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from locum.common.record import Record
from locum.common.scoring.intervals import Estimate, ranking, share
from locum.common.scoring.metrics import Metrics, counted_classes, match_classes, score

if TYPE_CHECKING:
    from locum.common.model.manifest import Manifest

_BINS = 10


class Case(NamedTuple):
    image: str  # its path or name
    label: str
    patient: str  # an image that names none stands for a patient of its own


@dataclass(frozen=True)
class Answers:
    """One model's probabilities, a row for each case."""

    manifest: "Manifest"
    probabilities: NDArray[np.floating]

    def chosen(self) -> NDArray[np.intp]:
        return self.manifest.calibration.decide(self.probabilities)

    def predictions(self, labels: Sequence[str]) -> NDArray[np.str_]:
        """Spelled as the labels are, so that two models' classes can be set side by side."""
        return np.array(match_classes(self.manifest.classes, sorted(set(labels))))[self.chosen()]

    def probability_of(self, label: str) -> NDArray[np.floating]:
        """Zero for a class that the model lacks."""
        classes = np.array(match_classes(self.manifest.classes, [label]))
        return self.probabilities[:, classes == label].sum(axis=1)

    def confidences(self) -> NDArray[np.floating]:
        return self.probabilities[np.arange(len(self.probabilities)), self.chosen()]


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


class Figures(Record):
    """In per cent."""

    metrics: Metrics  # without intervals
    balanced_accuracy: Estimate  # the mean sensitivity over `counted_classes`
    accuracy: Estimate
    sensitivity: dict[str, Estimate]  # by label
    precision: dict[str, Estimate]  # by each class that was predicted
    confusion: dict[str, dict[str, int]]  # images, by label and then by prediction, without zeros
    calibration: Reliability
    auroc: Estimate | None = None  # the mean over `counted_classes`, given two labels or more
    class_auroc: dict[str, Estimate] = {}

    @classmethod
    def of(cls, cases: Sequence[Case], answers: Answers) -> Self:
        labels = [case.label for case in cases]
        truth, patients = np.array(labels), np.array([case.patient for case in cases])
        predictions = answers.predictions(labels)
        hits = predictions == truth
        counts = Counter(labels)
        counted = np.isin(truth, counted_classes(counts))

        def by_class(names: NDArray[np.str_]) -> dict[str, Estimate]:
            rows = {name: names == name for name in np.unique(names).tolist()}
            return {name: share(hits[row], patients[row]) for name, row in rows.items()}

        def auroc(names: Sequence[str]) -> Estimate:
            scores = np.stack([answers.probability_of(name) for name in names], axis=1)
            return ranking(scores, truth[:, None] == names, patients)

        return cls(
            metrics=score(labels, answers.probabilities, answers.manifest),
            balanced_accuracy=share(hits[counted], patients[counted], truth[counted]),
            accuracy=share(hits, patients),
            sensitivity=by_class(truth),
            precision=by_class(predictions),
            auroc=auroc(counted_classes(counts)) if len(counts) > 1 else None,
            class_auroc={name: auroc([name]) for name in counts if len(counts) > 1},
            confusion={
                name: Counter(predictions[truth == name].tolist()) for name in sorted(set(labels))
            },
            calibration=Reliability.of(answers.confidences(), hits),
        )
