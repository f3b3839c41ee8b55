"""A site's labelled statistics, as its part in one batch of the pool."""

import logging
import secrets
from datetime import UTC, datetime
from functools import reduce
from operator import add

import torch

from locum.client.adapt.inputs import gather
from locum.client.data import image_folder
from locum.client.data.features import LabelledFeatures
from locum.client.federation.batch_rules import choose
from locum.client.federation.kept_extractor import take_delivery
from locum.client.federation.noisy_statistics import noisy_statistics
from locum.client.federation.policy import Policy
from locum.client.federation.refusals import RefusedError
from locum.client.federation.summand import Summand
from locum.client.federation.trust import check_peers
from locum.client.folder import SiteFolder
from locum.client.store.ledger import Contribution, read_ledger
from locum.common.data.patients import dicom_patient
from locum.common.data.text import class_key
from locum.common.method.statistics import Statistics, statistics_of, statistics_of_means
from locum.common.model.shared import SharedModel
from locum.common.model.tensors import class_means_from, from_arrays, guide_tensors
from locum.common.protocol.messages import PoolReply, PoolRequest, VisitRequest
from locum.common.protocol.summands import digest, statistics_of_words, statistics_words

log = logging.getLogger(__name__)


def contribute(folder: SiteFolder, request: PoolRequest, policy: Policy) -> PoolReply:
    """A contribution that has left, and that the server has yet to settle, goes again as it was."""
    model = take_delivery(folder, request)
    if not (policy.sums_classes if request.new_class else "statistics" in policy.shared):
        return PoolReply()
    check_peers(folder, policy, {})
    classes = _classes(model, request.new_class)
    subject = digest(guide_tensors(model.guides), model.manifest.model.model_dump_json(), classes)
    unsettled = (
        Summand.contributed(folder, entry)
        for entry in read_ledger(folder.store).contributions
        if entry.subject == subject and entry.id not in request.settled
    )
    summand = next((one for one in unsettled if one.may_leave(policy)), None)
    summand = summand or _fresh(folder, model, request, policy, subject)
    if not (summand and summand.contribution):
        return PoolReply()
    if summand.contribution.secure:
        return PoolReply(offer=summand.offer())
    summand.note_leaving()
    return PoolReply(offer=summand.offer(), statistics=from_arrays(summand.words))


def own_part(folder: SiteFolder, request: VisitRequest, model: SharedModel) -> Statistics | None:
    """What the server says that the model's pool holds from this site."""
    width, parts = model.extractor.width, []
    for entry in filter(None, map(read_ledger(folder.store).find, request.parts)):
        words = Summand.contributed(folder, entry).words
        parts.append(statistics_of_words(words, _classes(model, entry.new_class), width))
    if offered := class_means_from(request.classes, request.class_guides, width):
        parts.append(statistics_of_means(model.guides, model.manifest.source_classes, offered))
    return reduce(add, parts) if parts else None


def _fresh(
    folder: SiteFolder, model: SharedModel, request: PoolRequest, policy: Policy, subject: str
) -> Summand | None:
    secure, classes = request.secure or policy.secure, _classes(model, request.new_class)
    labelled, taken = _teaching(folder, model)
    keys = set(map(class_key, [request.new_class] if request.new_class else classes))
    wanted = {name for name in labelled.table.labels if class_key(name) in keys}
    if policy.sums_classes and not request.new_class:
        # A patient enters one batch only, and a rare new class needs them more.
        pairs = zip(labelled.table.groups, labelled.table.labels, strict=True)
        taken |= {patient for patient, name in pairs if name not in wanted}
    if policy.budget and (unknown := sum(not row.patient for row in labelled.table)):
        log.warning("%d labelled images name no patient, so the budget keeps them here", unknown)
    chosen = choose(labelled, wanted, taken, policy, secure and folder.peers.exists())
    if not chosen:
        log.info("Too few newly labelled patients for the pool, which takes each patient once")
        return None

    places = {class_key(name): place for place, name in enumerate(classes)}
    labels = torch.tensor([places[class_key(name)] for name in chosen.table.labels])
    if policy.budget:
        given = chosen.values, labels, chosen.table.groups
        statistics = noisy_statistics(model.guides, *given, classes, policy.budget)
    else:
        statistics = statistics_of(model.guides, chosen.values, labels, classes)
    entry = Contribution(
        id=secrets.token_hex(16),
        time=datetime.now(UTC),
        subject=subject,
        new_class=request.new_class,
        patients=frozenset(chosen.table.groups),
        aliases=frozenset(filter(None, map(dicom_patient, chosen.table.paths))),
        images=frozenset(chosen.table.digests),
        secure=secure,
        noise=policy.budget,
    )
    way = "for a secure sum" if secure else "unmasked"
    log.info("Offering the statistics of %d labelled images, %s", len(chosen), way)
    return Summand(folder, subject, statistics_words(statistics), entry)


def _teaching(folder: SiteFolder, model: SharedModel) -> tuple[LabelledFeatures, set[str]]:
    """With the patients and images that have left, whatever a table has called them since."""
    with folder.adapting():
        inputs = gather(folder, model, list(image_folder.scan(folder)))
    if inputs.fault:  # The server asks again after a failure, and not after an empty offer.
        raise RefusedError("failed", inputs.fault)
    taken, digests = read_ledger(folder.store).taken, inputs.images.digest_of
    return inputs.teaching, taken | {
        row.group
        for row in inputs.labels.table
        if digests.get(row.path) in taken or dicom_patient(row.path) in taken
    }


def _classes(model: SharedModel, new_class: str | None) -> tuple[str, ...]:
    return (*model.manifest.source_classes, *filter(None, [new_class]))
