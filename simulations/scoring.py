"""The scorer: the only part of a simulation that is given the target sites' labels.

It takes one site at a time and keeps only its figures, so a thousand sites need no more memory.
"""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from sklearn.manifold import TSNE
from torch import Tensor

from locum.client.federation.visit import adaptation
from locum.client.store.adaptation import last_adaptation
from locum.client.store.models import ModelStore
from locum.common.data.marks import NO_FINDING, names_in
from locum.common.data.table import ImageTable
from locum.common.errors import InputError
from locum.common.model.activations import ActivationCache
from locum.common.model.bundle import Bundle
from locum.common.model.computing import choose_device
from locum.common.model.loading import load_bundle, load_shared
from locum.common.model.network import holds_no_picture, outputs_of
from locum.common.model.shared import SharedModel
from locum.common.model.site import SiteModel
from locum.common.model.spilled import read_spilled
from locum.common.model.tensors import read_tensors
from locum.common.protocol.history import History, Participation, VisitRecord
from locum.common.report.results import Embedding, Results, SiteResult, Travel
from locum.common.scoring.comparison import Gain
from locum.common.scoring.learned_from import untaught
from locum.common.scoring.scores import Answers, Metrics, score
from locum.common.study import Site
from locum.server.study.checkpoint import Checkpoint
from locum.simulations.simulation import Simulation

log = logging.getLogger(__name__)

_TSNE_POINTS = 900


@dataclass(frozen=True)
class _HeldOut:
    """A site's scored images, as the extractor sees them before and after RAP."""

    name: str
    table: ImageTable
    is_blank: Tensor
    before: Tensor
    after: Tensor

    def at_workstation(self, own: Bundle) -> Answers:
        return Answers.of(own.manifest, *outputs_of(own, [self.after], self.is_blank))

    def score(self, answers: Answers) -> Metrics:
        return score(self.table.labels, answers, self.table.groups).metrics


@dataclass(frozen=True)
class _Point:
    """One image in the bottleneck of the source's head, and of the last one."""

    site: str
    label: str
    before: list[float]
    after: list[float]


@torch.no_grad()
def score_simulation(simulation: Simulation) -> Results:
    study, server = simulation.plan, simulation.server
    log.info("Scoring on the %s splits", study.score_on)
    source, final = load_shared(server.source), Checkpoint.load(server)
    federated = _last_version(simulation, final)
    for bundle in (source, federated):
        bundle.extractor.to(choose_device(simulation.device))

    later = {"after_rap": federated.with_pool(final.inherited)}
    if any(final.history.batches[number - 1].parts for number in final.pooled):
        later["with_pool"] = federated
    order = final.history.visited
    visits = {site: visit for visit, site in enumerate(order, 1)}
    travel: list[dict[str, float | None]] = [{} for _ in range(len(order) + 1)]
    sites, points, random = [], list[_Point](), np.random.default_rng(0)
    points_each = max(1, _TSNE_POINTS // (len(study.sites) + 1))
    for site in (None, *study.sites):
        own = _own_model(simulation, site) if site else final.bundle
        if not (images := _hold_out(simulation, site, source, federated, own)):
            continue
        sites.append(_site_result(site, images, source, later, own))
        for visit in {0, visits.get(images.name, 0), len(order)}:
            passing = _with_head_after(visit, federated, simulation)
            metrics = images.score(_guesses(passing, images.after))
            travel[visit][images.name] = metrics.headline
        adapted = images.after - own.offset if isinstance(own, SiteModel) else images.after
        before, after = source.head(images.before).embedding, final.bundle.head(adapted).embedding
        names = [(names_in(label) or [NO_FINDING])[0] for label in images.table.labels]
        points += [
            _Point(images.name, names[row], before[row].tolist(), after[row].tolist())
            for row in random.permutation(len(images.table))[:points_each]
        ]

    training = simulation.training_losses
    return Results(
        study=study.name,
        synthetic=study.synthetic,
        split=study.score_on,
        seed=study.seed,
        history=final.history,
        sites=tuple(sites),
        participation=tuple(
            _participation(simulation, site, final.history) for site in study.sites
        ),
        travel=Travel(order=tuple(order), balanced_accuracy=tuple(travel)),
        training_losses=json.loads(training.read_text()) if training.exists() else {},
        embedding=_embed(points),
    )


def _last_version(simulation: Simulation, final: Checkpoint) -> SharedModel:
    """As the rounds left it, before the head set out. It is among the simulation's outputs."""
    server = simulation.server
    if server.head_after(0).exists():
        _, weights = read_tensors(server.head_after(0), VisitRecord)
        model = replace(final.bundle, head=final.bundle.head_from(weights), site_guides={})
        model.described(sites=load_shared(server.source).manifest.sites).store(server.federated)
    return load_shared(server.federated)


def _participation(simulation: Simulation, site: Site, history: History) -> Participation:
    return Participation(
        name=site.name,
        state="admitted",
        rounds=sum(site.name in record.sites for record in history.rounds),
        visits=history.visited.count(site.name),
        version=history.version,
        last_visit=adaptation(simulation.site_folder(site)),
    )


def _guesses(model: Bundle, features: Tensor) -> Answers:
    return Answers.of(model.manifest, model.probabilities(features).numpy())


def _own_model(simulation: Simulation, site: Site) -> Bundle:
    """Its newest. Here nobody is at the site to promote that, so the simulation does."""
    store = ModelStore(folder := simulation.site_folder(site))
    index, last = store.index(), last_adaptation(folder)
    if not index.newest:
        raise InputError(
            f"{site.name} made no model. `locum site check --dir {folder.root}` says why."
        )
    if last and last.rejected:
        log.warning("The adaptation at %s was rejected: %s.", site.name, last.rejected)
    if index.newest != index.in_use and not index.version(index.newest).warning:
        store.promote()
    return load_bundle(folder.adapted)


def _hold_out(
    simulation: Simulation,
    site: Site | None,
    source: SharedModel,
    federated: SharedModel,
    own: Bundle,
) -> _HeldOut | None:
    """With no site, the source's images. Those that taught the model are left out."""
    manifest, split = source.manifest, simulation.plan.score_on
    name = (site or simulation.plan.source).name
    whole = simulation.open_table(site, manifest.findings)
    scored = whole.split(split).spelled_as(manifest.classes)
    table, images = read_spilled(scored, manifest.form, f"Reading {name}")
    if not table:
        raise InputError(f"{whole.origin} has no readable image in its {split} split.")
    kept = untaught(table, own.manifest.taught_by(but_for_calibration=split == "val"))
    if lost := len(table) - len(kept):
        log.warning("%s: left out %d images of patients whom the model learned from.", name, lost)
    if not kept:
        return None
    rows, table = {digest: row for row, digest in enumerate(table.digests)}, table.at(kept)
    cache, title = ActivationCache.within(simulation.server.cache), f"Scoring {name}"
    before, after = (
        cache.features(
            m.extractor, table.digests, lambda some: images[[rows[d] for d in some]], title
        )
        for m in (source, federated)
    )
    is_blank = torch.cat([holds_no_picture(images[[row]]) for row in kept])
    return _HeldOut(name, table, is_blank, before, after)


def _site_result(
    site: Site | None, images: _HeldOut, source: Bundle, later: Mapping[str, Bundle], own: Bundle
) -> SiteResult:
    """`later` holds the shared models by stage, all on the extractor as RAP left it."""
    if foreign := images.table.foreign_labels(own.classes):
        log.warning(
            "%s has classes that its model lacks, scored as errors: %s", images.name, foreign
        )
    answers = {
        "always_majority": Answers.commonest(images.table.labels),
        "source_only": _guesses(source, images.before),
        **{stage: _guesses(model, images.after) for stage, model in later.items()},
        "after_sap": images.at_workstation(own),
    }
    stages = {stage: images.score(found) for stage, found in answers.items()}
    has_own_model = site is None or bool(own.manifest.adapted_to)
    gain = Gain.between(images.table, answers["after_sap"], answers["source_only"])
    role = "source" if site is None else "meta-training" if site.rap else "joins later"
    return SiteResult(
        name=images.name,
        role=role,
        stages=stages,
        gain=gain if has_own_model else None,
        has_own_model=has_own_model,
    )


def _with_head_after(visit: int, federated: SharedModel, simulation: Simulation) -> SharedModel:
    """The head as it travels, with no site's own parts. Visit 0 is before it sets out."""
    if not visit:
        return federated
    _, weights = read_tensors(simulation.server.head_after(visit), VisitRecord)
    return replace(federated, head=federated.head_from(weights))


def _embed(points: Sequence[_Point]) -> Embedding:
    def project(rows: list[list[float]]) -> list[tuple[float, float]]:
        tsne = TSNE(perplexity=min(30, len(rows) / 3), max_iter=500, init="random", random_state=0)
        return [(round(x, 2), round(y, 2)) for x, y in tsne.fit_transform(np.array(rows)).tolist()]

    return Embedding(
        sites=[point.site for point in points],
        labels=[point.label for point in points],
        before=project([point.before for point in points]),
        after=project([point.after for point in points]),
    )
