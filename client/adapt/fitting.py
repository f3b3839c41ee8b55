"""From the shared model and what a site knows, to its own model. It takes about a second."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from locum.client.adapt.knowledge import Knowledge
from locum.client.adapt.unlabelled import Visit
from locum.common.data.marks import NO_FINDING, example_label, names_in
from locum.common.data.table import ImageTable, Row
from locum.common.method.expectation import expected_means
from locum.common.method.familiarity import fit_familiarity
from locum.common.method.findings_adapter import adapter_type
from locum.common.method.guides import SourceGuides
from locum.common.method.increment import Increment
from locum.common.method.labels import Labelled
from locum.common.method.linear import Linear
from locum.common.method.questions import members_of
from locum.common.method.seeding import evenly, seeded
from locum.common.method.settings import AdapterSettings, IncrementSettings, SapSettings
from locum.common.method.site_adapter import MOST_IMAGES, SiteAdapter
from locum.common.method.statistics import pooled_guides
from locum.common.model.labelling import label_tensor, patient_numbers
from locum.common.model.manifest import Calibration
from locum.common.model.shared import SharedModel
from locum.common.model.site import SiteModel
from locum.common.names import Seed
from locum.common.record import Record
from locum.common.scoring.learned_from import LearnedFrom, image_marks

# One hospital's images share its camera, so more of them than this would teach only that camera.
_MOST_OF_A_HOSPITAL = 100


class FitSettings(Record):
    """The parts of a study's settings by which a site adapts."""

    sap: SapSettings = SapSettings()
    increment: IncrementSettings = IncrementSettings()
    seed: Seed = 0


@torch.no_grad()
def fit_site_model(
    visit: Visit, pooled: SharedModel, features: Tensor, knowledge: Knowledge, settings: FitSettings
) -> SiteModel:
    """`pooled` is the visit's model with as much of the pool as the site takes."""
    shared, images = visit.model, evenly(features, MOST_IMAGES)
    every, questions = knowledge.classes(shared), shared.questions
    gone = set(pooled.withdrawn).difference(knowledge.new_classes(shared))
    classes = tuple(name for name in every if name not in gone)
    shares = [
        s for n, s in zip(every, knowledge.shares(shared) or (), strict=False) if n in classes
    ]
    labelled, patients = _labelled(knowledge, shared, classes)
    members = members_of(labelled.labels, questions.guides_each * len(classes))
    drawn = [n for n, row in enumerate(knowledge.labelled.table) if row.digest in knowledge.drawn]
    fit = site_adapter(shared, settings.sap.estimator, pooled, classes, knowledge.critical).fit(
        images if settings.sap.method == "locum" else images[:0],
        labelled.by_patient(patients) if questions.findings and len(patients) else labelled,
        torch.tensor(shares) if any(shares) or (shares and questions.findings) else None,
        members[drawn].sum(dim=0),
    )
    calibration = Calibration(
        temperature=fit.temperature_ * shared.manifest.calibration.temperature,
        prior=tuple(questions.of_classes(fit.prior_).tolist()),
        decision_prior=tuple(questions.of_classes(fit.decision_prior_).tolist()),
    )
    entries = {
        "classes": classes,
        "added_here": knowledge.new_classes(shared),
        "calibration": calibration,
        "adapted_to": visit.site,
        "shared_manifest": shared.manifest,
        "learned_from": _learned_from(pooled, len(features), knowledge),
    }
    members[:, : len(shared.guides.means)] = 0
    members = questions.of_classes(members)
    examples = members.sum(dim=0)
    own = SiteModel(
        shared.manifest.model_copy(update=entries),
        shared,
        fit.offset_,
        fit.linear_ + 1 / fit.temperature_ * _rest(shared).moved(fit.offset_),
        fit.means_,
        *fit_familiarity(
            shared.guides.around(fit.means_), images, labelled.features[members.any(dim=1)]
        ),
        examples,
        members.T @ labelled.features / examples.clamp(min=1)[:, None],
    )
    if settings.increment.method == "tido" and examples.any() and not questions.findings:
        own = _with_increment(own, labelled, images, settings.seed)
    return own.over(every) if gone else own


def site_adapter(
    shared: SharedModel,
    settings: AdapterSettings | None = None,
    pooled: SharedModel | None = None,
    classes: tuple[str, ...] = (),
    critical: Collection[str] = (),
) -> SiteAdapter:
    """The estimator for this model, yet to be fitted.

    `classes` may add new ones, and `critical` adds to those that have an alert of the source's.
    """
    classes, rest = classes or shared.classes, _rest(shared)
    guides = _guides_to_start_from(pooled or shared, classes)
    # A class that only travelled is known too roughly to be taken for absent where it is missed.
    critical = {*critical, *shared.manifest.alerts, *shared.manifest.added}
    width = len(guides.means)
    return adapter_type(guides)(
        guides,
        shared.guide_weight * _gain_in_reliability(shared.guides, guides),
        settings or AdapterSettings(),
        rest=lambda x: shared.head_evidence(x, width) + rest.widened(width)(x),
        critical=tuple(n for n, name in enumerate(classes) if name in critical),
    )


def _rest(shared: SharedModel) -> Linear:
    """With the head's evidence, this is what the source's evidence holds beyond the guides'."""
    return shared.linear_under(0 * shared.guides.discriminant, 0 * shared.guides.centre)


def _guides_to_start_from(model: SharedModel, classes: tuple[str, ...]) -> SourceGuides:
    """One for each of the site's classes. That of a class which is new here is empty."""
    guides = model.guides
    pool, known = model.pool, len(guides.means)
    if pool and guides.questions.findings:
        # Their pool holds no camera, and counts in full. It says nothing of prevalences.
        counts = torch.cat([guides.counts, model.pooled_guides.counts[known:]])
        guides = replace(model.pooled_guides, counts=counts)
    elif pool:
        given = max(1.0, float(pool.counts.sum()))
        counted = min(given, _MOST_OF_A_HOSPITAL * max(1, model.manifest.pool_sites))
        # Other hospitals' means carry their cameras, which a large source has no need to take in.
        need = counted / (counted + float(guides.counts.sum()))
        guides = pooled_guides(guides, pool, need * counted / given)
        guides = replace(
            guides, counts=torch.cat([guides.counts[:known], guides.counts[known:] / need])
        )
        guides = replace(guides, means=expected_means(guides, known))
    places = {name: place for place, name in enumerate(model.classes)}
    return guides.over([places.get(name) for name in classes])


def _gain_in_reliability(source: SourceGuides, pooled: SourceGuides) -> float:
    """The source's temperature allows for the noise of its means, which the pool makes less."""
    if source.questions.findings:  # Their means are denoised already.
        return 1
    return float(pooled.over(range(len(source.means))).reliability / source.reliability)


def _labelled(
    knowledge: Knowledge, model: SharedModel, classes: tuple[str, ...]
) -> tuple[Labelled, Tensor]:
    """With each row's patient.

    Of an earlier class only the mean is left, and as many copies of it give the same sums.
    """
    given, shown = knowledge.labelled, knowledge.labelled.table.counts()
    features, rows = [given.values if given else model.guides.means[:0]], list(given.table)
    for name, (count, mean) in knowledge.earlier_classes.items():
        if name not in shown:
            features.append(mean.expand(count, -1))
            label = example_label(name, model.manifest)
            rows += [Row(Path(f"<{name} {n}>"), label) for n in range(count)]
    table = ImageTable(rows)
    labels = label_tensor(table, classes, model.manifest.findings)
    return Labelled(torch.cat(features), labels), patient_numbers(table)


def _learned_from(pooled: SharedModel, images: int, knowledge: Knowledge) -> LearnedFrom:
    labelled = knowledge.labelled
    new = knowledge.new_classes(pooled)
    named = (name for row in labelled.table for name in names_in(row.label) or [NO_FINDING])
    return LearnedFrom(
        source_images=round(pooled.guides.images),
        unlabelled_images=images,
        case_mix=dict(knowledge.case_mix) if knowledge.case_mix else None,
        labels=Counter(named),
        patients={name: n for name, n in labelled.table.patients().items() if name in new},
        example_marks={
            name: image_marks(row.digest for row in labelled.table if name in names_in(row.label))
            for name in labelled.table.classes
            if name in new
        },
        pool_sites=max(0, pooled.manifest.pool_sites - bool(knowledge.contributed)),
        pool_labels=pooled.pool.images if pooled.pool else 0,
    ).remembering(labelled.table)


def _with_increment(own: SiteModel, labelled: Labelled, images: Tensor, seed: int) -> SiteModel:
    def logits(features: Tensor) -> Tensor:
        return own.probabilities(features).clamp(min=1e-30).log()

    with seeded(seed), torch.enable_grad():
        term = Increment(own.guides, own.examples > 0, logits).learn(labelled, images)
    return replace(own, linear=own.linear + term)
