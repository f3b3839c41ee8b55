"""Fitting an adapted model to what a site knows of itself: its case mix, and a few labels.

Both change the adapter and the priors alone, so neither reaches the head that travels on.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.model_selection import StratifiedGroupKFold
from torch import Tensor

from locum.common.bundle import Bundle
from locum.common.data.datasets import Sample
from locum.common.errors import InputError
from locum.common.labelled import read_labelled
from locum.common.method.calibration import temper
from locum.common.method.head import Adapter
from locum.common.method.moments import mixture_moments, transport
from locum.common.method.seeding import seeded
from locum.common.method.settings import LabelSettings
from locum.common.method.supervision import supervise
from locum.common.metrics import match_classes, score
from locum.common.network import Network, in_batches

CASE_MIX_POWER = 0.25
FOLDS = 5


@dataclass(frozen=True)
class Examples:
    features: Tensor
    labels: Tensor
    groups: list[str]


@dataclass(frozen=True)
class CrossValidation:
    """Balanced accuracy on the labelled images, each scored by a model that did not see it."""

    without_labels: float | None
    with_labels: float | None

    def __str__(self) -> str:
        return (
            f"Cross-validated balanced accuracy on them: {self.with_labels:.1f}%, "
            f"against {self.without_labels:.1f}% without labels."
        )


def with_case_mix(bundle: Bundle, features: Tensor, shares: Sequence[float], seed: int) -> Bundle:
    """Align the site with the guides in its stated shares, which also become its prior."""
    mix = torch.tensor(shares)
    with seeded(seed):
        adapter = Adapter(features.shape[1])
    adapter.matrix, adapter.offset = transport(features, *mixture_moments(bundle.guides, mix))
    tempered = temper(mix, CASE_MIX_POWER).tolist()
    return bundle.tailored(adapter, prior=tuple(shares), decision_prior=tuple(tempered))


def with_labels(bundle: Bundle, examples: Examples, settings: LabelSettings, seed: int) -> Bundle:
    """The adapter learns the classes in equal shares, and the prediction then assumes those."""
    assert bundle.adapter is not None
    with seeded(seed):
        adapter = supervise(
            bundle.adapter, bundle.head, bundle.guides, examples.features, examples.labels, settings
        )
    classes = len(bundle.manifest.classes)
    return bundle.tailored(adapter, decision_prior=(1 / classes,) * classes)


def cross_validate(
    bundle: Bundle, examples: Examples, settings: LabelSettings, seed: int
) -> CrossValidation | None:
    """Folds keep each patient whole. None when there are too few labels for that."""
    features, labels = examples.features, examples.labels
    if len(set(examples.groups)) < FOLDS or labels.bincount().max() < FOLDS:
        return None
    names = [bundle.manifest.classes[index] for index in labels.tolist()]
    held_out = np.empty((len(labels), len(bundle.manifest.classes)))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of a rare class
        folds = list(StratifiedGroupKFold(FOLDS).split(features, labels, examples.groups))
    for train, test in folds:
        fitted = with_labels(bundle, Examples(features[train], labels[train], []), settings, seed)
        held_out[test] = Network(fitted).probabilities(features[test]).detach()
    before = Network(bundle).probabilities(features).detach().numpy()
    return CrossValidation(
        score(names, before, bundle.manifest, min_images=1).balanced_accuracy,
        score(names, held_out, fitted.manifest, min_images=1).balanced_accuracy,
    )


def read_examples(bundle: Bundle, samples: Sequence[Sample]) -> Examples:
    """The features of labelled images. An unreadable one is named, and the rest go on."""
    classes = bundle.manifest.classes
    if foreign := sorted(set(match_classes((s.label for s in samples), classes)) - set(classes)):
        raise InputError(
            f"The model lacks the labels {', '.join(foreign)}. It has {', '.join(classes)}."
        )
    found = read_labelled(samples, bundle.manifest.model.image_size, "Reading labelled images")
    labels = [classes.index(label) for label in match_classes(found.labels, classes)]
    if len(set(labels)) < 2:
        raise InputError("Labels help only with readable images of at least two classes.")
    features = in_batches(bundle.extractor, torch.from_numpy(found.pixels))
    return Examples(features, torch.tensor(labels), [sample.group for sample in found.samples])
