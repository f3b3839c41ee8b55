"""A whole study in one process: RAP's rounds, and then the head's journey from site to site."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from torch import Tensor

from locum.client.adapt.knowledge import Knowledge
from locum.client.adapt.unlabelled import visit
from locum.client.federation.rap_round import site_update
from locum.client.federation.refusals import RefusedError
from locum.common.data.table import ImageTable
from locum.common.method.seeding import derive_seed, seeded
from locum.common.method.tail import Tail
from locum.common.method.tail_training import norm
from locum.common.model.computing import in_batches
from locum.common.model.shared import SharedModel
from locum.common.protocol.summands import Update
from locum.server.study.aggregation import Aggregator, apply_update, learn_source
from locum.server.study.strategy import RapStrategy
from locum.server.training.views import encode_views
from locum.simulations.bench.interface import Answer, Fold, Images, Trial
from locum.simulations.bench.ours import adapted, settings_for
from locum.simulations.bench.sources import Source


class Rounds(NamedTuple):
    model: SharedModel
    lengths: dict[int, float]  # of the sites' mean update, by round


def whole_study(fold: Fold, draw: int, steps: str = "rounds") -> list[Answer]:
    """Locum with no labels, as `locum simulate` runs it.

    With `steps` at "source" the server takes its steps and the sites take none. At "site", each
    site takes its own, with no server and so with the source's guides as they were.
    """
    source, answers = fold.source, []
    model = after_rap(fold).model if steps == "rounds" else source.model
    model = _after_source_steps(fold) if steps == "source" else model
    for trial in fold.trials:
        model = _after_site_steps(source, trial) if steps == "site" else model
        own, asked = _features(model, trial.images), _features(model, trial.asked)
        settings = settings_for(fold, trial)
        seen = visit(model, own, trial.site, settings.sap, trial.seed)
        fitted, facts = adapted(source, seen, own, Knowledge(), settings)
        features = trial.asked.features if facts["refused"] else asked
        answers.append(Answer.of(fitted, features, fold.classes, facts=facts))
        model = seen.model
    return answers


@cache
def _after_source_steps(fold: Fold) -> SharedModel:
    """They go as far as in the rounds. No site needs the guides, so those are refitted once."""
    source, study = fold.source, fold.source.study
    zero, cache = Update.zero(source.model), source.cache / "features"
    model = apply_update(source.model, zero)
    views, _ = encode_views(source.data, model.extractor, source.preset, cache)
    for number, length in after_rap(fold).lengths.items():
        with seeded(study.seed, number):
            learn_source(model, views, study.rap, length)
    return _strategy(source).step(model, zero, study.rounds).model or source.model


def _after_site_steps(source: Source, trial: Trial) -> SharedModel:
    model, study = source.model, source.study
    with suppress(RefusedError):
        for number in range(study.rounds):
            given = trial.images.activations, study.sap, study.rap, trial.seed + number
            model = apply_update(model, site_update(model, *given)[0])
    return model


def _strategy(source: Source) -> RapStrategy:
    study = source.study
    strategy, cache = RapStrategy(source.model, ImageTable(), study), source.cache / "features"
    strategy.aggregator = Aggregator(source.data, source.model.extractor, study, cache)
    return strategy


def clkm(fold: Fold, draw: int, rap: str = "whole", **sap: object) -> list[Answer]:
    """As published: the head alone decides. `rap` keeps RAP's whole result, a part, or none."""
    source = fold.source
    start = source.model if rap == "none" else after_rap(fold).model
    if rap == "extractor":
        start = replace(start, quantizer=source.model.quantizer)
    model = source.with_head_share(1, start)
    settings = source.study.sap.model_copy(update={"method": "clkm", **sap})
    asked, answers = [_features(model, trial.asked) for trial in fold.trials], []
    for trial, features in zip(fold.trials, asked, strict=True):
        seen = visit(model, _features(model, trial.images), trial.site, settings, trial.seed)
        model, facts = seen.model, {"refused": bool(seen.foreign or seen.failed)}
        answers.append(Answer.of(model, features, fold.classes, facts=facts))
    return [
        replace(answer, at_end=model.predictions(features))
        for answer, features in zip(answers, asked, strict=True)
    ]


@cache
def after_rap(fold: Fold) -> Rounds:
    source, study = fold.source, fold.source.study
    sites = {trial.site: trial.images for trial in fold.trials if trial.site in study.rap_sites}
    strategy, model, lengths = _strategy(source), source.model, {}
    for number in range(1, study.rounds + 1):
        updates = []
        for name, images in sites.items():
            seed = derive_seed(study.seed, number, *name.encode())
            with suppress(RefusedError):  # The guard finds its images foreign.
                update, _ = site_update(model, images.activations, study.sap, study.rap, seed)
                updates.append(update)
        if updates:
            mean = Update.mean(updates)
            lengths[number] = norm(mean.change(model))
            model = strategy.step(model, mean, number).model or model
    return Rounds(model, lengths)


def _features(model: SharedModel, images: Images) -> Tensor:
    tail = model.extractor.tail
    return images.features if tail.is_fresh else _through(tail, images)


@cache
def _through(tail: Tail, images: Images) -> Tensor:
    return in_batches(tail, images.activations)
