"""The labelled parts of a site's vector. Each patient is in one of them, once."""

import logging
import secrets
from datetime import UTC, datetime
from functools import reduce
from operator import add

from locum.client.adapt.inputs import Inputs, gather
from locum.client.data import image_folder
from locum.client.data.features import LabelledFeatures
from locum.client.federation.batch_rules import choose, choose_marks
from locum.client.federation.labelled_statistics import (
    statistics_of_class,
    statistics_of_labels,
    statistics_subject,
)
from locum.client.federation.policy import Policy
from locum.client.federation.summand import Summand, release
from locum.client.folder import SiteFolder
from locum.client.store.ledger import Contribution, Ledger, read_ledger
from locum.common.data.marks import names_in
from locum.common.data.patients import dicom_patient
from locum.common.data.text import class_key
from locum.common.method.statistics import Statistics
from locum.common.model.shared import SharedModel
from locum.common.model.tensors import guide_tensors, statistics_from
from locum.common.protocol.messages import RoundRequest, VisitRequest
from locum.common.protocol.summands import (
    CLASSES,
    classes_of,
    digest,
    kind_of,
    labelled_parts,
    statistics_of_words,
    statistics_words,
)

log = logging.getLogger(__name__)


def contribute(
    folder: SiteFolder, request: RoundRequest, model: SharedModel, policy: Policy
) -> dict[str, Summand]:
    """By part. Values that have left, and that the server has yet to settle, go again unchanged."""
    # A sum's sites must be given the same guides, or a server could zero the others' statistics.
    basis, vector = digest(guide_tensors(model.guides), statistics_subject(model)), {}
    subjects = {name: digest({}, basis, name) for name in (None, *request.new_classes)}
    ledger = release(folder, subjects.values(), {*request.settled, request.reopened})
    inputs = _inputs(folder, model)
    labelled, taken = inputs.teaching, _taken(inputs, ledger)
    if policy.budget and (unknown := sum(not row.patient for row in labelled.table)):
        log.warning("%d labelled images name no patient, so the budget keeps them here", unknown)
    source, closed = model.manifest.source_classes, set(map(class_key, ledger.closed_classes))
    # A rare new class needs its patients more than the source's classes do.
    showing = labelled.table.where(lambda row: set(names_in(row.label)).difference(source))
    reserved = set(showing.groups if CLASSES in policy.shared else ())
    for part, new_class in labelled_parts(request.new_classes).items():
        if kind_of(part) not in policy.shared or class_key(new_class or "") in closed:
            continue
        unsettled = (
            Summand.contributed(folder, entry, model)
            for entry in ledger.contributions
            if entry.new_class == new_class and entry.id not in request.settled
        )
        if again := next((one for one in unsettled if one.may_leave(policy)), None):
            vector[part] = again
            continue
        is_masked = policy.secure or kind_of(part) in request.masked
        keys = set(map(class_key, [new_class] if new_class else source))
        wanted = {name for name in labelled.table.classes if class_key(name) in keys}
        barred = taken if new_class else taken | reserved
        rule = choose_marks if model.manifest.findings and not new_class else choose
        if chosen := rule(labelled, wanted, barred, policy, is_masked and folder.peers.exists()):
            if new_class:
                statistics = statistics_of_class(model, chosen, new_class, inputs.images.sample)
            else:
                statistics = statistics_of_labels(model, chosen, policy.budget)
            fresh = _summand(statistics, chosen, new_class, subjects[new_class], is_masked, policy)
            assert fresh.contribution
            vector[part], ledger = fresh, ledger.entering(fresh.contribution)
            taken = _taken(inputs, ledger)
    if not vector:
        log.info("Too few newly labelled patients for the pool, which takes each patient once")
    return vector


def own_part(folder: SiteFolder, request: VisitRequest, model: SharedModel) -> Statistics | None:
    """What the model's pool holds from this site. Only the site knows its part of a sum."""
    layout, alone = (model.extractor.width, model.questions), request.pooled_alone
    parts = [statistics_from(alone, model.classes, *layout)] if alone else []
    for entry in filter(None, map(read_ledger(folder.store).find, request.pooled)):
        words = Summand.contributed(folder, entry, model).words
        parts.append(statistics_of_words(words, classes_of(model, entry.new_class), *layout))
    return reduce(add, parts) if parts else None


def _summand(
    statistics: Statistics,
    chosen: LabelledFeatures,
    new_class: str | None,
    subject: str,
    is_masked: bool,
    policy: Policy,
) -> Summand:
    entry = Contribution(
        id=secrets.token_hex(16),
        time=datetime.now(UTC),
        subject=subject,
        new_class=new_class,
        patients=frozenset(chosen.table.groups),
        aliases=frozenset(filter(None, map(dicom_patient, chosen.table.paths))),
        images=frozenset(chosen.table.digests),
        secure=is_masked,
        noise=policy.budget,
    )
    way = "for a secure sum" if is_masked else "unmasked"
    log.info("Offering the statistics of %d labelled images, %s", len(chosen), way)
    return Summand.of(entry, statistics_words(statistics))


def _inputs(folder: SiteFolder, model: SharedModel) -> Inputs:
    with folder.adapting():
        inputs = gather(folder, model, list(image_folder.scan(folder)))
    if inputs.fault:  # The server asks again when the tables or the settings change.
        log.error("No label enters the pool until this is mended: %s", inputs.fault)
    return inputs


def _taken(inputs: Inputs, ledger: Ledger) -> set[str]:
    """The patients and images that have left, whatever a table has called them since."""
    taken, digests = ledger.taken, inputs.images.digest_of
    return taken | {
        row.group
        for row in inputs.labels.table
        if digests.get(row.path) in taken or dicom_patient(row.path) in taken
    }
