"""The one place that decides whether a site's model is up to date, and makes it so."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from locum.client.adapt import guard, judging
from locum.client.adapt.inputs import Inputs, gather, key_of
from locum.client.adapt.kept_visit import visit_to
from locum.client.adapt.knowledge import Knowledge
from locum.client.adapt.received import Received, recall_received
from locum.client.adapt.site_model import Outcome, own_model
from locum.client.adapt.stored_answers import as_numbers
from locum.client.data.feature_cache import FeatureCache
from locum.client.data.features import LabelledFeatures
from locum.client.folder import SiteFolder
from locum.client.store.adaptation import LastAdaptation, last_adaptation
from locum.client.store.alerts import chosen_alerts
from locum.client.store.models import ModelStore
from locum.common.model.bundle import Bundle
from locum.common.model.loading import load_bundle

log = logging.getLogger(__name__)

LONGEST_WAIT = timedelta(days=1)  # of new images that are too few to start an adaptation


@dataclass(frozen=True)
class Reconciled:
    received: Received
    inputs: Inputs
    model: Bundle  # the newest that takes the features of the received one


def reconcile(folder: SiteFolder, images: Sequence[Path]) -> Reconciled | None:
    """Adapt again if any input has changed. Nothing is sent, and a fault changes no model.

    The caller holds `folder.adapting()`. The result is None until the server has visited.
    """
    if not (received := recall_received(folder)):
        FeatureCache(folder.cache).keep_only(images)
        return None
    inputs, config, made = gather(folder, received.model, images), folder.config, None
    key = key_of(received.key, inputs.known(), config.promote)
    if not (inputs.fault or _is_current(folder, key, inputs)):
        log.info("Adapting to %d images and %d labels", len(inputs.images), len(inputs.teaching))
        made = _adapt(folder, received, inputs, key)
    return Reconciled(received, inputs, made or _newest(folder, received.model))


def _is_current(folder: SiteFolder, key: str, inputs: Inputs) -> bool:
    """Only new images may wait, since a PACS sends them one by one."""
    if not (last := last_adaptation(folder)) or last.key != key:
        return False
    before, now = folder.store.arrays("adaptation")["images"], as_numbers(inputs.images.digests)
    may_wait = folder.config.readapt_after if datetime.now(UTC) - last.time < LONGEST_WAIT else 1
    return bool(np.isin(before, now).all()) and len(now) - len(before) < may_wait


def fitted(
    folder: SiteFolder, received: Received, inputs: Inputs, only: LabelledFeatures | None = None
) -> Outcome:
    """The site's own model from these inputs, or from `only` some of their labels.

    It is neither stored nor judged.
    """
    last, choices = last_adaptation(folder), chosen_alerts(folder)
    knowledge = Knowledge(
        inputs.case_mix,
        inputs.teaching,
        inputs.held_out,
        received.own_part,
        drawn=inputs.drawn,
        order=last.classes if last else (),
        critical=frozenset(filter(choices.get, choices)),
    )
    if only is not None:
        knowledge = knowledge.with_only(only, received.model)
    visit = visit_to(folder, received, inputs)
    return own_model(visit, inputs.images.sample, knowledge, received.settings)


def _adapt(folder: SiteFolder, received: Received, inputs: Inputs, key: str) -> Bundle | None:
    """The model that was stored, if one was."""
    last, outcome = last_adaptation(folder), fitted(folder, received, inputs)
    for warning in outcome.report.warnings:
        log.warning("%s", warning)
    if reason := outcome.report.rejected:
        log.warning("The adaptation is rejected: %s.", reason)

    def refit(rest: LabelledFeatures) -> Bundle:
        return fitted(folder, received, inputs, rest).model or received.model

    stored = None
    # A site with no adapted model gets the received one, which only a person can put into use.
    if outcome.model or all(version.rejected for version in ModelStore(folder).index().versions):
        model = outcome.model or received.model
        stored = judging.publish(
            folder, model, received.model, inputs, outcome.report, refit if outcome.model else None
        )
        stored.store(folder.adapted, folder.weights)
    classes = outcome.model.classes if outcome.model else last.classes if last else ()
    record = LastAdaptation(
        key=key,
        time=datetime.now(UTC),
        rejected=reason,
        is_foreign=bool(guard.check_images(outcome.report.shift)),
        classes=classes,
    )
    folder.store.put("adaptation", record, {"images": as_numbers(inputs.images.digests)})
    return stored


def _newest(folder: SiteFolder, received: Bundle) -> Bundle:
    own = load_bundle(folder.adapted) if folder.adapted.exists() else received
    return own if own.manifest.extractor_hash == received.manifest.extractor_hash else received
