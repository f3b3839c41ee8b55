"""From the shared model and what a site knows, to its own model. It takes about a second."""

from collections import Counter
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from locum.client.adapt.knowledge import Knowledge
from locum.client.adapt.unlabelled import Visit
from locum.common.method.calibration import floored
from locum.common.method.familiarity import fit_familiarity
from locum.common.method.guides import SourceGuides
from locum.common.method.increment import Increment
from locum.common.method.labels import Labelled
from locum.common.method.offset import site_offset
from locum.common.method.seeding import evenly, seeded
from locum.common.method.settings import IncrementSettings, SapSettings
from locum.common.method.site_fit import MOST_IMAGES, Evidence, fit_site
from locum.common.method.statistics import pooled_guides
from locum.common.model.manifest import Calibration
from locum.common.model.shared import SharedModel
from locum.common.model.site import SiteModel
from locum.common.names import Seed
from locum.common.record import Record
from locum.common.scoring.learned_from import LearnedFrom

# One hospital's images share its camera, so more of them than this would teach only that camera.
_WORTH_OF_A_HOSPITAL = 100


class Orders(Record):
    """How to adapt."""

    sap: SapSettings = SapSettings()
    increment: IncrementSettings = IncrementSettings()
    seed: Seed = 0


@torch.no_grad()
def fit_site_model(
    visit: Visit, pooled: SharedModel, features: Tensor, knowledge: Knowledge, orders: Orders
) -> SiteModel:
    """`pooled` is the visit's model with as much of the pool as the site takes."""
    shared, images = visit.model, evenly(features, MOST_IMAGES)
    classes, known = knowledge.classes(shared), len(shared.guides.means)
    places = {name: place for place, name in enumerate(pooled.classes)}
    guides = _guides_to_start_from(pooled).over([places.get(name) for name in classes])
    labelled, shares = _labelled(knowledge, classes, images), knowledge.shares(shared)
    mix = floored(torch.tensor(shares)) if shares else None

    shift, offset = visit.shift, torch.zeros_like(guides.centre)
    if is_clkm := orders.sap.method == "clkm":
        shift = replace(shift, camera=0, clustering=0)
    else:
        offset = site_offset(guides, shared.guide_weight, images, shift, mix)
    evidence = Evidence(
        lambda points: shared.head_evidence(points - offset, len(classes)),
        lambda discriminant: shared.linear_under(discriminant, offset),
        error=1 - (shared.manifest.source_validation or 100) / 100,
    )
    start = functional.pad(shared.guides.shares, (0, len(classes) - known), value=1 / known)
    start = start / start.sum()
    stated = start if is_clkm and mix is None else mix
    critical = [place for place, name in enumerate(classes) if name in shared.manifest.alerts]
    fit = fit_site(
        guides, known, offset, evidence, images, labelled, shift, start, stated, critical
    )
    calibration = Calibration(
        temperature=fit.softening * shared.manifest.calibration.temperature,
        prior=tuple(fit.prior.tolist()),
        decision_prior=tuple(fit.decision_prior.tolist()),
    )
    entries = {
        "classes": classes,
        "added_here": knowledge.new_classes(shared),
        "calibration": calibration,
        "adapted_to": visit.site,
        "shared_manifest": shared.manifest,
        "learned_from": _learned_from(pooled, len(features), knowledge),
    }
    members = functional.one_hot(labelled.labels, len(classes)).float()
    members[:, :known] = 0
    examples = members.sum(dim=0)
    own = SiteModel(
        shared.manifest.model_copy(update=entries),
        shared,
        offset,
        fit.linear,
        fit.means,
        *fit_familiarity(
            shared.guides.around(fit.means), images, labelled.features[labelled.labels >= known]
        ),
        examples,
        members.T @ labelled.features / examples.clamp(min=1)[:, None],
    )
    if orders.increment.method == "tido" and examples.any():
        return _with_increment(own, labelled, images, orders.seed)
    return own


def _guides_to_start_from(model: SharedModel) -> SourceGuides:
    if not model.pool:
        return model.guides
    most = _WORTH_OF_A_HOSPITAL * max(1, model.manifest.pool_sites)
    return pooled_guides(model.guides, model.pool, most / max(most, float(model.pool.counts.sum())))


def _labelled(knowledge: Knowledge, classes: tuple[str, ...], images: Tensor) -> Labelled:
    """Of an earlier class only the mean is left, and as many copies of it give the same sums."""
    given, shown = knowledge.labelled, set(knowledge.labelled.table.labels)
    features, labels = [given.values if given else images[:0]], [given.indices(classes)]
    for name, (count, mean) in knowledge.earlier_classes.items():
        if name not in shown:
            features.append(mean.expand(count, -1))
            labels.append(torch.full((count,), classes.index(name)))
    return Labelled(torch.cat(features), torch.cat(labels))


def _learned_from(pooled: SharedModel, images: int, knowledge: Knowledge) -> LearnedFrom:
    labelled = knowledge.labelled
    pool_labels = round(float(pooled.pool.counts.sum())) if pooled.pool else 0
    return LearnedFrom(
        source_images=round(float(pooled.guides.counts.sum())),
        unlabelled_images=images,
        case_mix=dict(knowledge.case_mix) if knowledge.case_mix else None,
        labels=Counter(labelled.table.labels),
        pool_sites=max(0, pooled.manifest.pool_sites - bool(knowledge.contributed)),
        pool_labels=pool_labels,
    ).remembering(labelled.table)


def _with_increment(own: SiteModel, labelled: Labelled, images: Tensor, seed: int) -> SiteModel:
    def logits(features: Tensor) -> Tensor:
        return own.probabilities(features).clamp(min=1e-30).log()

    with seeded(seed), torch.enable_grad():
        term = Increment(own.guides, own.examples > 0, logits).learn(labelled, images)
    return replace(own, linear=own.linear + term)
