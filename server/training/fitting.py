"""Guides and calibration for a trained extractor and head."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from torch import Tensor

from locum.common.data.table import ImageTable
from locum.common.data.text import match_classes
from locum.common.errors import InputError, LocumError
from locum.common.method.calibration import decision_prior, fit_temperature
from locum.common.method.extractor import Extractor
from locum.common.method.guides import SourceGuides
from locum.common.method.head import Head
from locum.common.method.linear import Linear
from locum.common.method.quantizer import Quantizer
from locum.common.method.settings import Architecture, Augmentation, TrainSettings
from locum.common.model.bundle import Bundle
from locum.common.model.manifest import Calibration, Manifest
from locum.common.model.shared import SharedModel
from locum.common.scoring.alerts import DEFAULT_SENSITIVITY, fit_alerts
from locum.common.scoring.intervals import Estimate
from locum.common.scoring.learned_from import image_marks
from locum.common.scoring.scores import Answers, find_melanoma, score
from locum.server.training.source_data import SourceData
from locum.server.training.views import Views

T = TypeVar("T")


@dataclass(frozen=True)
class SourceFeatures:
    """One extractor's features of the source's images, and of their varied copies."""

    data: SourceData
    extractor: Extractor
    train: Views
    val: Views

    def guides(self) -> SourceGuides:
        """From the train split, with their radius from the val split."""
        train, classes = self.train, len(self.data.classes)
        if not train.values.isfinite().all():
            raise LocumError("Training diverged. Lower the learning rate.")
        guides = SourceGuides.fit(
            train.values, train.labels, classes, self.extractor.hash, train.weights
        )
        return guides.with_radius(self.val.plain)

    def uncalibrated(
        self, head: Head, architecture: Architecture, augmentation: Augmentation
    ) -> SharedModel:
        """A model that gives the head's own probabilities."""
        guides, classes = self.guides(), self.data.classes
        equal = (1 / len(classes),) * len(classes)
        manifest = Manifest(
            classes=classes,
            model=architecture,
            split_rule=self.data.split_rule,
            augmentation=augmentation,
            extractor_hash=guides.extractor,
            calibration=Calibration(temperature=1, prior=equal, decision_prior=equal),
        )
        quantizer = Quantizer(self.extractor.width, architecture.bottleneck)
        linear = Linear.zero(self.extractor.width, len(classes))
        return SharedModel(manifest, self.extractor, head, quantizer, guides, linear)

    @torch.no_grad()
    def calibrate(self, model: SharedModel, head_share: float) -> SharedModel:
        """Blend the head's evidence with the guides', each at the temperature that suits it."""
        features, labels, shares = self.val.values, self.val.labels, model.guides.shares

        def temperature(evidence: Tensor) -> float:
            return fit_temperature(evidence, labels, shares, self.val.weights)

        logits, discriminant = model.head(features).class_logits, model.guides.discriminant
        scale = head_share / temperature(logits)
        linear = (1 - head_share) / temperature(discriminant(features)) * discriminant.centred()
        overall = temperature(scale * logits + linear(features))
        calibration = Calibration(
            temperature=overall / scale,
            prior=tuple(shares.tolist()),
            decision_prior=tuple(decision_prior(shares).tolist()),
        )
        model = model.described(calibration=calibration, head_share=head_share)
        return replace(model, linear=1 / overall * linear)

    def describe(
        self, model: SharedModel, titles: Mapping[str, str], alerts: Mapping[str, float]
    ) -> SharedModel:
        """With readable names, the images that taught it, and its score and alerts from val."""
        val, probabilities = self.data.val.table, model.probabilities(self.val.plain).numpy()
        return model.described(
            titles=dict(titles),
            alerts=fit_alerts(
                model.manifest, alerts, val.labels, probabilities, "source", val.groups
            ),
            source_validation=self.score(model).value,
            trained_on=image_marks([*model.manifest.trained_on, *self.data.train.table.digests]),
            calibrated_on=image_marks(val.digests),
        )

    def score(self, model: SharedModel) -> Estimate:
        """Balanced accuracy on the val split."""
        return validate(model, self.val.plain, self.data.val.table)


def by_class(given: Mapping[str, T], classes: Sequence[str], key: str) -> dict[str, T]:
    """A setting's table, with its keys spelled as the classes are."""
    names = match_classes(given, classes)
    if odd := [name for name in names if name not in classes or names.count(name) > 1]:
        raise InputError(
            f"{key} has an unknown or repeated class, '{odd[0]}'. "
            f"The classes are {', '.join(classes)}."
        )
    return dict(zip(names, given.values(), strict=True))


def critical_classes(settings: TrainSettings, classes: Sequence[str]) -> dict[str, float]:
    if settings.alerts is not None:
        return by_class(settings.alerts, classes, "train.alerts")
    return {melanoma: DEFAULT_SENSITIVITY} if (melanoma := find_melanoma(classes)) else {}


def validate(model: Bundle, features: Tensor, table: ImageTable) -> Estimate:
    """Balanced accuracy."""
    answers = Answers.of(model.manifest, model.probabilities(features).numpy())
    return score(table.labels, answers, table.groups).balanced_accuracy
