"""The labelled parts of a round: whom to ask, which offers make a sum, and what is pooled."""

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from operator import add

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
    def __init__(self, coordinator: Coordinator, roster: Roster) -> None:
        self._coordinator, self._roster = coordinator, roster
        self._asking: dict[str, object] = {}
        self._asked: dict[str, object] = {}  # each site, with all that could change its answer
        self.obstacle: Obstacle | None = None

    def sites_to_ask(self) -> list[str]:
        """Every site with labels, if any of them may have something new. It may complete a sum."""
        roster = self._roster
        study = self._coordinator.approved_classes, roster.registry.dismissed
        self._asking = {
            site: (roster.hellos[site].labels, study)
            for site in roster.members
            if site in roster.connected and roster.hellos[site].labels
        }
        is_due = any(self._asked.get(site) != now for site, now in self._asking.items())
        return list(self._asking) if is_due else []

    def plan_sums(self, replies: Mapping[str, RoundReply]) -> list[Sum]:
        parts = labelled_parts(self._coordinator.approved_classes)
        return [(part, group) for part in parts for group in groups(offers_of(replies, part))]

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
        roster, bundle = self._roster, state.bundle
        answered = {site: replies[site] for site in asked if site in replies}
        # A site that is only away may still complete its sum.
        unlabelled = [site for site, hello in roster.hellos.items() if not hello.labels]
        final = {*answered, *unlabelled, *roster.registry.dismissed}
        for part, new_class in labelled_parts(self._coordinator.approved_classes).items():
            for values in _lost(offers_of(replies, part), final):
                log.warning("The secure sum over %s can no longer be completed.", ", ".join(values))
                state = state.adding(Batch(parts=values, round=number, secure=True, state="lost"))
            for total in (total for total in totals if total.part == part):
                classes = classes_of(bundle, new_class)
                batch = Batch(
                    parts={site: id for site, id in total.ids.items() if id},
                    round=number,
                    new_classes=(new_class,) if new_class else (),
                    secure=len(total.ids) >= MIN_SITES,
                    state="pooled",
                )
                statistics = statistics_of_words(total.words, classes, bundle.extractor.width)
                state = take_batch(self._coordinator, state, batch, statistics)
        self._note(state, answered)
        return state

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
                self._asked[site] = self._asking[site]
        text = (
            f"The labels of {', '.join(waiting)} wait for a secure sum, which needs three sites "
            "with newly labelled patients and no privacy budget."
        )
        if self._coordinator.study.federation.secure:
            text += ' If there will be none, set "secure": false in server.json and restart.'
        self.obstacle = Obstacle(sites=tuple(waiting), text=text) if waiting else None


def groups(offers: Offers) -> list[Offers]:
    """The sums that these offers of one part allow. The sites that are in none of them wait."""
    free, found = dict(offers), list[Offers]()
    for bound in filter(None, (offer.terms.summed_with for offer in offers.values())):
        if all(_fits(free, site, bound) for site in bound):
            found.append({site: free.pop(site) for site in bound})
    free = {site: offer for site, offer in free.items() if not offer.terms.summed_with}
    for subject in dict.fromkeys(offer.terms.subject for offer in free.values()):
        sites = [site for site, offer in free.items() if offer.terms.subject == subject]
        count = math.ceil(len(sites) / MAX_SITES)
        found += [_covered({site: free[site] for site in sites[n::count]}) for n in range(count)]
    return [group for group in found if group]


def _lost(offers: Offers, answered: Collection[str]) -> list[Members]:
    """The values that are bound to a sum which one of the `answered` sites will never complete."""
    lost = []
    for offer in offers.values():
        bound = offer.terms.summed_with
        if any(site in answered and not _fits(offers, site, bound) for site in bound):
            lost.append(members({s: o for s, o in offers.items() if o.terms.summed_with == bound}))
    return [values for number, values in enumerate(lost) if values not in lost[:number]]


def take_batch(
    coordinator: Coordinator, state: Checkpoint, batch: Batch, statistics: Statistics
) -> Checkpoint:
    """The whole pool is judged against the model without it, so that losses cannot add up."""
    bundle, validate = state.bundle, coordinator.strategy.aggregator.validate
    title = f"Batch {len(state.history.batches) + 1} of the pool, from {', '.join(batch.parts)}"
    try:
        screen_batch(statistics)
        floor = validate(bundle.with_pool(state.inherited))
        floor -= 100 * coordinator.study.federation.pool_tolerance
        validation = validate(bundle.with_pool(reduce(add, state.pooled.values(), statistics)))
        images = round(float(statistics.counts.sum()))
        batch = batch.model_copy(update={"images": images, "validation": validation})
        if validation < floor:
            raise TensorError(f"source validation falls to {validation:.1f}%, below {floor:.1f}%")
    except (TensorError, torch.linalg.LinAlgError) as error:  # type: ignore[attr-defined]
        log.warning("%s, is refused: %s.", title, error)
        return state.adding(batch.model_copy(update={"state": "refused"}))
    way = "as a secure sum" if batch.secure else "in no sum that hides them"
    log.info("%s: %d labelled images, %s", title, images, way)
    return state.adding(batch, statistics)


def _fits(offers: Offers, site: str, bound: Mapping[str, str]) -> bool:
    """Whether a site's offer can still take its place in this sum."""
    terms = offers[site].terms if site in offers else None
    return terms is not None and terms.id == bound[site] and terms.summed_with in ({}, bound)


def _covered(offers: Offers) -> Offers:
    """Less the sites that the sum would not hide. Each that goes may uncover another."""
    kept = {site: offer for site, offer in offers.items() if is_covered(site, offers)}
    return offers if len(kept) == len(offers) else _covered(kept)
