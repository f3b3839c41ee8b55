"""A source model from a classifier that was trained elsewhere, with no retraining."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional

from locum.common.config import validate
from locum.common.errors import InputError
from locum.common.method.backbones import build_extractor
from locum.common.method.calibration import floored
from locum.common.method.extractor import Extractor
from locum.common.method.imported import ImportedError, build_parted
from locum.common.method.linear import Linear
from locum.common.method.seeding import seeded
from locum.common.method.settings import Architecture, Library
from locum.common.method.tail import StandardisedTail
from locum.common.model.manifest import Calibration
from locum.common.model.shared import SharedModel
from locum.common.scoring.intervals import Estimate, paired_difference, share
from locum.common.study import Recipe
from locum.server.training.fitting import SourceFeatures, by_class, critical_classes
from locum.server.training.foreign_weights import Weights
from locum.server.training.imported_head import fit_unknown, head_like, widths_for
from locum.server.training.preprocessing import Preprocessing
from locum.server.training.source_data import SourceData
from locum.server.training.trained_mix import estimate_mix
from locum.server.training.views import encode_views
from locum.server.training.weight_matching import MisfitError, load_into

log = logging.getLogger(__name__)

_LOGITS_NORM = 8.0  # at most, of a typical image within the head. SAP's rates suit such logits.
_FEW_VALIDATION_IMAGES = 20  # Of fewer, the radius that holds 95% is just the farthest one's.


@dataclass(frozen=True)
class ForeignClassifier:
    """logits = last(extractor.encoder(images))"""

    architecture: Architecture
    extractor: Extractor
    last: Linear

    @classmethod
    def build(
        cls, library: Library, name: str, weights: Weights, prepared: Preprocessing, classes: int
    ) -> Self:
        widths = widths_for(classes, Architecture().bottleneck)
        given = {"backbone": name, "image_size": prepared.size, "bottleneck": widths}
        given |= {"definition": {"library": library, "name": name}, "framing": prepared.framing}
        try:
            network = build_parted(library, name, prepared.size)
            last = load_into(network, weights, classes, prepared.is_grey)
        except ImportedError as error:
            raise InputError(f"Cannot import {library}/{name}: {error}.") from error
        except MisfitError as error:
            raise InputError(f"The checkpoint does not fit {library}/{name}: {error}.") from error
        if (len(last.bias), classes) == (1, 2):  # sigmoid(z) is the second of softmax(0, z).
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
    """The model, its balanced accuracy on the given images, and the `shares` if it estimated them.

    The last layer gives both the head's share of the evidence and the linear term's. So at the
    source nothing changes, and at a site the guides weigh as much as in any other model.

    `shares` are those in which the classifier saw its classes. They move from its logits to the
    model's prior, which changes no probability, and lets a site put its own in their place.
    """
    settings, estimated = recipe.train, None
    titles = by_class(settings.titles, data.classes, "train.titles")
    alerts = critical_classes(settings, data.classes)
    with seeded(recipe.seed):
        extractor = foreign.extractor.to(device)
        train, val = encode_views(data, extractor, settings.augmentation, recipe.seed, None)
        outputs = torch.cat([train.plain, val.plain]).float()
        if not (outputs.isfinite().all() and outputs.var(dim=0).sum() > 1e-8):
            raise InputError(
                "The network's features of these images are all alike, or out of range. "
                "Check the checkpoint, the mean and the std."
            )
        logits, labels = foreign.last(outputs), torch.cat([data.train.labels, data.val.labels])
        accuracy = _checked_accuracy(logits, labels.numpy(), data)
        if not shares:
            estimated = dict(zip(data.classes, estimate_mix(logits, labels), strict=True))
            shares = [each.value for each in estimated.values()]
            log.warning(
                "The shares in which the checkpoint's training saw the classes are estimated from "
                "these images: %s. If you know them, give them with --trained-mix.",
                ", ".join(f"{name} {each}" for name, each in estimated.items()),
            )
        prior = floored(torch.tensor(shares))

        stage = cast(StandardisedTail, extractor.tail)
        stage.standardise(train.values.float())
        evidence = Linear(foreign.last.weights, foreign.last.bias - prior.log()).centred()
        gain = min(1.0, _LOGITS_NORM / float(evidence(outputs).norm(dim=1).mean() + 1e-6))
        centred = evidence.moved(-stage.centre.flatten().cpu())
        last = Linear(centred.weights / float(stage.scale), centred.bias)  # on the stage's output
        head = head_like(gain * last, foreign.architecture.bottleneck)
        features = SourceFeatures(
            data, extractor, train.features(extractor), val.features(extractor)
        )
        model = features.uncalibrated(head, foreign.architecture, settings.augmentation)
        fit_unknown(head, model.guides)

    if val.images < _FEW_VALIDATION_IMAGES:
        log.warning(
            "Only %d validation images set the flag 'unfamiliar' and the alerts. Give more.",
            val.images,
        )
    assumed, part = tuple(prior.tolist()), settings.head_share
    calibration = Calibration(temperature=gain / part, prior=assumed, decision_prior=assumed)
    step = data.step("import", recipe, "train.augmentation", "train.head_share")
    model = model.described(calibration=calibration, head_share=part, provenance=(step,))
    model = features.describe(replace(model, linear=(1 - part) * last), titles, alerts)
    return model, accuracy, estimated


def _checked_accuracy(logits: Tensor, labels: NDArray[np.int64], data: SourceData) -> Estimate:
    """A checkpoint names no classes, so only the labels can show that they are out of order."""
    chosen = logits.argmax(dim=1).numpy()
    classes, patients = np.array(data.classes), data.train.table.groups + data.val.table.groups
    confusion = np.zeros((len(classes), len(classes)))
    np.add.at(confusion, (chosen, labels), 1 / np.bincount(labels)[labels])
    order = linear_sum_assignment(confusion, maximize=True)[1]
    hits, reordered = chosen == labels, order[chosen] == labels
    accuracy = share(hits, patients, classes[labels])
    if paired_difference(reordered, hits, patients, classes[labels]).low > 0:
        raise InputError(
            f"The classes seem to be out of order. As given, the balanced accuracy is {accuracy}. "
            f"In the order {', '.join(classes[order])}, it is "
            f"{share(reordered, patients, classes[labels])}. Name them in the order of the "
            "checkpoint's outputs. If they are, check the labels and the preprocessing."
        )
    if accuracy.low <= 100 / len(classes):
        log.warning(
            "These images do not show that the checkpoint beats chance, %.1f%%. Check its "
            "preprocessing and the order of its classes, or give more images.",
            100 / len(classes),
        )
    return accuracy
