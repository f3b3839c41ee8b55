"""The server's half of a RAP round: average, learn from the source, refit the guides."""

import math
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import torch

from locum.common.method.calibration import floored
from locum.common.method.extractor import Extractor
from locum.common.method.guides import SiteGuides
from locum.common.method.questions import answers_in
from locum.common.method.rap import step_quantizer
from locum.common.method.settings import Augmentation, RapSettings
from locum.common.method.tail_training import (
    BATCH_SIZE,
    adam_steps,
    norm,
    rate_for,
    shortened,
    training_features,
)
from locum.common.model.shared import SharedModel
from locum.common.protocol.summands import Update
from locum.common.scoring.intervals import Estimate
from locum.common.study import Recipe
from locum.server.training.augmentation_choice import choose_augmentation
from locum.server.training.fitting import SourceFeatures
from locum.server.training.source_data import SourceData
from locum.server.training.views import Views, encode_views

_HEAD_RATE = 1e-4


@dataclass(frozen=True)
class Candidate:
    bundle: SharedModel
    validation: float
    source_loss: float | None


def apply_update(bundle: SharedModel, mean: Update) -> SharedModel:
    """A copy moved by the sites' mean update. Its guides are still the old extractor's."""
    extractor, quantizer = (
        bundle.extractor.with_tail(bundle.extractor.tail.copy()),
        deepcopy(bundle.quantizer),
    )
    with torch.no_grad():
        weights = extractor.tail.trainable()
        for name, change in mean.change(bundle).items():
            weights[name].add_(change.to(extractor.device))
    step_quantizer(quantizer, mean.gradient)
    return replace(bundle, extractor=extractor, head=deepcopy(bundle.head), quantizer=quantizer)


def learn_source(
    model: SharedModel, views: Views, settings: RapSettings, length: float
) -> list[float]:
    """Eq. 15's error on the source, in place. Returns each step's.

    The tail moves by `length` at most, which is how far the sites moved it. These steps hold the
    source in place: longer ones would make the tail better at the source, and worse elsewhere.

    The guides stay as the sites were given them, so that both train towards the same classes. A
    class is drawn as often as it occurs, and an image about once at most. Otherwise the tail learns
    a few images by heart, and their guide then lies where no other hospital's images do.
    """
    tail, evidence = model.extractor.tail, model.guide_weight * model.guides.discriminant
    cross_entropy, (origins, answers) = model.questions.cross_entropy, answers_in(views.labels)
    chances, prior = views.weights[origins], floored(model.guides.counts).log()
    encode, head_optimiser = (
        training_features(tail),
        torch.optim.Adam(model.head.parameters(), _HEAD_RATE),
    )
    weights, losses = tail.trainable(), []
    before = {name: weight.detach().clone() for name, weight in weights.items()}
    steps = min(settings.source_steps, math.ceil(views.images / BATCH_SIZE)) if length else 0
    rate = rate_for(tail, settings.outer_rate) * min(1, settings.local_steps / (steps or 1))
    for _ in adam_steps(weights, rate, steps):
        rows = torch.multinomial(chances, BATCH_SIZE, replacement=True)
        features, labels = encode(views.values[origins[rows]]), answers[rows]
        error = cross_entropy(evidence(features) + prior, labels)
        logits = model.head(features.detach()).class_logits
        head_optimiser.zero_grad()
        (error + cross_entropy(logits + prior, labels)).backward()
        head_optimiser.step()
        losses.append(error.item())
    with torch.no_grad():
        change = {name: weight - before[name] for name, weight in weights.items()}
        for name, part in shortened(change, length).items():
            weights[name].copy_(before[name] + part)
    return losses


class Aggregator:
    def __init__(
        self, data: SourceData, extractor: Extractor, recipe: Recipe, cache: Path | None = None
    ) -> None:
        self._data = data
        self._extractor = extractor  # of which only the encoder is used, and RAP never changes that
        self._recipe = recipe
        self._cache = cache
        self._views: tuple[Views, Views] | None = None
        self._latest: SourceFeatures | None = None

    def validate(self, model: SharedModel) -> float:
        """Balanced accuracy or mean AUROC on the source's val split, out of fold."""
        return self.estimate(model).value

    def estimate(self, model: SharedModel) -> Estimate:
        """The same with its interval."""
        return self._features(model).score(model)

    @torch.no_grad()
    def validate_head(self, model: SharedModel) -> float:
        """The plain accuracy of the head alone, in per cent."""
        rows, labels = answers_in(self._data.val.labels)
        logits = model.head(self._features(model).val.plain).class_logits[rows]
        named = model.questions.rivals(logits, labels).argmax(dim=1)
        return 100 * float((named == labels).float().mean())

    def _features(self, model: SharedModel) -> SourceFeatures:
        extractor = model.extractor.to(self._extractor.device)
        if not self._latest or self._latest.guides.extractor != extractor.hash:
            self._latest = SourceFeatures.of(
                self._data, extractor, self._preset(model), self._cache
            )
        return self._latest

    def _preset(self, model: SharedModel) -> Augmentation:
        """The bundle's own where it has one, or a radiograph might be mirrored."""
        setting = model.manifest.augmentation or self._recipe.train.augmentation
        return choose_augmentation(self._data.train, setting).preset

    def aggregate(self, model: SharedModel, mean: Update) -> Candidate:
        recipe, before, preset = self._recipe, model.with_pool(None).manifest, self._preset(model)
        train, _ = self._views = self._views or encode_views(
            self._data, self._extractor, preset, self._cache
        )
        moved = apply_update(model, mean)
        losses = learn_source(moved, train, recipe.rap, norm(mean.change(model)))
        features = self._features(moved)
        fitted = features.uncalibrated(moved.head, before.model, preset)
        fitted = features.calibrate(replace(fitted, quantizer=moved.quantizer), before.head_share)
        # The priors stay the source bundle's, so that every stage is compared at the same prior.
        temperature = {"temperature": fitted.manifest.calibration.temperature}
        fitted = fitted.described(
            calibration=before.calibration.model_copy(update=temperature),
            rap_rounds=before.rap_rounds + 1,
            sites=before.sites,
            trained_on=before.trained_on,
            provenance=before.provenance,
        )
        alerts = {name: alert.sensitivity for name, alert in before.alerts.items()}
        fitted = features.describe(fitted, before.titles, alerts)
        fitted = replace(fitted, site_guides=_carried_over(model, fitted))
        # A pool is measured from the source's guides, so it moves with them.
        fitted = fitted.with_pool(model.pool, model.manifest.pool_sites)
        validation = features.score(fitted).value
        return Candidate(fitted, validation, fmean(losses) if losses else None)


def _carried_over(old: SharedModel, new: SharedModel) -> dict[str, SiteGuides]:
    """The visited sites' guides, each moved as the source's guide of its class has moved."""
    moves = new.guides.means - old.guides.means
    return {
        site: replace(
            guides,
            extractor=new.manifest.extractor_hash,
            means=guides.means + moves * (guides.counts > 0)[:, None],
        )
        for site, guides in old.site_guides.items()
    }
