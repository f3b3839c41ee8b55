"""The one scorer: labels, probabilities and patients in, and figures with their intervals out."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from locum.common.data.marks import ABSENT, PRESENT, UNKNOWN, mark_matrix, names_of
from locum.common.data.text import fold
from locum.common.record import Record
from locum.common.scoring.answers import NOT_CLASSIFIED as NOT_CLASSIFIED
from locum.common.scoring.answers import Answers as Answers
from locum.common.scoring.intervals import Estimate, plain_mean, ranking, share

MIN_IMAGES = 10  # with a finding, and as many without, for it to count in a mean
_BINS = 10
_SUREST = 1e-7  # the least probability that the log loss takes a model at its word for


def measure_of(findings: bool) -> str:
    """The name of the figure on which a verdict rests."""
    return "mean AUROC" if findings else "balanced accuracy"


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
    findings: bool = False

    @property
    def headline(self) -> float:
        """The balanced accuracy, or with findings the mean AUROC."""
        if self.findings:
            return 50 if self.auroc is None else self.auroc
        return self.balanced_accuracy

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
    """In per cent. The two means cover every class that has a case, or the `averaged` findings.

    With findings, accuracy and calibration count the known marks, and not the images.
    """

    metrics: Metrics
    balanced_accuracy: Estimate  # the mean sensitivity, and of findings the mean specificity too
    accuracy: Estimate
    sensitivity: dict[str, Estimate]  # by label
    precision: dict[str, Estimate]  # by each class that was predicted
    confusion: dict[str, dict[str, int]]  # images, by label and then by prediction, without zeros
    calibration: Reliability
    auroc: Estimate | None = None  # the mean of each class against the rest, given two or more
    class_auroc: dict[str, Estimate] = {}
    # The rest are of findings alone.
    specificity: dict[str, Estimate] = {}
    absent: dict[str, int] = {}  # the images that are known not to have each
    averaged: tuple[str, ...] = ()
    log_loss: Estimate | None = None  # a plain number, and 0 at best
    unanswered: int = 0  # images

    @property
    def findings(self) -> bool:
        return self.metrics.findings

    @property
    def measure(self) -> str:
        return measure_of(self.findings)

    @property
    def headline(self) -> Estimate:
        """The figure that `measure` names."""
        if self.findings:
            return self.auroc or Estimate(value=50, low=0, high=100)
        return self.balanced_accuracy

    @property
    def unclassified(self) -> int:
        """The images that the model took for pictures of another kind."""
        return self.unanswered or sum(row.get(NOT_CLASSIFIED, 0) for row in self.confusion.values())

    @property
    def chance(self) -> float:
        """The headline of always giving one answer."""
        return 50 if self.findings else 100 / len(self.sensitivity)


def score(labels: Sequence[str], answers: Answers, patients: Sequence[str]) -> Figures:
    """An image counts as an error if the model lacks its class, or does not classify it.

    With findings, unknown marks are left out, and such an image counts as given no finding.
    """
    if answers.findings:
        return _score_findings(labels, answers, np.unique(patients, return_inverse=True)[1])
    truth, people = np.array(labels), np.unique(patients, return_inverse=True)[1]
    predictions, hits = answers.predictions(labels), answers.hits(labels)
    counts = dict(sorted(Counter(labels).items()))

    def by_class(names: NDArray[np.str_], classes: Iterable[str]) -> dict[str, Estimate]:
        return {name: share(hits[names == name], people[names == name]) for name in classes}

    def auroc(classes: list[str]) -> Estimate:
        return ranking(answers.scores_of(classes), truth[:, None] == classes, people)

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


def averaged_findings(marks: NDArray[np.int8]) -> NDArray[np.bool_]:
    """The columns that a mean covers: those with enough of both marks, or else with any of both.

    The AUROC of two or three cases is mostly chance, and would drown the others.
    """
    fewer = np.minimum((marks == PRESENT).sum(axis=0), (marks == ABSENT).sum(axis=0))
    return np.asarray(fewer >= (MIN_IMAGES if (fewer >= MIN_IMAGES).any() else 1))


def _score_findings(labels: Sequence[str], answers: Answers, people: NDArray[np.intp]) -> Figures:
    marks = mark_matrix(labels, names := names_of(labels))
    present, absent, in_mean = marks == PRESENT, marks == ABSENT, averaged_findings(marks)
    called = np.stack([answers.calls(name) for name in names], axis=1)
    given = np.stack([answers.probability_of(name) for name in names], axis=1).astype(float)
    scores, known, hits = answers.scores_of(names), marks != UNKNOWN, called == present
    who = np.broadcast_to(people[:, None], marks.shape)

    def right_among(cells: NDArray[np.bool_]) -> dict[str, Estimate]:
        columns = zip(names, hits.T, cells.T, strict=True)
        return {name: share(hit[rows], people[rows]) for name, hit, rows in columns if rows.any()}

    def counted(cells: NDArray[np.bool_]) -> dict[str, int]:
        return {n: count for n, count in zip(names, cells.sum(0).tolist(), strict=True) if count}

    sensitivity, specificity = right_among(present), right_among(absent)
    class_auroc = {
        name: ranking(scores[:, [place]], marks[:, [place]], people)
        for place, name in enumerate(names)
        if name in sensitivity and name in specificity
    }
    auroc = ranking(scores[:, in_mean], marks[:, in_mean], people) if class_auroc else None
    cells, sides = known & (in_mean | (not class_auroc)), 2 * np.arange(len(names)) + marks
    balanced, accuracy = (
        share(hits[cells], who[cells], sides[cells]),
        share(hits[known], who[known]),
    )
    answered = known & (given > 0)
    losses = -np.log(np.maximum(np.where(present, given, 1 - given), _SUREST))[answered]
    return Figures(
        metrics=Metrics(
            images=len(labels),
            accuracy=accuracy.value,
            always_majority=100 * np.maximum(present.sum(0), absent.sum(0)).sum() / known.sum(),
            balanced_accuracy=balanced.value,
            auroc=auroc.value if auroc else None,
            counts=counted(present),
            sensitivity={name: found.value for name, found in sensitivity.items()},
            class_auroc={name: found.value for name, found in class_auroc.items()},
            findings=True,
        ),
        balanced_accuracy=balanced,
        accuracy=accuracy,
        sensitivity=sensitivity,
        specificity=specificity,
        precision=right_among(called & known),
        confusion={},
        calibration=Reliability.of(given[known], present[known]),
        auroc=auroc,
        class_auroc=class_auroc,
        absent=counted(absent),
        averaged=tuple(name for name, counts in zip(names, in_mean, strict=True) if counts),
        log_loss=plain_mean(losses, who[answered]) if len(losses) else None,
        unanswered=(~answers.is_classified).sum(),
    )


def find_melanoma(classes: Iterable[str]) -> str:
    """Its name among the classes, or else the empty string."""
    return next((name for name in classes if fold(name) in ("mel", "melanoma")), "")
