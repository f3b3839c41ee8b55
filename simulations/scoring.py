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

from locum.common.data.labelled import read_labelled
from locum.common.errors import InputError
from locum.common.model.activations import trunk_activations
from locum.common.model.bundle import Bundle
from locum.common.model.computing import choose_device, in_batches
from locum.common.model.loading import load_bundle, load_shared
from locum.common.model.shared import SharedModel
from locum.common.model.site import SiteModel
from locum.common.model.tensors import read_tensors
from locum.common.protocol.history import VisitRecord
from locum.common.report.results import Embedding, Results, SiteResult, Travel
from locum.common.scoring.comparison import Gain
from locum.common.scoring.figures import Answers, Case
from locum.common.scoring.metrics import Metrics, match_classes, score, score_majority
from locum.common.study import Site
from locum.server.study.checkpoint import Checkpoint
from locum.simulations.simulation import Simulation

log = logging.getLogger(__name__)

_TSNE_POINTS = 900


@dataclass(frozen=True)
class _HeldOut:
    """A site's scored images, as the extractor sees them before and after RAP."""

    name: str
    labels: list[str]
    patients: list[str]
    before: Tensor
    after: Tensor

    def score(self, bundle: Bundle, features: Tensor) -> Metrics:
        return score(self.labels, bundle.probabilities(features).numpy(), bundle.manifest)

    def gain(self, own: Bundle, source: Bundle) -> Gain:
        cases = [Case("", *case) for case in zip(self.labels, self.patients, strict=True)]
        new = Answers(own.manifest, own.probabilities(self.after).numpy())
        old = Answers(source.manifest, source.probabilities(self.before).numpy())
        return Gain.between(cases, new, old)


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
    source, federated = load_shared(server.source), load_shared(server.federated)
    final = Checkpoint.load(server.checkpoint)
    for bundle in (source, federated):
        bundle.extractor.to(choose_device(simulation.device))

    later = {"after_rap": federated.with_pool(final.inherited)}
    if final.pool_stamp:
        later["with_pool"] = federated
    order = final.history.visited
    visits = {site: visit for visit, site in enumerate(order, 1)}
    travel: list[dict[str, float | None]] = [{} for _ in range(len(order) + 1)]
    sites, points, random = [], list[_Point](), np.random.default_rng(0)
    points_each = max(1, _TSNE_POINTS // (len(study.sites) + 1))
    for site in (None, *study.sites):
        own = _own_model(simulation, site) if site else final.bundle
        images = _hold_out(simulation, site, source, federated)
        sites.append(_site_result(site, images, source, later, own))
        for visit in {0, visits.get(images.name, 0), len(order)}:
            passing = _with_head_after(visit, federated, simulation)
            travel[visit][images.name] = images.score(passing, images.after).balanced_accuracy
        adapted = images.after - own.offset if isinstance(own, SiteModel) else images.after
        before, after = source.head(images.before).embedding, final.bundle.head(adapted).embedding
        points += [
            _Point(images.name, images.labels[row], before[row].tolist(), after[row].tolist())
            for row in random.permutation(len(images.labels))[:points_each]
        ]

    training = simulation.training_losses
    return Results(
        study=study.name,
        synthetic=study.synthetic,
        split=study.score_on,
        seed=study.seed,
        history=final.history,
        sites=tuple(sites),
        travel=Travel(order=tuple(order), balanced_accuracy=tuple(travel)),
        training_losses=json.loads(training.read_text()) if training.exists() else {},
        embedding=_embed(points),
    )


def _own_model(simulation: Simulation, site: Site) -> Bundle:
    folder = simulation.site_folder(site)
    own = load_bundle(folder.adapted)
    if not own.manifest.adapted_to:
        log.warning("%s kept the model that it got: see %s", site.name, folder.report)
    return own


def _hold_out(
    simulation: Simulation, site: Site | None, source: SharedModel, federated: SharedModel
) -> _HeldOut:
    """With no site, the source's images."""
    manifest, split = source.manifest, simulation.plan.score_on
    owner = site or simulation.plan.source
    data = simulation.site_data(site) if site else simulation.source_data
    name, dataset = owner.name, owner.open(data, simulation.split_rule)
    found = read_labelled(dataset.split(split), manifest.form, f"Reading {name}")
    if not found.labels:
        raise InputError(f"{dataset.origin} has no readable image in its {split} split.")
    labels = match_classes(found.labels, manifest.classes)

    pixels, cache = torch.from_numpy(found.pixels), simulation.server.cache
    activations = trunk_activations(source.extractor, pixels, cache, f"Scoring {name}")
    before, after = (in_batches(model.extractor.late, activations) for model in (source, federated))
    return _HeldOut(name, labels, [sample.group for sample in found.samples], before, after)


def _site_result(
    site: Site | None, images: _HeldOut, source: Bundle, later: Mapping[str, Bundle], own: Bundle
) -> SiteResult:
    """`later` holds the shared models by stage, all on the extractor as RAP left it."""
    if foreign := sorted(set(match_classes(images.labels, own.classes)) - set(own.classes)):
        names = ", ".join(foreign)
        log.warning("%s has classes that its model lacks, scored as errors: %s", images.name, names)
    stages = {
        "always_majority": score_majority(images.labels),
        "source_only": images.score(source, images.before),
        **{stage: images.score(model, images.after) for stage, model in later.items()},
        "after_sap": images.score(own, images.after),
    }
    role = "source" if site is None else "meta-training" if site.rap else "joins later"
    return SiteResult(name=images.name, role=role, stages=stages, gain=images.gain(own, source))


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
