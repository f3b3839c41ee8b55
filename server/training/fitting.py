"""Guides and calibration for a trained extractor and head."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

import torch
from torch import Tensor

from locum.common.data.table import ImageTable
from locum.common.data.text import match_classes
from locum.common.errors import InputError, LocumError
from locum.common.method.calibration import decision_prior, fit_temperature
from locum.common.method.extractor import Extractor
from locum.common.method.findings import guides_type
from locum.common.method.guides import FAMILIAR_SHARE, SourceGuides
from locum.common.method.head import Head
from locum.common.method.linear import Linear
from locum.common.method.quantizer import Quantizer
from locum.common.method.questions import members_of
from locum.common.method.settings import Architecture, Augmentation, TrainSettings
from locum.common.model.labelling import patient_numbers
from locum.common.model.manifest import Calibration, Manifest
from locum.common.model.shared import SharedModel
from locum.common.scoring.alerts import DEFAULT_SENSITIVITY, fit_alerts
from locum.common.scoring.intervals import Estimate
from locum.common.scoring.learned_from import image_marks
from locum.common.scoring.scores import Answers, find_melanoma, score
from locum.server.training.source_data import SourceData
from locum.server.training.views import Views, feature_views

T = TypeVar("T")

FOLDS = 5


@dataclass(frozen=True)
class SourceFeatures:
    """One extractor's features of the source's images, and of their varied copies.

    The guides learn from both splits. Whatever is measured on the val split is therefore measured
    out of fold: each of its patients meets guides that were fitted without that patient's fold.

    With 20 images a class, learning from all and not from 14 added 4.5 ± 1.9 points of balanced
    accuracy on skin, 0.9 ± 0.8 on blood and 1.5 ± 1.2 on chest. Those are the guides' on the
    source's test split, with 95% intervals over eight draws.
    """

    data: SourceData
    extractor: Extractor
    train: Views
    val: Views

    @classmethod
    def of(
        cls, data: SourceData, extractor: Extractor, preset: Augmentation, cache: Path | None
    ) -> Self:
        return cls(data, extractor, *feature_views(data, extractor, preset, cache))

    @cached_property
    def guides(self) -> SourceGuides:
        """Within their radius lie most images that they have not seen."""
        distances = self._out_of_fold(lambda guides, rows: guides.distances(rows).amin(dim=1))
        radius = distances[: self.val.images].quantile(FAMILIAR_SHARE)
        return self._fit(torch.ones(len(self.val.labels), dtype=torch.bool)).within(radius)

    @cached_property
    def _folds(self) -> list[tuple[Tensor, SourceGuides]]:
        """Rows of the val views, and the guides of all other rows."""
        table, firsts = self.data.val.table, dict[str, int]()
        # By class, so that each is spread over the folds, and by pixels, so that no name counts.
        for row in sorted(table, key=lambda row: (row.label, row.digest)):
            firsts.setdefault(row.group, len(firsts))
        folds = torch.tensor([firsts[group] % FOLDS for group in table.groups])[self.val.origins]
        return [(folds == fold, self._fit(folds != fold)) for fold in folds.unique()]

    def _fit(self, rows: Tensor) -> SourceGuides:
        """To the train split, and these rows of the val views."""
        data, train, val = self.data, self.train, self.val
        values = torch.cat([train.values, val.values[rows]])
        if not values.isfinite().all():
            raise LocumError("Training diverged. Lower the learning rate.")
        labels = torch.cat([train.labels, val.labels[rows]])
        weights = torch.cat([train.weights, val.weights[rows]])
        kind = guides_type(data.questions.findings)
        guides = kind.fit(values, labels, data.guides, self._hash, weights)
        patients = patient_numbers(ImageTable([*data.train.table, *data.val.table]))
        origins = torch.cat([train.origins, train.images + val.origins[rows]])
        return guides.denoised(values, labels, patients[origins], weights)

    @cached_property
    def _hash(self) -> str:
        return self.extractor.hash

    def _out_of_fold(self, measure: Callable[[SourceGuides, Tensor], Tensor]) -> Tensor:
        """A row for each of the val views."""
        parts = [measure(guides, self.val.values[rows]) for rows, guides in self._folds]
        places = torch.cat([rows.nonzero()[:, 0] for rows, _ in self._folds])
        return torch.cat(parts)[places.argsort()]

    @torch.no_grad()
    def probabilities(self, model: SharedModel) -> Tensor:
        """Of the val images, under a model on this extractor that has not learned from them."""
        manifest, means = model.manifest, model.guides.means
        is_foreign = manifest.model.imported and not manifest.rap_rounds  # a checkpoint's layer
        is_unseen = set(manifest.trained_on).isdisjoint(image_marks(self.data.val.table.digests))
        if is_unseen or (is_foreign and manifest.findings):  # Such guides follow that layer.
            return model.probabilities(self.val.plain)
        own, scores = model.linear.centred()(means), model.guides.discriminant.centred()(means)
        weight = float((own * scores).sum() / scores.square().sum().clamp(min=1e-12))

        def without_them(guides: SourceGuides, features: Tensor) -> Tensor:
            linear = model.linear if is_foreign else weight * guides.discriminant.centred()
            guides = guides.within(model.guides.radius)
            return replace(model, guides=guides, linear=linear).probabilities(features)

        return self._out_of_fold(without_them)[: self.val.images]

    def uncalibrated(
        self, head: Head, architecture: Architecture, augmentation: Augmentation
    ) -> SharedModel:
        """A model that gives the head's own probabilities."""
        guides, classes = self.guides, self.data.classes
        equal = (1 / guides.questions.apart(guides.counts).shape[1],) * len(classes)
        manifest = Manifest(
            classes=classes,
            findings=guides.questions.findings,
            model=architecture,
            split_rule=self.data.split_rule,
            augmentation=augmentation,
            extractor_hash=guides.extractor,
            calibration=Calibration(temperature=1, prior=equal, decision_prior=equal),
        )
        quantizer = Quantizer(self.extractor.width, architecture.bottleneck)
        linear = Linear.zero(self.extractor.width, len(guides.means))
        return SharedModel(manifest, self.extractor, head, quantizer, guides, linear)

    @torch.no_grad()
    def calibrate(self, model: SharedModel, head_share: float) -> SharedModel:
        """Blend the head's evidence with the guides', each at the temperature that suits it."""
        questions, shares = model.questions, model.guides.shares
        members = members_of(self.val.labels, len(shares))
        rows, asked, labels = questions.apart(members).nonzero().T
        prior, weights = questions.apart(shares)[asked], self.val.weights[rows]

        def temperature(evidence: Tensor) -> float:
            return fit_temperature(questions.apart(evidence)[rows, asked], labels, prior, weights)

        logits = model.head(self.val.values).class_logits
        scores = self._out_of_fold(lambda guides, rows: guides.discriminant.centred()(rows))
        scale = head_share / temperature(logits)
        weight = (1 - head_share) / temperature(scores)
        overall = temperature(scale * logits + weight * scores)
        leaning = torch.full_like(shares, 0.5) if questions.findings else decision_prior(shares)
        calibration = Calibration(
            temperature=overall / scale,
            prior=tuple(questions.of_classes(shares).tolist()),
            decision_prior=tuple(questions.of_classes(leaning).tolist()),
        )
        model = model.described(calibration=calibration, head_share=head_share)
        return replace(model, linear=weight / overall * model.guides.discriminant.centred())

    def describe(
        self, model: SharedModel, titles: Mapping[str, str], alerts: Mapping[str, float]
    ) -> SharedModel:
        """With readable names, the images that taught it, and its score and alerts from val."""
        val = self.data.val.table
        taught = [*model.manifest.trained_on, *self.data.train.table.digests, *val.digests]
        model = model.described(trained_on=image_marks(taught))
        probabilities = self.probabilities(model).numpy()
        return model.described(
            titles=dict(titles),
            alerts=fit_alerts(
                model.manifest, alerts, val.labels, probabilities, "source", val.groups
            ),
            source_validation=self.score(model).value,
            calibrated_on=image_marks(val.digests),
        )

    def score(self, model: SharedModel) -> Estimate:
        """On the val split: the balanced accuracy, or the mean AUROC of findings."""
        table, answers = self.data.val.table, self.probabilities(model).numpy()
        return score(table.labels, Answers.of(model.manifest, answers), table.groups).headline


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
