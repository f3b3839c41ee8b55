"""What a RAP round asks of each site, and what the server makes of the answers. No Flower."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from locum.common.method.seeding import derive_seed, seeded
from locum.common.model.shared import MAX_SITE_GUIDES
from locum.common.model.tensors import TensorError, nest
from locum.common.protocol.history import RoundRecord
from locum.common.protocol.messages import Holding, RoundReply, RoundRequest
from locum.common.protocol.summands import Update
from locum.server.study.aggregation import Candidate, mean_update
from locum.server.study.coordinator import Coordinator
from locum.server.study.screening import screen_size

log = logging.getLogger(__name__)


def round_requests(
    coordinator: Coordinator,
    holdings: Mapping[str, Holding | None],
    secure: bool = False,
    same_sites: bool = False,
) -> dict[str, RoundRequest]:
    """One request for each site, which are given in the study's order."""
    state, study = coordinator.state, coordinator.study
    number = len(state.history.rounds) + 1
    pair = state.history.rounds[-1].distant_pair if state.history.rounds else None
    partners = dict([pair, (pair[1], pair[0])]) if pair else {}
    sites, places = list(holdings), {site: n for n, site in enumerate(study.rap_sites)}
    deliveries = {site: state.delivery(holding) for site, holding in holdings.items()}
    return {
        site: RoundRequest(
            round=number,
            seed=derive_seed(study.seed, number, places[site]),
            sites=len(sites),
            position=position,
            secure=secure,
            same_sites=same_sites,
            sap=study.sap,
            rap=study.rap,
            manifest=state.bundle.manifest,
            bundle=deliveries[site][0],
            step=deliveries[site][1],
            head=state.heads.get(sites[position - 1], {}) if position else {},
            earlier=nest(
                {str(i): state.guides.get(sites[i], {}) for i in range(position)[-MAX_SITE_GUIDES:]}
            ),
            neighbour=state.guides.get(partners.get(site, ""), {}),
        )
        for position, site in enumerate(sites)
    }


def finish_round(
    coordinator: Coordinator,
    replies: Mapping[str, RoundReply],
    asked: Sequence[str],
    summed: Update | None = None,
) -> RoundRecord:
    """Take in screened replies, whose mean update is `summed` if it came as a secure sum.

    A round that costs the source too much changes no weight.
    """
    state, study = coordinator.state, coordinator.study
    number = len(state.history.rounds) + 1
    ordered = {site: replies[site] for site in asked if site in replies}
    mean = summed or mean_update(state.bundle, ordered.values())
    candidate = _candidate(coordinator, mean, number)
    floor = coordinator.source_validation - 100 * study.rap.tolerance
    record = RoundRecord(
        round=number,
        sites=tuple(ordered),
        secure=summed is not None,
        accepted=candidate is not None and candidate.validation >= floor,
        validation=candidate.validation if candidate else None,
        source_loss=candidate.source_loss if candidate else None,
        losses={site: reply.losses for site, reply in ordered.items()},
        distant_pair=most_distant_pair(ordered, asked),
    )
    if candidate and record.accepted:
        state = state.noting(stepped_from=state.bundle.manifest.extractor_hash)
        state = replace(state, bundle=candidate.bundle, step=candidate.step)
    coordinator.commit(
        replace(
            state.noting(rounds=(*state.history.rounds, record)),
            heads={site: reply.head for site, reply in ordered.items() if reply.head},
            guides={site: reply.guides for site, reply in ordered.items() if reply.guides},
        )
    )
    if candidate:
        log.info(
            "Round %d of %d, %s: source validation %.1f%%%s",
            *(number, study.rounds, "as a secure sum" if summed else "unmasked", record.validation),
            "" if record.accepted else f", below {floor:.1f}%, so the round is rejected",
        )
    return record


def _candidate(coordinator: Coordinator, mean: Update, number: int) -> Candidate | None:
    try:
        screen_size(mean, coordinator.state.bundle, coordinator.study.federation.max_update)
    except TensorError as error:
        log.warning("Round %d is rejected: in the sum of its sites, %s.", number, error)
        return None
    with seeded(coordinator.study.seed, number, len(coordinator.study.sites)):
        return coordinator.aggregator.aggregate(coordinator.state.bundle, mean)


def end_rap(coordinator: Coordinator) -> None:
    """Keep the bundle from which the head sets out."""
    if number := coordinator.next_round:
        log.warning("The rounds end after %d of %d", number - 1, coordinator.study.rounds)
    coordinator.state.bundle.store(coordinator.folder.federated)
    coordinator.commit(replace(coordinator.state.noting(rap_ended=True), heads={}, guides={}))


def most_distant_pair(
    replies: Mapping[str, RoundReply], asked: Sequence[str]
) -> tuple[str, str] | None:
    """The consecutive sites that attain Eq. 15's max."""
    distances = {
        (first, second): distance
        for first, second in pairwise(asked)
        if first in replies
        and second in replies
        and (distance := replies[second].distance_to_predecessor) is not None
    }
    return max(distances, key=distances.__getitem__, default=None)
