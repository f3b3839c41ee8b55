"""What a visit brings a site, and what the server keeps of the answer. No Flower."""

import logging
from dataclasses import replace

from locum.common.data.text import match_classes
from locum.common.method.seeding import derive_seed
from locum.common.model.tensors import class_means_from, class_means_tensors, write_tensors
from locum.common.protocol.history import VisitRecord
from locum.common.protocol.messages import Holding, VisitReply, VisitRequest
from locum.server.study.checkpoint import FROZEN, without
from locum.server.study.coordinator import Coordinator

log = logging.getLogger(__name__)


def visit_request(
    coordinator: Coordinator, holding: Holding | None = None, site: str = ""
) -> VisitRequest:
    state = coordinator.state
    bundle, step = state.delivery(holding)
    parts, offered = state.history.parts_of(site), state.travelling_offers.get(site, {})
    return VisitRequest(
        visit=coordinator.next_visit,
        seed=derive_seed(coordinator.study.seed, coordinator.next_visit),
        sap=coordinator.study.sap,
        increment=coordinator.study.increment,
        source_manifest=coordinator.source.manifest,
        source=without(coordinator.source.tensors(), FROZEN),
        manifest=state.bundle.manifest,
        bundle=bundle,
        step=step,
        parts=tuple(part for part, batch in parts.items() if batch.state == "pooled"),
        classes=tuple(offered),
        class_guides=class_means_tensors(offered),
    )


def finish_visit(coordinator: Coordinator, site: str, reply: VisitReply) -> VisitRecord:
    """Take in a screened reply. A head that fails on the source does not travel on."""
    history, bundle = coordinator.state.history, coordinator.state.bundle
    number = coordinator.next_visit
    candidate = bundle.after_visit(
        site,
        bundle.head_from(reply.head) if reply.head else bundle.head,
        bundle.site_guides_from(reply.guides) if reply.guides else None,
    )
    as_after_rap = candidate.with_pool(coordinator.state.inherited)
    validation, floor = None, 0.0
    if reply.head:
        validation = coordinator.aggregator.validate(as_after_rap)
        floor = coordinator.federated_validation - 100 * coordinator.study.federation.head_tolerance
        # The head gives so little of the evidence that the guides could hide its ruin.
        before, after = map(coordinator.aggregator.validate_head, (bundle, candidate))
        if after < before / 2:
            validation, floor = after, before / 2
    passed = validation is None or validation >= floor
    if passed and (reply.head or reply.guides):
        bundle = candidate
    state = replace(coordinator.state, bundle=bundle)
    if reply.classes is not None:
        names = match_classes(reply.classes, [*coordinator.approved_classes, *history.offered])
        guides = class_means_from(names, reply.class_guides, bundle.extractor.width)
        state = state.offering(site, guides)
        if waiting := [name for name in names if name not in bundle.manifest.added]:
            log.info("%s offers new classes: %s", site, ", ".join(waiting))
    record = VisitRecord(
        site=site,
        accepted=passed and bool(reply.head),
        validation=validation,
        losses=reply.losses,
        pool=coordinator.state.pool_stamp,
        rejected=reply.rejected,
    )
    write_tensors(coordinator.folder.head_after(number), record, bundle.head.state_dict())
    coordinator.commit(state.noting(visits=(*history.visits, record)))
    if not passed:
        coordinator.folder.audit.record("rejected", site, "head")
        log.warning(
            "The update from %s scores %.1f%% on the source, below %.1f%%, so it is rejected.",
            *(site, validation, floor),
        )
    if reply.rejected:
        log.warning(
            "Visit %d: the own check of %s rejected its adaptation. `locum site status` there "
            "says why.",
            *(number, site),
        )
    elif passed:
        outcome = "has the model" if reply.rejected is None else "has adapted"
        log.info("Visit %d: %s %s", number, site, outcome)
    return record
