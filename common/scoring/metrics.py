"""Figures of a classifier, in per cent."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from locum.common.data.text import class_key, fold
from locum.common.record import Record

if TYPE_CHECKING:
    from locum.common.model.manifest import Manifest

MIN_IMAGES_PER_CLASS = 10


class Metrics(Record):
    """The two means cover the classes with enough images, and are None when there is none."""

    images: int
    accuracy: float
    always_majority: float
    balanced_accuracy: float | None
    auroc: float | None
    counts: dict[str, int]
    sensitivity: dict[str, float]
    class_auroc: dict[str, float]

    def summary(self) -> dict[str, object]:
        """Every figure, and melanoma's under names of their own where that is a counted class."""
        counted = (name for name, count in self.counts.items() if count >= MIN_IMAGES_PER_CLASS)
        melanoma = find_melanoma(counted)
        figures = {
            **self.model_dump(),
            "melanoma_sensitivity": self.sensitivity.get(melanoma),
            "melanoma_auroc": self.class_auroc.get(melanoma),
        }
        return {k: round(v, 2) if isinstance(v, float) else v for k, v in figures.items()}


def counted_classes(counts: Mapping[str, int]) -> list[str]:
    """The classes that a verdict averages over. Rare ones count where fewer than two are common."""
    common = [name for name, count in counts.items() if count >= MIN_IMAGES_PER_CLASS]
    return common if len(common) > 1 else list(counts)


def find_melanoma(classes: Iterable[str]) -> str:
    """Its name among the classes, or else the empty string."""
    return next((name for name in classes if fold(name) in ("mel", "melanoma")), "")


def match_classes(labels: Iterable[str], classes: Sequence[str]) -> list[str]:
    """Spell each label as the model does. A label that the model lacks stays as it is."""
    spelling = {key(name): name for key in (class_key, fold) for name in classes}
    return [spelling.get(fold(label)) or spelling.get(class_key(label), label) for label in labels]


def auroc(scores: NDArray[np.floating], positive: NDArray[np.bool_]) -> float:
    """The chance that a positive outscores a negative."""
    return float(placements(scores, positive).mean())


def placements(scores: NDArray[np.floating], positive: NDArray[np.bool_]) -> NDArray[np.floating]:
    """For each positive, the share of the negatives that it outscores. A tie counts half."""
    negatives = np.sort(scores[~positive])
    below = np.searchsorted(negatives, scores[positive], "left")
    not_above = np.searchsorted(negatives, scores[positive], "right")
    return (below + not_above) / (2 * len(negatives))


def score(
    labels: Sequence[str], probabilities: NDArray[np.floating], manifest: "Manifest"
) -> Metrics:
    """Score a model's probabilities, and the predictions that its manifest makes of them."""
    predictions = np.array(manifest.classes)[manifest.calibration.decide(probabilities)]
    columns = dict(zip(manifest.classes, probabilities.T, strict=True))
    return _score(match_classes(labels, manifest.classes), predictions, columns)


def score_majority(labels: Sequence[str]) -> Metrics:
    """The floor: always answer the commonest of these labels."""
    [(commonest, _)] = Counter(labels).most_common(1)
    return _score(labels, np.full(len(labels), commonest), {})


def _score(
    labels: Sequence[str],
    predictions: NDArray[np.str_],
    columns: dict[str, NDArray[np.floating]],
) -> Metrics:
    truth = np.array(labels)
    counts = dict(sorted(Counter(labels).items()))
    correct = predictions == truth
    sensitivity = {name: 100 * float(correct[truth == name].mean()) for name in counts}
    class_auroc = {
        name: 100 * auroc(columns.get(name, np.zeros(len(truth))), truth == name)
        for name in counts
        if len(counts) > 1
    }

    def mean(figures: dict[str, float]) -> float | None:
        counted = [v for name, v in figures.items() if counts[name] >= MIN_IMAGES_PER_CLASS]
        return float(np.mean(counted)) if counted else None

    return Metrics(
        images=len(truth),
        accuracy=100 * float(correct.mean()),
        always_majority=100 * max(counts.values()) / len(truth),
        balanced_accuracy=mean(sensitivity),
        auroc=mean(class_auroc),
        counts=counts,
        sensitivity=sensitivity,
        class_auroc=class_auroc,
    )
