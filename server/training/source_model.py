"""The source model, from the labelled images that stay at the server."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from locum.common.method.backbones import fresh_tail
from locum.common.method.extractor import Extractor
from locum.common.method.head import Head
from locum.common.method.seeding import seeded
from locum.common.method.settings import Architecture
from locum.common.method.vision_transformer import BlockTail, columns_of
from locum.common.model.shared import SharedModel
from locum.common.scoring.intervals import Estimate
from locum.common.study import Recipe
from locum.common.system.progress import track
from locum.server.training.feature_choice import choose_features
from locum.server.training.fine_tuning import PERIOD, fine_tune
from locum.server.training.fitting import SourceFeatures, by_class, critical_classes
from locum.server.training.learner import Feed, Learner, learning_rate
from locum.server.training.pretrained import find_backbone, initial_extractor
from locum.server.training.source_data import SourceData
from locum.server.training.views import Views, encode_views

Losses = dict[str, list[float]]  # each term's mean over each period of steps


@dataclass(frozen=True)
class TrainedSource:
    model: SharedModel
    validation: Estimate  # balanced accuracy
    losses: Losses


def train_source(
    data: SourceData,
    recipe: Recipe,
    device: torch.device,
    cache: Path | None = None,
    views: tuple[Views, Views] | None = None,
) -> TrainedSource:
    """With a `cache` folder, the same call goes on where an interrupted one stopped.

    `views` spares a frozen encoder the encoding, where the caller has done it.
    """
    settings, architecture = recipe.train, find_backbone(recipe).architecture
    titles = by_class(settings.titles, data.classes, "train.titles")
    alerts = critical_classes(settings, data.classes)

    def new_head(extractor: Extractor) -> Head:
        return Head(extractor.own_width, architecture.bottleneck, len(data.classes))

    def encode(extractor: Extractor) -> tuple[Views, Views]:
        return encode_views(data, extractor, settings.augmentation, recipe.seed, cache)

    with seeded(recipe.seed):
        extractor = initial_extractor(recipe).to(device)
        if recipe.fine_tunes:
            head, checkpoint = new_head(extractor), cache and cache / "checkpoint.safetensors"
            losses = fine_tune(extractor, head, data, recipe, checkpoint)
        train, val = (each.features(extractor) for each in views or encode(extractor))
        if not recipe.fine_tunes:
            extractor, architecture, train, val = _fit_tail(extractor, architecture, train, val)
        features = SourceFeatures(data, extractor, train, val)
        if not recipe.fine_tunes:
            head = new_head(extractor)
            losses = _train_head(head, features, recipe)

    model = features.uncalibrated(head, architecture, settings.augmentation)
    model = features.calibrate(model, settings.head_share)
    model = model.described(provenance=(data.step("train", recipe, "model", "train"),))
    return TrainedSource(features.describe(model, titles, alerts), features.score(model), losses)


def _fit_tail(
    extractor: Extractor, architecture: Architecture, train: Views, val: Views
) -> tuple[Extractor, Architecture, Views, Views]:
    """Choose a transformer's features, and standardise them. The views follow with no new pass."""
    columns = torch.arange(extractor.width)
    if isinstance(extractor.tail, BlockTail) and not architecture.features:
        chosen = choose_features(train, val)
        architecture = architecture.model_copy(update={"features": chosen})
        columns = columns_of(chosen, extractor.width)
    tail = fresh_tail(extractor.encoder, architecture)
    tail.standardise(train.values[:, columns])
    train, val = (replace(v, values=tail.standardised(v.values[:, columns])) for v in (train, val))
    return extractor.with_tail(tail), architecture, train, val


def _train_head(head: Head, features: SourceFeatures, recipe: Recipe) -> Losses:
    settings, guides = recipe.train, features.guides()
    learner = Learner(features.extractor, head, Feed.of_features(features.train, guides), settings)
    steps = track(range(settings.steps), "Training", settings.steps, "step")
    losses = torch.stack([learner.step(guides, learning_rate(n, settings)).losses for n in steps])
    means = torch.stack([period.mean(dim=0) for period in losses.split(PERIOD)])
    return dict(zip(Learner.TERMS, means.T.tolist(), strict=True))
