"""Locum's rows. They go through the functions that `locum adapt` and the edge client call."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from locum.client.adapt import fitting
from locum.client.adapt.fitting import Orders
from locum.client.adapt.knowledge import Knowledge
from locum.client.adapt.site_model import own_model
from locum.client.adapt.unlabelled import Visit, visit
from locum.client.data.features import LabelledFeatures
from locum.common.data.table import ImageTable, Row
from locum.common.method import offset, site_fit, site_prior
from locum.common.model.bundle import Bundle
from locum.common.model.shared import SharedModel
from locum.simulations.bench.cache import digest
from locum.simulations.bench.interface import Answer, Fold, Rows, Trial, at_each_site
from locum.simulations.bench.sources import Source

_NO_GUIDES, _NO_HEAD = 1.0, 1e-3  # the head's share of the evidence
_SIGNS = {
    "camera": {"camera": 0.0},
    "clusters": {"clustering": 0.0},
    "signs": {"camera": math.inf, "clustering": math.inf, "variety": math.inf},
}


@cache
def visited(fold: Fold, trial: Trial) -> Visit:
    """One visit serves every kind of information, since it sees only the images."""
    sap = fold.source.study.sap
    return visit(fold.source.model, trial.images.features, trial.site, sap, trial.seed)


def orders_of(fold: Fold, trial: Trial) -> Orders:
    return Orders(sap=fold.source.study.sap, increment=fold.source.study.increment, seed=trial.seed)


def labelled(fold: Fold, trial: Trial, rows: Rows) -> LabelledFeatures:
    images, names = trial.images, [fold.classes[label] for label in trial.labels[rows]]
    digests = [digest(trial.site, row).ljust(64, "0") for row in rows.tolist()]
    table = [
        Row(Path(str(row)), name, str(images.groups[row]), digest=own)
        for row, name, own in zip(rows, names, digests, strict=True)
    ]
    return LabelledFeatures(images.features[rows], ImageTable(table))


def adapted(
    source: Source, seen: Visit, features: Tensor, knowledge: Knowledge, orders: Orders
) -> tuple[Bundle, dict[str, float]]:
    """Where the guard refuses an adaptation, the site goes on with the source model."""
    model = own_model(seen, features, knowledge, orders).model
    return model or source.model, {"refused": model is None}


def answered(
    fold: Fold, trial: Trial, seen: Visit, knowledge: Knowledge, taught: Rows | None = None
) -> Answer:
    model, facts = adapted(
        fold.source, seen, trial.images.features, knowledge, orders_of(fold, trial)
    )
    return Answer.of(model, trial.asked.features, fold.classes, taught=taught, facts=facts)


@at_each_site
def locum(fold: Fold, trial: Trial, draw: int, mix: bool = False, labels: int = 0) -> Answer:
    rows, shares = trial.labelled(labels, draw), trial.rough_mix(len(fold.classes), draw).tolist()
    knowledge = Knowledge(
        case_mix={n: s for n, s in zip(fold.classes, shares, strict=True) if s} if mix else None,
        labelled=labelled(fold, trial, rows) if labels else LabelledFeatures(),
    )
    return answered(fold, trial, visited(fold, trial), knowledge, rows)


@at_each_site
def with_constants(
    fold: Fold, trial: Trial, draw: int, camera_share: float, contrast: float, seen_share: float
) -> Answer:
    """With other values of the three constants that matter most without labels."""
    seen = visited(fold, trial)
    with (
        patch.multiple(offset, CAMERA_SHARE=camera_share, CONTRAST=contrast),
        patch.object(site_prior, "SEEN_SHARE", seen_share),
    ):
        return answered(fold, trial, seen, Knowledge())


def placebo(fold: Fold, draw: int) -> list[Answer]:
    """All of Locum, with the source's own val images in place of each site's."""
    model, facts = _placebo(fold.source)
    return [Answer.of(model, t.asked.features, fold.classes, facts=facts) for t in fold.trials]


@cache
def _placebo(source: Source) -> tuple[Bundle, dict[str, float]]:
    orders = Orders(sap=source.study.sap, seed=source.study.seed)
    features = source.features(source.encode(source.data.val.images))
    seen = visit(source.model, features, "placebo", orders.sap, orders.seed)
    return adapted(source, seen, features, Knowledge(), orders)


@at_each_site
def ablation(fold: Fold, trial: Trial, draw: int, without: str, labels: int = 0) -> Answer:
    """Locum without one part. Without the signs, every step is taken at every site."""
    seen, rows, source = visited(fold, trial), trial.labelled(labels, draw), fold.source
    knowledge = Knowledge(labelled=labelled(fold, trial, rows) if labels else LabelledFeatures())
    if without in _SIGNS:
        seen = replace(seen, shift=replace(seen.shift, **_SIGNS[without]))
    elif without == "steps":
        seen = replace(seen, model=source.model)
    elif without in ("head", "guides"):
        blend = _blend(source, _NO_HEAD if without == "head" else _NO_GUIDES)
        seen = replace(seen, model=replace(blend, head=seen.model.head))
    with _disabling(without):
        return answered(fold, trial, seen, knowledge, rows)


@cache
def _blend(source: Source, head_share: float) -> SharedModel:
    return source.with_head_share(head_share)


@contextmanager
def _disabling(part: str) -> Iterator[None]:
    """For the parts that no setting turns off."""
    stand_ins: dict[str, tuple[object, str, Any]] = {
        "offset": (fitting, "site_offset", lambda guides, *_: torch.zeros_like(guides.centre)),
        "prior": (site_fit, "estimated_prior", lambda evidence, error, start, *_: start),
        "critical": (site_fit, "with_seen", lambda prior, _: prior),
        "covariance": (site_fit, "OWN_COVARIANCE", 0.0),
        "residual": (site_fit, "residual_term", lambda guides, *_: 0 * guides.discriminant),
    }
    if part in stand_ins:
        with patch.object(*stand_ins[part]):
            yield
    else:
        yield
