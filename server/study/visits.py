"""Bringing each version to the sites, and the head's journey from one to the next.

Between series the head goes from site to site, and each adapts it. A new tail ends that journey,
and the next begins from the head as the rounds have left it. A site without a model gets the
current version at once, and one whose turn is slow to come gets it without the head.
"""

import logging
import time
from dataclasses import replace
from functools import reduce
from operator import add

from locum.common.method.seeding import derive_seed
from locum.common.model.shared import SharedModel
from locum.common.model.tensors import statistics_tensors, write_tensors
from locum.common.protocol.history import VisitRecord
from locum.common.protocol.messages import VisitReply, VisitRequest
from locum.common.protocol.travelling import without_encoder
from locum.server.study.coordinator import Coordinator
from locum.server.study.fleet import Fleet, Task
from locum.server.study.screening import screen_visit

log = logging.getLogger(__name__)


def visit_request(
    coordinator: Coordinator, site: str = "", encoder: str | None = None, wants_head: bool = True
) -> VisitRequest:
    """`encoder` is the hash of the one that the site holds."""
    state, study = coordinator.state, coordinator.study
    batches, classes = state.history.batches, state.bundle.classes
    own = {n: batches[n - 1].parts for n in state.pooled if site in batches[n - 1].parts}
    alone = [state.batches[number] for number, parts in own.items() if len(parts) == 1]
    return VisitRequest(
        version=state.history.version,
        manifest=state.bundle.manifest,
        bundle=state.delivery(encoder),
        seed=derive_seed(study.seed, *site.encode()),
        sap=study.sap,
        increment=study.increment,
        wants_head=wants_head,
        source_manifest=coordinator.source.manifest,
        source=without_encoder(coordinator.source),
        pooled=tuple(parts[site] for parts in own.values() if len(parts) > 1),
        pooled_alone=statistics_tensors(reduce(add, alone).over(classes)) if alone else {},
    )


def finish_visit(coordinator: Coordinator, site: str, reply: VisitReply) -> VisitRecord:
    """Take in a screened reply. A head that fails on the source does not travel on."""
    state, aggregator = coordinator.state, coordinator.strategy.aggregator
    bundle, number = state.bundle, len(state.history.visits) + 1
    candidate = bundle.after_visit(
        site,
        bundle.head_from(reply.head) if reply.head else bundle.head,
        bundle.site_guides_from(reply.guides) if reply.guides else None,
    )
    validation, floor, start = None, 0.0, state.history.journey_validation
    if reply.head:
        start = start or aggregator.validate(bundle.with_pool(state.inherited))
        validation = aggregator.validate(candidate.with_pool(state.inherited))
        floor = start - 100 * coordinator.study.federation.head_tolerance
        # The head gives so little of the evidence that the guides could hide its ruin.
        before, after = map(aggregator.validate_head, (bundle, candidate))
        if after < before / 2:
            validation, floor = after, before / 2
    passed = validation is None or validation >= floor
    record = VisitRecord(
        site=site,
        rap_rounds=bundle.manifest.rap_rounds,
        accepted=passed and bool(reply.head),
        validation=validation,
        losses=reply.losses,
        rejected=reply.adaptation and reply.adaptation in ("no model", "adaptation rejected"),
    )
    if number == 1:
        write_tensors(coordinator.folder.head_after(0), record, bundle.head.state_dict())
    if passed and (reply.head or reply.guides):
        bundle = candidate
    write_tensors(coordinator.folder.head_after(number), record, bundle.head.state_dict())
    visits = (*state.history.visits, record)
    coordinator.commit(
        replace(state.noting(visits=visits, journey_validation=start), bundle=bundle)
    )
    if not passed:
        coordinator.folder.audit.record("rejected", site, "head")
        log.warning(
            "The update from %s scores %.1f%% on the source, below %.1f%%, so it is rejected.",
            *(site, validation, floor),
        )
    return record


class Visits:
    """It never waits, so it can go on beside a round."""

    def __init__(self, coordinator: Coordinator, fleet: Fleet) -> None:
        self._coordinator, self._fleet, self._roster = coordinator, fleet, fleet.roster
        self._under_way: dict[str, tuple[Task[VisitReply], VisitRequest, SharedModel]] = {}
        self._settled_at = time.monotonic()

    @property
    def doing(self) -> str:
        versions = [request.version for _, request, _ in self._under_way.values()]
        return f"Sites are adapting version {max(versions)}" if versions else ""

    def advance(self, is_settled: bool) -> bool:
        """Take in replies, and send what is due. Returns whether anything is left to do.

        A new tail costs a site a pass over its images. So while the model is not settled, and
        another version may soon follow, only sites without any are sent one.
        """
        for site in [site for site, (task, *_) in self._under_way.items() if task.is_done]:
            self._finish(site)
        roster, history = self._roster, self._coordinator.state.history
        if not is_settled:
            self._settled_at = time.monotonic()
        visited = set(history.journey)
        route = [
            s for s in roster.members if is_settled and s not in visited and roster.is_expected(s)
        ]
        is_head_free = not any(request.wants_head for _, request, _ in self._under_way.values())
        if route and is_head_free and route[0] in roster.connected.keys() - self._under_way.keys():
            self._start(route[0], wants_head=True)
        waited = time.monotonic() - self._settled_at
        is_slow = waited > self._coordinator.study.federation.patience and not roster.simulated
        for site in [site for site in roster.connected if site not in self._under_way]:
            version = roster.hellos[site].version
            is_behind = is_settled and version != history.version and (is_slow or site in visited)
            if is_behind or (version is None and not roster.simulated):
                self._start(site, wants_head=False)
        return bool(route or self._under_way)

    def _start(self, site: str, wants_head: bool) -> None:
        coordinator, bundle = self._coordinator, self._coordinator.state.bundle
        request = visit_request(coordinator, site, self._roster.hellos[site].encoder, wants_head)
        task = self._fleet.start(
            site, request, VisitReply, lambda reply: screen_visit(reply, bundle, request.version)
        )
        self._under_way[site] = task, request, bundle

    def _finish(self, site: str) -> None:
        task, request, sent = self._under_way.pop(site)
        if not (reply := task.reply) or site not in self._roster.members:
            return
        self._roster.forgive(site)
        changes = {"version": reply.version, "adaptation": reply.adaptation}
        self._roster.note(site, encoder=sent.extractor.encoder.hash, **changes)
        self._roster.greet_soon(site)  # for its figures
        history, title = self._coordinator.state.history, f"Version {reply.version}"
        # A head for an earlier tail is of no use, and the site is visited again.
        if request.wants_head and sent.manifest.rap_rounds == history.manifest.rap_rounds:
            finish_visit(self._coordinator, site, reply)
            title = f"Visit {len(history.visits) + 1}"
        if reply.adaptation in ("adapted", None):
            log.info("%s: %s has %s", title, site, reply.adaptation or "the model")
        else:
            cure = "`locum site status` there says why"
            log.warning("%s: %s answers '%s'. %s.", title, site, reply.adaptation, cure)
