"""The description that a bundle and an ONNX model both carry."""

from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, model_validator

from locum.common.data.form import Form
from locum.common.data.marks import match_findings
from locum.common.data.splits import SplitRule
from locum.common.data.text import match_classes
from locum.common.method.settings import Architecture, Augmentation, Share
from locum.common.migrations.format_1 import Format1, check_figures
from locum.common.model.provenance import Step
from locum.common.names import SiteName
from locum.common.record import Record
from locum.common.scoring.alerts import Alert, raised
from locum.common.scoring.learned_from import LearnedFrom
from locum.common.scoring.recalibration import Recalibration
from locum.common.scoring.validation import NOT_MEASURED, Validation

MANIFEST_KEY = "locum"
MAX_CLASSES = 1000
NO_SHARE = 1e-6  # of a class that is never named, since a prior cannot be zero
# A distance of 1 holds 95% of the site's own images. Beyond this lie blanks, noise and pictures
# of another kind.
FOREIGN_DISTANCE = 2.0
# The same for a model that no site has adapted. Its 1 holds only the source's cameras, and another
# camera lies farther out. Each limit is the least multiple of 0.5 that took under 1% of every class
# for foreign, among the validation images of the sites or of the sources.
# docs/workstation.md has the shares of the test images.
_UNADAPTED_FOREIGN_DISTANCE = 3.0
NOTICE = "Research software, not a certified medical device. Do not base a diagnosis on it."

Preprocessing = Literal["upright-rgb-stretch-bilinear", "upright-rgb-framed"]


class Calibration(Record):
    temperature: PositiveFloat  # by which the head's logits are divided
    prior: tuple[PositiveFloat, ...]  # the class shares that the probabilities assume
    decision_prior: tuple[PositiveFloat, ...]  # the flatter shares that the prediction assumes

    def under(
        self, prior: Sequence[float], probabilities: NDArray[np.floating]
    ) -> NDArray[np.floating]:
        """The probabilities as they would be under another prior."""
        weighted = probabilities * np.divide(prior, self.prior)
        return weighted / weighted.sum(axis=-1, keepdims=True)

    def decide(self, probabilities: NDArray[np.floating]) -> NDArray[np.intp]:
        """The predicted classes. Under the full prior, a rare class would seldom be named."""
        return np.argmax(self.under(self.decision_prior, probabilities), axis=-1)


class Agreement(Record):
    """Of an int8 model's predictions with fp32's, in per cent."""

    images: int
    overall: float
    by_class: dict[str, float]


class KnownAnswer(Record):
    probabilities: tuple[float, ...]
    distance: float


def _preprocessing(fields: dict[str, Any]) -> Preprocessing:
    is_framed = "model" in fields and fields["model"].framing
    return "upright-rgb-framed" if is_framed else "upright-rgb-stretch-bilinear"


class Manifest(Record):
    format_version: int = 3
    classes: tuple[str, ...] = Field(min_length=1, max_length=MAX_CLASSES)
    # Whether an image may have any number of the classes. Each probability and each share is then
    # that of one finding's being present, and they do not add up to 1.
    findings: bool = False
    model: Architecture
    preprocessing: Preprocessing = Field(default_factory=_preprocessing)
    # How the source was split and varied. RAP goes on in the same way.
    split_rule: SplitRule = "by patient"
    augmentation: Augmentation | None = None  # if it was recorded
    head_share: Share = 1  # of the evidence, beside the guides'
    extractor_hash: str
    calibration: Calibration
    rap_rounds: int = 0
    sites: tuple[SiteName, ...] = ()  # those that the head has visited, in order
    pool_sites: int = 0  # the hospitals whose labels are in the pool
    added: tuple[str, ...] = ()  # classes that the source lacks, and the pool has
    added_here: tuple[str, ...] = ()  # those of which the model's own site gave examples
    adapted_to: SiteName | None = None  # the site whose own model this is
    shared_manifest: "Manifest | None" = None  # of the shared model within a site's bundle
    format_1: Format1 | None = None  # which only common/migrations reads
    titles: dict[str, str] = {}  # readable names, by class
    alerts: dict[str, Alert] = {}
    uncertain_margin: Share = 0.1  # the lead below which a prediction is too close to call
    source_validation: float | None = None  # its headline figure, before any adaptation
    learned_from: LearnedFrom | None = None  # of a site's own model, never of a shared one
    provenance: tuple[Step, ...] = ()  # each command that made it, the source's first
    # The marks of the images behind the shared model, which no score may count.
    trained_on: tuple[str, ...] = ()
    calibrated_on: tuple[str, ...] = ()
    tuned_on: tuple[str, ...] = ()  # the same of a site's images that set its alerts
    recalibration: Recalibration | None = None  # by their labels, and applied after the network
    # The rest are set by export.
    intended_use: str | None = None
    validation: Validation | None = None
    agreement: Agreement | None = None
    known_answer: KnownAnswer | None = None

    @property
    def source_classes(self) -> tuple[str, ...]:
        return self.classes[: -len({*self.added, *self.added_here}) or None]

    @property
    def shared_classes(self) -> tuple[str, ...]:
        return self.source_classes + self.added

    @property
    def held_back(self) -> tuple[str, ...]:
        """The classes that its site seems not to see, and that it names only on strong evidence."""
        shares = self.calibration.decision_prior
        even = 0.5 if self.findings else max(shares)
        low = (n for n, s in zip(self.classes, shares, strict=True) if s < even / 2)
        return tuple(low) if self.adapted_to else ()

    @property
    def held_back_notice(self) -> str:
        """A sentence for the user, or nothing."""
        if not self.held_back:
            return ""
        return (
            f"The site seems to see little or no {', '.join(map(self.title, self.held_back))}, so "
            "the model holds these classes back, and names them only on strong evidence. If the "
            "site does see one, label an image of it, or list it in the case mix."
        )

    @property
    def thresholds(self) -> NDArray[np.floating]:
        """For each finding, the network's probability above which it is called present."""
        prior, leaning = np.array(self.calibration.prior), np.array(self.calibration.decision_prior)
        return prior * (1 - leaning) / (prior * (1 - leaning) + (1 - prior) * leaning)

    def decide(self, probabilities: NDArray[np.floating]) -> NDArray[np.intp] | NDArray[np.bool_]:
        """What it names, from the network's (N, classes) probabilities, before `reported`.

        That is (N,) indices into the classes or, with findings, (N, classes) marks of presence.
        """
        if self.findings:
            return probabilities > self.thresholds
        return self.calibration.decide(probabilities)

    def with_classes(self, added: tuple[str, ...], withdrawn: tuple[str, ...] = ()) -> Self:
        """With these after the source's, each of average share unless it is withdrawn."""
        source, calibration = self.source_classes, self.calibration
        if source == self.classes and not added:
            return self

        def resized(shares: tuple[float, ...]) -> tuple[float, ...]:
            values = np.pad(shares[: len(source)], (0, len(added)), mode="mean")
            values[[name in withdrawn for name in source + added]] = NO_SHARE
            return tuple((values if self.findings else values / values.sum()).tolist())

        calibration = Calibration(
            temperature=calibration.temperature,
            prior=resized(calibration.prior),
            decision_prior=resized(calibration.decision_prior),
        )
        entries = {"classes": source + added, "added": added, "added_here": ()}
        return self.model_copy(update={**entries, "calibration": calibration})

    def described(self, **entries: object) -> Self:
        return self.model_copy(update=entries)

    def after(self, step: Step) -> Self:
        """With one more step on its record."""
        return self.described(provenance=(*self.provenance, step))

    def as_judged(self, judged: "Manifest") -> Self:
        """With all that a site's labelled patients have since given the same model."""
        names = ("validation", "alerts", "recalibration", "tuned_on")
        return self.described(**{name: getattr(judged, name) for name in names})

    def reported(self, probabilities: NDArray[np.floating]) -> NDArray[np.floating]:
        """The network's probabilities as a person is to see them."""
        return self.recalibration(probabilities) if self.recalibration else probabilities

    def taught_by(self, but_for_calibration: bool = False) -> set[str]:
        """The marks of the labelled images that it learned from."""
        own = self.learned_from.image_marks if self.learned_from else ()
        return {*self.trained_on, *(() if but_for_calibration else self.calibrated_on), *own}

    def is_foreign(self, distances: NDArray[np.floating]) -> NDArray[np.bool_]:
        """Whether each image lies so far off as to be a picture of another kind."""
        limit = FOREIGN_DISTANCE if self.adapted_to else _UNADAPTED_FOREIGN_DISTANCE
        return ~(distances <= limit)

    def for_workstations(self) -> Self:
        learned_from = self.learned_from and self.learned_from.for_workstations()
        return self.model_copy(update={"shared_manifest": None, "learned_from": learned_from})

    def without_marks(self) -> Self:
        """As a description alone, by which no image or patient can be recognised."""
        none = {"image_marks": (), "patient_marks": ()}
        learned_from = self.learned_from and self.learned_from.model_copy(update=none)
        marks = dict.fromkeys(("trained_on", "calibrated_on", "tuned_on"), ())
        return self.described(shared_manifest=None, learned_from=learned_from, **marks)

    @property
    def form(self) -> Form:
        return self.model.form

    @property
    def volumes(self) -> bool:
        return self.model.volumes

    @property
    def precision(self) -> str:
        return "int8" if self.agreement else "fp32"

    def spelled(self, names: Iterable[str]) -> list[str]:
        """As its classes are. A name that it lacks stays as it is."""
        return (match_findings if self.findings else match_classes)(names, self.classes)

    def title(self, name: str) -> str:
        return self.titles.get(name, name)

    @property
    def is_validated(self) -> bool:
        """Whether it beat chance on some site's labelled images. Show it only with `standing`."""
        return bool(self.validation and self.validation.beats_chance)

    @property
    def standing(self) -> str:
        """What was measured of it at a site, where and when, or that nothing was."""
        return str(self.validation or NOT_MEASURED)

    def alerting(self, probabilities: NDArray[np.floating]) -> tuple[str, ...]:
        """The classes whose alert one image raises."""
        critical = (name for name in self.classes if name in self.alerts)
        return tuple(name for name in critical if raised(self, name, probabilities))

    def unused_site_name(self) -> str:
        names = (f"site-{number}" for number in count(len(self.sites) + 1))
        return next(name for name in names if name not in self.sites)

    @model_validator(mode="after")
    def _one_share_per_class(self) -> Self:
        shares = [self.calibration.prior, self.calibration.decision_prior]
        shares += [self.recalibration.bias] if self.recalibration else []
        if any(len(row) != len(self.classes) for row in shares):
            raise ValueError("the calibration needs one figure for each class")
        if self.findings and max(*self.calibration.prior, *self.calibration.decision_prior) >= 1:
            raise ValueError("a finding's prevalence must be less than 1")
        check_figures(self)
        if len(self.source_classes) < (1 if self.findings else 2):
            raise ValueError("the source needs two classes, or one finding")
        later = self.classes[len(self.source_classes) :]
        if {*later} != {*self.added, *self.added_here}:
            raise ValueError("every class after the source's needs a guide")
        return self
