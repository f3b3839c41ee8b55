"""The source model, from the labelled images that stay at the server."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from locum.common.method.backbones import fresh_tail
from locum.common.method.head import Head
from locum.common.method.seeding import seeded
from locum.common.method.settings import Architecture, TrainSettings
from locum.common.method.vision_transformer import BlockTail, columns_of
from locum.common.model.shared import SharedModel
from locum.common.scoring.intervals import Estimate
from locum.common.study import Recipe
from locum.common.system.progress import track
from locum.server.training.augmentation_choice import AugmentationChoice, choose_augmentation
from locum.server.training.feature_choice import choose_features
from locum.server.training.fine_tuning import PERIOD, fine_tune
from locum.server.training.fitting import SourceFeatures, by_class, critical_classes
from locum.server.training.learner import Feed, Learner, learning_rate
from locum.server.training.pretrained import find_backbone, initial_extractor
from locum.server.training.source_data import SourceData

log = logging.getLogger(__name__)

Losses = dict[str, list[float]]  # each term's mean over each period of steps


@dataclass(frozen=True)
class TrainedSource:
    model: SharedModel
    validation: Estimate  # balanced accuracy, or the mean AUROC of findings
    losses: Losses
    augmentation: AugmentationChoice


def train_source(
    data: SourceData,
    recipe: Recipe,
    device: torch.device,
    cache: Path | None = None,
) -> TrainedSource:
    """With a `cache` folder, the same call goes on where an interrupted one stopped."""
    settings, architecture = recipe.train, find_backbone(recipe).architecture
    titles = by_class(settings.titles, data.classes, "train.titles")
    alerts = critical_classes(settings, data.classes)
    choice = choose_augmentation(data.train, settings.augmentation)
    log.info("%s", choice)
    with seeded(recipe.seed):
        extractor = initial_extractor(recipe).to(device)
        if recipe.fine_tunes:
            head = Head(extractor.own_width, architecture.bottleneck, data.guides)
            losses = fine_tune(extractor, head, data, recipe, choice.preset, cache)
            features = SourceFeatures.of(data, extractor, choice.preset, cache)
        else:
            features = SourceFeatures.of(data, extractor, choice.preset, cache)
            features, architecture = standardised(features, architecture)
            head, losses = trained_head(features, architecture, settings)

    model = features.uncalibrated(head, architecture, choice.preset)
    model = features.calibrate(model, settings.head_share)
    model = model.described(provenance=(data.step("train", recipe, "model", "train"),))
    model = features.describe(model, titles, alerts)
    return TrainedSource(model, features.score(model), losses, choice)


def standardised(
    features: SourceFeatures, architecture: Architecture
) -> tuple[SourceFeatures, Architecture]:
    """Choose a transformer's features, and fit the tail to them. The views follow with no pass."""
    extractor, train, val = features.extractor, features.train, features.val
    columns = torch.arange(extractor.width)
    if isinstance(extractor.tail, BlockTail) and not architecture.features:
        chosen = choose_features(train, val)
        architecture = architecture.model_copy(update={"features": chosen})
        columns = columns_of(chosen, extractor.width)
    tail = fresh_tail(extractor.encoder, architecture)
    tail.standardise(train.values[:, columns])
    train, val = (replace(v, values=tail.standardised(v.values[:, columns])) for v in (train, val))
    return SourceFeatures(features.data, extractor.with_tail(tail), train, val), architecture


def trained_head(
    features: SourceFeatures, architecture: Architecture, settings: TrainSettings
) -> tuple[Head, Losses]:
    """On the train split alone, so that the val split can set its temperature."""
    guides = features.guides
    head = Head(features.extractor.own_width, architecture.bottleneck, len(guides.means))
    learner = Learner(features.extractor, head, Feed.of_features(features.train, guides), settings)
    steps = track(range(settings.steps), "Training", settings.steps, "step")
    losses = torch.stack([learner.step(guides, learning_rate(n, settings)).losses for n in steps])
    means = torch.stack([period.mean(dim=0) for period in losses.split(PERIOD)])
    return head, dict(zip(Learner.TERMS, means.T.tolist(), strict=True))
