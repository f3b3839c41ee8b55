"""Locum's rows. They go through the functions that `locum adapt` and the edge client call."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from torch import Tensor

from locum.client.adapt.fitting import FitSettings
from locum.client.adapt.knowledge import Knowledge
from locum.client.adapt.site_model import own_model
from locum.client.adapt.unlabelled import Visit, visit
from locum.client.data.features import LabelledFeatures
from locum.common.data.table import ImageTable, Row
from locum.common.model.bundle import Bundle
from locum.common.model.shared import SharedModel
from locum.simulations.bench.cache import digest
from locum.simulations.bench.interface import Answer, Fold, Rows, Trial, at_each_site
from locum.simulations.bench.sources import Source

_NO_GUIDES, _NO_HEAD = 1.0, 1e-3  # the head's share of the evidence


@cache
def visited(fold: Fold, trial: Trial) -> Visit:
    """One visit serves every kind of information, since it sees only the images."""
    sap = fold.source.study.sap
    return visit(fold.source.model, trial.images.features, trial.site, sap, trial.seed)


def settings_for(fold: Fold, trial: Trial, **adapter: float) -> FitSettings:
    study = fold.source.study
    sap = study.sap.model_copy(update={"estimator": study.sap.estimator.model_copy(update=adapter)})
    return FitSettings(sap=sap, increment=study.increment, seed=trial.seed)


def labelled(fold: Fold, trial: Trial, rows: Rows) -> LabelledFeatures:
    images, names = trial.images, [fold.classes[label] for label in trial.labels[rows]]
    digests = [digest(trial.site, row).ljust(64, "0") for row in rows.tolist()]
    table = [
        Row(Path(str(row)), name, str(images.groups[row]), digest=own)
        for row, name, own in zip(rows, names, digests, strict=True)
    ]
    return LabelledFeatures(images.features[rows], ImageTable(table))


def adapted(
    source: Source, seen: Visit, features: Tensor, knowledge: Knowledge, settings: FitSettings
) -> tuple[Bundle, dict[str, float]]:
    """Where the guard refuses an adaptation, the site goes on with the source model."""
    model = own_model(seen, features, knowledge, settings).model
    return model or source.model, {"refused": model is None}


def answered(
    fold: Fold,
    trial: Trial,
    seen: Visit,
    knowledge: Knowledge,
    taught: Rows | None = None,
    **adapter: float,
) -> Answer:
    settings = settings_for(fold, trial, **adapter)
    model, facts = adapted(fold.source, seen, trial.images.features, knowledge, settings)
    return Answer.of(model, trial.asked.features, fold.classes, taught=taught, facts=facts)


@at_each_site
def locum(
    fold: Fold, trial: Trial, draw: int, mix: bool = False, labels: int = 0, **adapter: float
) -> Answer:
    """`adapter` holds any of the estimator's settings that differ from the study's."""
    rows, shares = trial.labelled(labels, draw), trial.rough_mix(len(fold.classes), draw).tolist()
    knowledge = Knowledge(
        case_mix={n: s for n, s in zip(fold.classes, shares, strict=True) if s} if mix else None,
        labelled=labelled(fold, trial, rows) if labels else LabelledFeatures(),
    )
    return answered(fold, trial, visited(fold, trial), knowledge, rows, **adapter)


def placebo(fold: Fold, draw: int) -> list[Answer]:
    """All of Locum, with the source's own val images in place of each site's."""
    model, facts = _placebo(fold.source)
    return [Answer.of(model, t.asked.features, fold.classes, facts=facts) for t in fold.trials]


@cache
def _placebo(source: Source) -> tuple[Bundle, dict[str, float]]:
    settings = FitSettings(sap=source.study.sap, seed=source.study.seed)
    features = source.features(source.encode(source.data.val.images[:]))
    seen = visit(source.model, features, "placebo", settings.sap, settings.seed)
    return adapted(source, seen, features, Knowledge(), settings)


@at_each_site
def without(fold: Fold, trial: Trial, draw: int, part: str) -> Answer:
    """Locum without SAP's steps, the head or the guides."""
    seen, source = visited(fold, trial), fold.source
    if part == "steps":
        return answered(fold, trial, replace(seen, model=source.model), Knowledge())
    blend = _blend(source, _NO_HEAD if part == "head" else _NO_GUIDES)
    return answered(
        fold, trial, replace(seen, model=replace(blend, head=seen.model.head)), Knowledge()
    )


@cache
def _blend(source: Source, head_share: float) -> SharedModel:
    return source.with_head_share(head_share)
