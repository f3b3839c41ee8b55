"""A source model from a classifier that was trained elsewhere, with no retraining."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, cast

import torch
from torch.nn import functional

from locum.common.config import validate
from locum.common.data.marks import HasTask
from locum.common.errors import InputError
from locum.common.method.backbones import build_extractor
from locum.common.method.calibration import FLOOR, floored
from locum.common.method.extractor import Extractor
from locum.common.method.findings import FindingGuides, opposed
from locum.common.method.imported import ImportedError, build_parted
from locum.common.method.linear import Linear
from locum.common.method.seeding import seeded
from locum.common.method.settings import Architecture, Library, TrainSettings
from locum.common.method.tail import StandardisedTail
from locum.common.model.manifest import Calibration
from locum.common.model.shared import SharedModel
from locum.common.scoring.intervals import Estimate
from locum.common.study import Recipe
from locum.server.training.augmentation_choice import choose_augmentation
from locum.server.training.checkpoint_scores import checked_score
from locum.server.training.fitting import SourceFeatures, by_class, critical_classes
from locum.server.training.foreign_weights import Weights
from locum.server.training.preprocessing import Preprocessing
from locum.server.training.source_data import SourceData
from locum.server.training.source_model import standardised, trained_head
from locum.server.training.trained_mix import estimate_mix, estimate_prevalences
from locum.server.training.weight_matching import MisfitError, load_into

log = logging.getLogger(__name__)

_HEAD_TRAINING = TrainSettings(steps=200)
_MUTED = 1e12  # a temperature at which the head adds nothing
_FEW_VALIDATION_IMAGES = 20  # Of fewer, the radius that holds 95% is just the farthest one's.


@dataclass(frozen=True)
class ForeignClassifier:
    """logits = last(extractor.encoder(images))"""

    architecture: Architecture
    extractor: Extractor
    last: Linear

    @classmethod
    def build(
        cls, library: Library, name: str, weights: Weights, prepared: Preprocessing, task: HasTask
    ) -> Self:
        classes = len(task.classes)
        given = {"backbone": name, "image_size": prepared.size}
        given |= {"definition": {"library": library, "name": name}, "framing": prepared.framing}
        try:
            network = build_parted(library, name, prepared.size)
            last = load_into(network, weights, classes, prepared.is_grey)
        except ImportedError as error:
            raise InputError(f"Cannot import {library}/{name}: {error}.") from error
        except MisfitError as error:
            raise InputError(f"The checkpoint does not fit {library}/{name}: {error}.") from error
        if (len(last.bias), classes, task.findings) == (1, 2, False):
            # sigmoid(z) is the second of softmax(0, z).
            last = Linear(functional.pad(last.weights, (1, 0)), functional.pad(last.bias, (1, 0)))
        if len(last.bias) != classes:
            raise InputError(
                f"The checkpoint has {len(last.bias)} outputs, and {classes} classes are named."
            )
        architecture = validate(Architecture, given | {"imported": True}, "the network")
        extractor = build_extractor(architecture, network.body, prepared.mean, prepared.std)
        return cls(architecture, extractor, last)


def import_source(
    foreign: ForeignClassifier,
    data: SourceData,
    recipe: Recipe,
    device: torch.device,
    shares: Sequence[float] | None = None,
) -> tuple[SharedModel, Estimate, dict[str, Estimate] | None]:
    """The model, its `checked_score` on the given images, and the `shares` if it estimated them.

    Its last layer is the linear term, and gives all the evidence. The head is trained as any
    other source's is, and has no say until a round has calibrated the model again.

    `shares` are those in which the classifier saw its classes. They move from its logits to the
    model's prior, which changes no probability, and lets a site put its own in their place.
    """
    settings, estimated, findings = recipe.train, None, data.questions.findings
    titles = by_class(settings.titles, data.classes, "train.titles")
    alerts = critical_classes(settings, data.classes)
    with seeded(recipe.seed):
        choice = choose_augmentation(data.train, settings.augmentation)
        log.info("%s", choice)
        features = SourceFeatures.of(data, foreign.extractor.to(device), choice.preset, None)
        outputs = torch.cat([features.train.plain, features.val.plain])
        if not (outputs.isfinite().all() and outputs.var(dim=0).sum() > 1e-8):
            raise InputError(
                "The network's features of these images are all alike, or out of range. "
                "Check the checkpoint, the mean and the std."
            )
        logits, labels = foreign.last(outputs), torch.cat([data.train.labels, data.val.labels])
        accuracy = checked_score(logits, labels, data)
        if not shares:
            found = (estimate_prevalences if findings else estimate_mix)(logits, labels)
            estimated = dict(zip(data.classes, found, strict=True))
            shares = [each.value / 100 for each in estimated.values()]
            log.warning(
                "The shares in which the checkpoint's training saw the classes are estimated from "
                "these images: %s. If you know them, give them with --trained-mix.",
                ", ".join(f"{name} {each}" for name, each in estimated.items()),
            )
        prior = torch.tensor(shares)
        prior = prior.clamp(FLOOR, 1 - FLOOR) if findings else floored(prior)

        features, architecture = standardised(features, foreign.architecture)
        head, _ = trained_head(features, architecture, _HEAD_TRAINING)
    tail = cast(StandardisedTail, features.extractor.tail)
    lean = prior.logit() if findings else prior.log()
    evidence = Linear(foreign.last.weights, foreign.last.bias - lean)
    centred = (opposed(evidence) if findings else evidence.centred()).moved(-tail.centre.cpu())
    last = Linear(centred.weights / float(tail.scale), centred.bias)  # on the tail's output

    if features.val.images < _FEW_VALIDATION_IMAGES:
        log.warning(
            "Only %d validation images set the flag 'unfamiliar' and the alerts. Give more.",
            features.val.images,
        )
    assumed = tuple(prior.tolist())
    leaning = (0.5,) * len(assumed) if findings else assumed
    model = features.uncalibrated(head, architecture, choice.preset).described(
        calibration=Calibration(temperature=_MUTED, prior=assumed, decision_prior=leaning),
        head_share=settings.head_share,
        provenance=(data.step("import", recipe, "train.augmentation", "train.head_share"),),
    )
    if isinstance(model.guides, FindingGuides):  # A few images would show its findings far worse.
        model = replace(model, guides=model.guides.following(last))
    model = features.describe(replace(model, linear=last), titles, alerts)
    return model, accuracy, estimated
