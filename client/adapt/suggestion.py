"""Choosing the images that are most worth labelling."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor
from torch.nn import functional

from locum.client.adapt.fitting import FitSettings, fit_site_model
from locum.client.adapt.knowledge import Knowledge
from locum.client.adapt.unlabelled import visit
from locum.client.data.features import LabelledFeatures, SiteFeatures
from locum.common.data.marks import names_in
from locum.common.data.table import Row
from locum.common.method.seeding import evenly, seeded
from locum.common.method.settings import SapSettings
from locum.common.model.bundle import Bundle
from locum.common.model.shared import SharedModel
from locum.common.model.site import SiteModel

_SMALLEST_GROUP, _IMAGES_PER_GROUP, _MOST_GROUPS = 5, 25, 8
_CANDIDATES, _DIRECTIONS = 3000, 48  # so that a large site takes no longer than a small one
_ENOUGH_LABELS = 5
_UNFAMILIAR = 4.0  # standard deviations of the log distance, as the site's nearer half shows them


class Suggestion(NamedTuple):
    row: int
    stands_for: int  # similar images
    seeks: str | None = (
        None  # a class or finding that lacks labels, and of which this may be an image
    )


def model_so_far(
    shared: SharedModel, images: SiteFeatures, encoded: SiteFeatures, labels: Iterable[Row]
) -> tuple[SiteModel, dict[int, str]]:
    """The model moved to the site, whatever the guard would say, and the rows that have a label."""
    labelled = LabelledFeatures.among(encoded, labels, shared.classes)
    first = visit(shared, images.values, "site", SapSettings(steps=0), seed=0)
    model = fit_site_model(
        first, shared, images.values, Knowledge(labelled=labelled), FitSettings()
    )
    rows = {digest: row for row, digest in enumerate(images.digests)}
    pairs = zip(labelled.table.digests, labelled.table.labels, strict=True)
    return model, {rows[digest]: name for digest, name in pairs if digest in rows}


def suggest(
    model: Bundle, features: Tensor, count: int, seed: int, labelled: Mapping[int, str] = {}
) -> list[Suggestion]:
    """The most typical image of each group that has no label yet, the largest group first.

    Once some rows are `labelled`, up to half of the choice seeks the classes that still lack
    labels. Before that the model's own guesses find them no better than chance.
    """
    sought = _seeking(model, features, count // 2, labelled) if labelled else []
    taken = {*labelled, *(suggestion.row for suggestion in sought)}
    sample = evenly(torch.arange(len(features)), _CANDIDATES).tolist()
    rows = torch.tensor(sorted({*sample, *sorted(taken)[:_CANDIDATES]}))
    wanted = count - len(sought)
    groups = _clusters(features[rows], wanted + min(len(taken), 2 * count), seed)
    members = [rows[group].tolist() for group in groups]
    members.sort(key=lambda group: sum(row in taken for row in group) / len(group))
    typical = [
        Suggestion(row, round(len(group) * len(features) / len(rows)))
        for group in members
        if (row := next((row for row in group if row not in taken), None)) is not None
    ]
    return sought + typical[:wanted]


@torch.no_grad()
def unfamiliar_groups(model: SiteModel, features: Tensor, seed: int) -> list[list[int]]:
    """Groups of rows that lie far from every guide, by the standard of the site's own images."""
    # Not the model's own distance, which has come to allow for any group that is large enough.
    guides, parts = model.guides, features.split(_CANDIDATES)
    distances = torch.cat([guides.squared_distances(part).amin(dim=1) for part in parts])
    near, middle = distances.log().quantile(torch.tensor([0.16, 0.5]))
    is_far = distances.log() > middle + _UNFAMILIAR * (middle - near)
    rows = evenly(is_far.nonzero()[:, 0], _CANDIDATES)
    if len(rows) < _SMALLEST_GROUP:
        return []
    groups = _clusters(features[rows], min(_MOST_GROUPS, 1 + len(rows) // _IMAGES_PER_GROUP), seed)
    return [rows[group].tolist() for group in groups if len(group) >= _SMALLEST_GROUP]


def _seeking(
    model: Bundle, features: Tensor, count: int, labelled: Mapping[int, str]
) -> list[Suggestion]:
    """By turns, the unlabelled image with the most evidence for each class that lacks labels."""
    have = Counter(name for label in labelled.values() for name in names_in(label))
    lacking = sorted((n for n in model.classes if have[n] < _ENOUGH_LABELS), key=have.__getitem__)
    sample = evenly(torch.arange(len(features)), 4 * _CANDIDATES)
    evidence = model.probabilities(features[sample]) / torch.tensor(
        model.manifest.calibration.prior
    )
    if not model.manifest.findings:
        evidence = evidence / evidence.sum(dim=1, keepdim=True)
    evidence[[row in labelled for row in sample.tolist()]] = -1
    found: list[Suggestion] = []
    for turn in range(_ENOUGH_LABELS):
        for name in (name for name in lacking if have[name] + turn < _ENOUGH_LABELS):
            best, place = evidence[:, model.classes.index(name)].max(dim=0)
            if len(found) < count and best >= 0:
                found.append(Suggestion(int(sample[place]), 1, name))
                evidence[place] = -1
    return found


def _clusters(features: Tensor, count: int, seed: int) -> list[list[int]]:
    """Each cluster's rows with the most typical first, and the largest cluster first."""
    directions = functional.normalize(features - features.mean(dim=0), dim=1)
    with seeded(seed):
        axes = torch.pca_lowrank(directions, min(_DIRECTIONS, *directions.shape))[2]
    clusters = KMeans(min(count, len(features)), n_init=1, random_state=seed % 2**32)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # of look-alikes
        nearness = clusters.fit_transform((directions @ axes).numpy()).min(axis=1)
    order = nearness.argsort(kind="stable")
    groups = [order[clusters.labels_[order] == n].tolist() for n in np.unique(clusters.labels_)]
    return sorted(groups, key=len, reverse=True)
