"""Making a site's model from the last one that it received, and keeping it fresh."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from locum.client.adapt import judging, kept_visit, unlabelled
from locum.client.adapt.fitting import Orders
from locum.client.adapt.material import Material, gather
from locum.client.adapt.own_part import recall_own_part
from locum.client.adapt.report import AdaptationReport
from locum.client.adapt.site_model import Outcome, own_model
from locum.client.adapt.unlabelled import Visit
from locum.client.daemon.model_store import ModelStore
from locum.client.data.feature_cache import FeatureCache
from locum.client.data.latest import Latest
from locum.client.folder import SiteFolder
from locum.common.config import read_stored, write_stored
from locum.common.errors import InputError
from locum.common.model.bundle import Bundle
from locum.common.model.loading import load_bundle, load_shared
from locum.common.model.shared import SharedModel
from locum.common.protocol.summands import classes_digest
from locum.common.record import Record
from locum.common.system.digests import files_stamp

log = logging.getLogger(__name__)

# The fault itself may name a patient's file, and a reason goes on the model's card.
_FAULTY = (
    "the site's labels, examples or case mix could not be used. `locum site check` names the "
    "fault, and the site adapts again once it is mended"
)
_RECEIVED = Latest[SharedModel]()


class LastAdaptation(Record):
    RETIRED = ("adapted.examples", "adapted.labels", "adapted.offer", "adapted.sent")

    format_version: int = 2
    orders: Orders
    images: list[str]  # the digests of those that the label-free step saw
    knowledge: str | None = ""  # the material's stamp, or None where it had a fault
    rejected: bool = False
    classes: tuple[str, ...] = ()
    offered: str | None = None  # a digest of the classes that could leave


def last_adaptation(folder: SiteFolder) -> LastAdaptation | None:
    path = folder.adapted_images
    return read_stored(LastAdaptation, path) if path.exists() else None


def receive(
    folder: SiteFolder, model: SharedModel, images: Sequence[Path], orders: Orders
) -> tuple[Visit, Outcome]:
    """Adapt a model from the server. It is kept, so that later images can start from it again.

    The `Visit` is the same whatever the labels are, and even where they cannot be read.
    """
    with folder.adapting():
        folder.visit.unlink(missing_ok=True)
        model.store(folder.received)
        _RECEIVED.get(files_stamp(folder.received), lambda: model)
        material = gather(folder, model, images)
        if material.fault:
            log.error("%s", material.fault)
        outcome, visit, _ = _adapt(folder, model, material, orders)
    return visit, outcome


def refresh(folder: SiteFolder, images: Sequence[Path]) -> None:
    """Adapt again if enough is new, and then take the console's survey. Nothing is sent.

    A fault in the labels is raised as an InputError, and changes no model.
    """
    from locum.client.monitor.readings import survey_site  # scikit-learn is slow to import.

    with folder.adapting():
        if not (last := last_adaptation(folder)):
            FeatureCache(folder.cache).keep_only(images)
            return
        received = _RECEIVED.get(files_stamp(folder.received), lambda: load_shared(folder.received))
        material, newest = gather(folder, received, images), None
        now, before = set(material.images.digests), set(last.images)
        has_grown, has_lost = len(now - before) >= folder.config.readapt_after, bool(before - now)
        # Taking the wrong images away is the cure for most rejections.
        is_due = has_grown or (has_lost and last.rejected)
        if not material.fault and (is_due or material.stamp() != last.knowledge):
            changed = "the images have" if is_due else "the labels, examples or case mix have"
            log.info("Adapting again, since %s changed", changed)
            kept = None
            if not (has_grown or has_lost):
                kept = kept_visit.recall(folder.visit, received, folder.config.name)
            _, _, newest = _adapt(folder, received, material, last.orders, kept)
        survey_site(folder, newest or _newest(folder, received), material)
    if material.fault:
        raise InputError(material.fault)


def _adapt(
    folder: SiteFolder,
    received: SharedModel,
    material: Material,
    orders: Orders,
    kept: Visit | None = None,
) -> tuple[Outcome, Visit, Bundle | None]:
    """The last result is the model that was stored, if one was."""
    site, features, store = folder.config.name, material.images.sample, ModelStore(folder)
    last = last_adaptation(folder) or LastAdaptation(orders=orders, images=[])
    if last.format_version == 1:
        store.assume_adapted_on(last.images)
    visit = kept or unlabelled.visit(received, features, site, orders.sap, orders.seed)
    if material.fault:
        facts = AdaptationReport(site=site, images=len(features), shift=visit.shift)
        outcome = Outcome(None, facts.model_copy(update={"rejected": _FAULTY}))
    else:
        own = recall_own_part(folder, received)
        known = replace(material.knowledge(last.classes), contributed=own)
        outcome = own_model(visit, features, known, orders)
    for warning in outcome.report.warnings:
        log.warning("%s", warning)
    if reason := outcome.report.rejected:
        log.warning("The adaptation is rejected: %s.", reason)

    stored, entries = None, dict[str, object]()
    # A site with no adapted model gets the received one, which only a person can put into use.
    if outcome.model or all(version.rejected for version in store.index().versions):
        model = outcome.model or received
        stored = judging.publish(folder, model, received, material, outcome.report)
        stored.store(folder.adapted)
    if outcome.model:
        offered = classes_digest(outcome.model.offered(orders.sap.min_guide_images))
        entries = {"classes": outcome.model.classes, "offered": offered}
    if not kept:
        kept_visit.keep(folder.visit, visit)
        entries["images"] = list(material.images.digests)
    write_stored(folder.report, outcome.report)
    knowledge = None if material.fault else material.stamp()
    entries |= {"orders": orders, "knowledge": knowledge, "rejected": bool(reason)}
    write_stored(folder.adapted_images, last.model_copy(update={**entries, "format_version": 2}))
    return outcome, visit, stored


def _newest(folder: SiteFolder, received: SharedModel) -> Bundle:
    """The newest model that takes the features of the received one."""
    own = load_bundle(folder.adapted) if folder.adapted.exists() else received
    return own if own.manifest.extractor_hash == received.manifest.extractor_hash else received
