"""The labelled parts of a round: whom to ask, which offers make a sum, and what is pooled."""

import logging
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce
from operator import add
from typing import Literal

import torch

from locum.common.method.statistics import Statistics
from locum.common.model.tensors import TensorError
from locum.common.names import MIN_SITES
from locum.common.protocol.history import Batch
from locum.common.protocol.messages import RoundReply
from locum.common.protocol.secure_sum.cover import is_covered
from locum.common.protocol.secure_sum.offers import MAX_SITES, Members, Offers, members
from locum.common.protocol.summands import classes_of, labelled_parts, statistics_of_words
from locum.server.deploy.activity import Obstacle
from locum.server.study.checkpoint import Checkpoint
from locum.server.study.coordinator import Coordinator
from locum.server.study.roster import Roster
from locum.server.study.screening import screen_batch
from locum.server.study.secure_sums import Sum, Total, offers_of

log = logging.getLogger(__name__)


class Pool:
    """A sum that is cut off at its last step needs every one of its sites, however long that takes.

    It is on record as opening, so that they keep its values, and go on with their newer labels.
    """

    def __init__(self, coordinator: Coordinator, roster: Roster) -> None:
        self._coordinator, self._roster = coordinator, roster
        self._now: dict[str, object] = {}  # each site, with all that could change its answer
        self._asked: dict[str, object] = {}  # the same, when it last answered
        self._tried = set[object]()  # the same, of each sum that was asked for again
        self._waiting: Obstacle | None = None
        self.reopened: Members = {}  # the sum that the next round asks for again

    @property
    def obstacles(self) -> Iterator[Obstacle]:
        yield from filter(None, [self._waiting])
        for number, batch in self._coordinator.state.history.opening.items():
            away = tuple(site for site in batch.parts if site not in self._roster.connected)
            if away or self._attempt(batch.parts) in self._tried:
                text = (
                    f"Batch {number} of the pool was cut off as it opened. It waits until "
                    f"{', '.join(away or batch.parts)} can take the last step of its secure sum."
                )
                yield Obstacle(sites=away, text=text)

    def sites_to_ask(self) -> list[str]:
        """Every site with labels, if any of them may have something new. It may complete a sum."""
        roster, cut_off = self._roster, self._coordinator.state.history.opening.values()
        here, classes = roster.connected, self._coordinator.approved_classes
        self._now = {site: (roster.hellos[site].labels, classes) for site in here}
        self.reopened = next((b.parts for b in cut_off if self._may_open(b.parts)), {})
        sites = [s for s in here if roster.hellos[s].labels or s in self.reopened]
        is_due = self.reopened or any(self._asked.get(site) != self._now[site] for site in sites)
        return [site for site in roster.members if site in sites] if is_due else []

    def plan_sums(self, replies: Mapping[str, RoundReply]) -> list[Sum]:
        parts = labelled_parts(self._coordinator.approved_classes)
        return [(part, group) for part in parts for group in self._groups(offers_of(replies, part))]

    def note_opening(self, sums: Sequence[Sum]) -> None:
        """Before any site is asked for the last step, which binds its values to that sum."""
        coordinator, state = self._coordinator, self._coordinator.state
        for part, offers in sums:
            if (parts := members(offers)) and parts != self.reopened:
                state = state.adding(self._batch(part, parts, "opening"))
        coordinator.publish(state)

    def take(
        self,
        state: Checkpoint,
        number: int,
        asked: Collection[str],
        replies: Mapping[str, RoundReply],
        totals: Sequence[Total],
    ) -> Checkpoint:
        """The state with the batches of round `number`."""
        if not asked:
            return state
        bundle, answered = state.bundle, {site: replies[site] for site in asked if site in replies}
        if self.reopened.keys() <= answered.keys():
            self._tried.add(self._attempt(self.reopened))
        for part, new_class in labelled_parts(self._coordinator.approved_classes).items():
            for site, offer in offers_of(replies, part).items():
                # Only the sites recall this sum, as after the server was restored from a backup.
                if offer.terms.summed_with and offer.terms.id not in state.history.parts_of(site):
                    state = state.adding(self._batch(part, offer.terms.summed_with, "opening"))
            for total in (total for total in totals if total.part == part):
                parts = {site: id for site, id in total.ids.items() if id}
                batch = self._batch(part, parts, "pooled").model_copy(update={"round": number})
                classes = classes_of(bundle, new_class)
                statistics = statistics_of_words(
                    total.words, classes, bundle.extractor.width, bundle.questions
                )
                state = take_batch(self._coordinator, state, batch, statistics)
        self._note(state, answered)
        return state

    def _batch(self, part: str, parts: Members, state: Literal["opening", "pooled"]) -> Batch:
        new_class = labelled_parts(self._coordinator.approved_classes)[part]
        new_classes, secure = (new_class,) if new_class else (), len(parts) >= MIN_SITES
        return Batch(parts=parts, new_classes=new_classes, secure=secure, state=state)

    def _may_open(self, parts: Members) -> bool:
        is_whole = parts.keys() <= self._roster.connected.keys()
        return is_whole and not (
            self._roster.unpinned(parts) or self._attempt(parts) in self._tried
        )

    def _attempt(self, parts: Members) -> object:
        return tuple((id, self._now.get(site)) for site, id in parts.items())

    def _groups(self, offers: Offers) -> list[Offers]:
        """The sums that these offers of one part allow. The sites that are in none of them wait."""
        again = {site: o for site, o in offers.items() if o.terms.id == self.reopened.get(site)}
        found = [again] if members(_covered(again)) == self.reopened else list[Offers]()
        free = {s: o for s, o in offers.items() if s not in again and not o.terms.summed_with}
        for subject in dict.fromkeys(offer.terms.subject for offer in free.values()):
            sites = self._roster.acquainted([s for s in free if free[s].terms.subject == subject])
            count = math.ceil(len(sites) / MAX_SITES)
            found += [_covered({s: free[s] for s in sites[n::count]}) for n in range(count)]
        return [group for group in found if group]

    def _note(self, state: Checkpoint, answered: Mapping[str, RoundReply]) -> None:
        self._asked, waiting = {}, list[str]()
        for site, reply in answered.items():
            offered = (offer.terms.id for offer in reply.offers.values())
            ids, settled = (
                {*filter(None, offered), *reply.ids.values()},
                state.history.parts_of(site),
            )
            waiting += [site] if ids - settled.keys() else []
            # Behind an earlier offer that is now settled, there may be newer labels.
            if not (reply.is_repeated and ids & settled.keys()):
                self._asked[site] = self._now[site]
        text = (
            f"The labels of {', '.join(waiting)} wait for a secure sum, which needs three sites "
            "with newly labelled patients and no privacy budget."
        )
        if self._coordinator.study.federation.secure:
            text += ' If there will be none, set "secure": false in server.json and restart.'
        self._waiting = Obstacle(sites=tuple(waiting), text=text) if waiting else None


def take_batch(
    coordinator: Coordinator, state: Checkpoint, batch: Batch, statistics: Statistics
) -> Checkpoint:
    """The whole pool is judged against the model without it, so that losses cannot add up.

    A refusal is for good, and a small source needs the pool most. So the loss must be more than
    the chance of a few validation images explains.
    """
    bundle, aggregator = state.bundle, coordinator.strategy.aggregator
    title = f"Batch {state.history.number_for(batch)} of the pool, from {', '.join(batch.parts)}"
    try:
        screen_batch(statistics)
        floor = aggregator.validate(bundle.with_pool(state.inherited))
        floor -= 100 * coordinator.study.federation.pool_tolerance
        pool = reduce(add, state.pooled.values(), statistics)
        found = aggregator.estimate(bundle.with_pool(pool))
        validation, images = found.value, statistics.images
        batch = batch.model_copy(update={"images": images, "validation": validation})
        if found.high < floor:
            raise TensorError(f"source validation falls to {validation:.1f}%, below {floor:.1f}%")
    except (TensorError, torch.linalg.LinAlgError) as error:  # type: ignore[attr-defined]
        log.warning("%s, is refused: %s.", title, error)
        return state.adding(batch.model_copy(update={"state": "refused"}))
    way = "as a secure sum" if batch.secure else "in no sum that hides them"
    log.info("%s: %d labelled images, %s", title, images, way)
    return state.adding(batch, statistics)


def _covered(offers: Offers) -> Offers:
    """Less the sites that the sum would not hide. Each that goes may uncover another."""
    kept = {site: offer for site, offer in offers.items() if is_covered(site, offers)}
    return offers if len(kept) == len(offers) else _covered(kept)
