"""Collecting the pool's batches: whom to ask for statistics, and when to ask again."""

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from locum.common.method.statistics import Statistics
from locum.common.model.tensors import TensorError, as_arrays, check_like, from_arrays
from locum.common.protocol.messages import Holding, Offer, PoolReply
from locum.common.protocol.secure_sum.grid import Words
from locum.common.protocol.secure_sum.terms import MIN_SITES
from locum.common.protocol.summands import statistics_of_words, statistics_words
from locum.server.study.batches import finish_batch, give_up_batch, pool_request
from locum.server.study.coordinator import Coordinator
from locum.server.study.fleet import Fleet
from locum.server.study.roster import Connection
from locum.server.study.secure_sums import fits, groups, secure_sum

log = logging.getLogger(__name__)

# Longer than a site's rest, so that one which fails only here still gets its visit in between.
_FIRST_RETRY, _LONGEST_RETRY = 60, 3600


@dataclass
class _Topic:
    """The source's classes, or one new class. A site that has news connects anew."""

    new_class: str | None
    asked: dict[str, Connection] = field(default_factory=dict)
    empty: dict[str, Connection] = field(default_factory=dict)  # Their last reply had no offer.
    dismissed: set[str] = field(default_factory=set)  # Sums may be waiting for them.
    failures: int = 0  # since its last batch
    retry_at: float = math.inf


class Pooling:
    """It stores nothing. After a kill, the sites offer again whatever the checkpoint lacks."""

    def __init__(self, coordinator: Coordinator, fleet: Fleet) -> None:
        self._coordinator = coordinator
        self._fleet = fleet
        self._roster = fleet.roster
        study = coordinator.study
        self._secure = study.federation.secure and len(study.sites) >= MIN_SITES
        self._topics: dict[str | None, _Topic] = {}

    @property
    def is_due(self) -> bool:
        return self._next_topic() is not None

    def collect(self) -> None:
        if (topic := self._next_topic()) is None:
            return
        sites = self._willing(topic)
        topic.asked |= sites
        self._fleet.announce("Pooling the sites' labels", list(sites))
        if not self._collect(topic, sites):
            pause = min(_FIRST_RETRY * 2**topic.failures, _LONGEST_RETRY)
            topic.failures, topic.retry_at = topic.failures + 1, time.monotonic() + pause

    def _next_topic(self) -> _Topic | None:
        for name in (None, *self._coordinator.approved_classes):
            topic = self._topics.setdefault(name, _Topic(name))
            dismissed = self._roster.registry.dismissed
            if time.monotonic() >= topic.retry_at or dismissed != topic.dismissed:
                topic.asked, topic.dismissed, topic.retry_at = {}, dismissed, math.inf
            if any(topic.asked.get(site) is not now for site, now in self._willing(topic).items()):
                return topic
        return None

    def _willing(self, topic: _Topic) -> dict[str, Connection]:
        """A site that does not demand secure sums sends its new classes with a visit."""
        connected, hellos = self._roster.connected, self._roster.hellos
        return {
            site: connected[site]
            for site in self._roster.members
            if site in connected
            and hellos[site].has_labels
            and (hellos[site].demands_sums or not topic.new_class)
            and topic.empty.get(site) is not connected[site]
        }

    def _collect(self, topic: _Topic, sites: Mapping[str, Connection]) -> bool:
        """Returns whether all went well."""
        coordinator, bundle = self._coordinator, self._coordinator.state.bundle
        classes = (*bundle.manifest.source_classes, *filter(None, [topic.new_class]))
        like = statistics_words(Statistics.empty(classes, bundle.extractor.width))
        replies = self._ask(topic, sites, like)
        topic.empty = {site: then for site, then in topic.empty.items() if site not in replies}
        topic.empty |= {site: sites[site] for site, reply in replies.items() if not reply.offer}

        def finish(parts: Mapping[str, str], words: Words, secure: bool) -> None:
            statistics = statistics_of_words(words, classes, bundle.extractor.width)
            finish_batch(coordinator, parts, statistics, secure)
            topic.failures = 0
            for site in parts:  # That may have been an old offer, with newer labels behind it.
                del topic.asked[site]

        offers = {}
        for site, reply in replies.items():
            if reply.offer and reply.statistics:
                finish({site: reply.offer.part}, as_arrays(reply.statistics), secure=False)
            elif reply.offer:
                offers[site] = reply.offer
        offers = self._without_lost(topic, offers)
        planned, is_whole = groups(offers), len(replies) == len(sites)
        for group in planned:
            if found := secure_sum(self._fleet, group, like):
                finish(found.parts, found.words, secure=True)
            else:
                is_whole = False
        if waiting := [site for site in offers if not any(site in group for group in planned)]:
            log.info(
                "The labels of %s wait for the other sites of a secure sum, which needs three",
                ", ".join(waiting),
            )
        return is_whole

    def _ask(
        self, topic: _Topic, sites: Mapping[str, Connection], like: Words
    ) -> dict[str, PoolReply]:
        coordinator, hellos = self._coordinator, self._roster.hellos
        requests = {
            site: pool_request(
                coordinator, site, hellos[site].holding, topic.new_class, self._secure
            )
            for site in sites
        }

        def screen(site: str, reply: PoolReply) -> None:
            if reply.offer and reply.offer.part in requests[site].settled:
                raise TensorError("it was in an earlier batch")
            if reply.statistics:
                check_like(reply.statistics, from_arrays(like), "the statistics")

        replies = self._fleet.gather(requests, PoolReply, screen)
        for site in replies:
            self._roster.note(site, holding=Holding.of(coordinator.state.bundle))
        return replies

    def _without_lost(self, topic: _Topic, offers: dict[str, Offer]) -> dict[str, Offer]:
        """A confirmed sum needs every one of its sites. One that is only away is waited for."""
        roster = self._roster
        without_labels = {site for site, hello in roster.hellos.items() if not hello.has_labels}
        answered = {*offers, *topic.empty, *without_labels, *roster.registry.dismissed}
        lost: list[Mapping[str, str]] = []
        for site, offer in offers.items():
            parts = offer.summed_with
            is_lost = any(s in answered and not fits(offers.get(s), s, parts) for s in parts)
            if is_lost and not any(earlier.get(site) == offer.part for earlier in lost):
                # Only the values that are bound to it. The others are free for another sum.
                lost.append({s: o.part for s, o in offers.items() if o.summed_with == parts})
                give_up_batch(self._coordinator, lost[-1])
        gone = {site for parts in lost for site in parts}
        topic.asked = {site: now for site, now in topic.asked.items() if site not in gone}
        return {site: offer for site, offer in offers.items() if site not in gone}
