"""A round: version n goes out, each site answers with one vector, and their sum gives n + 1."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from locum.common.method.seeding import derive_seed
from locum.common.protocol.history import RoundRecord
from locum.common.protocol.messages import RoundReply, RoundRequest
from locum.common.protocol.summands import UPDATES, Update, part_lengths, update_of_words
from locum.server.deploy.activity import Obstacle
from locum.server.study.checkpoint import Checkpoint
from locum.server.study.coordinator import Coordinator
from locum.server.study.fleet import Fleet
from locum.server.study.pool import Pool
from locum.server.study.screening import screen_round, screen_update
from locum.server.study.secure_sums import Total, add_up, offers_of
from locum.server.study.series import Plan, Series

log = logging.getLogger(__name__)


def round_request(
    coordinator: Coordinator,
    site: str,
    encoder: str | None,
    update: bool,
    labels: bool,
    reopened: str | None = None,
) -> RoundRequest:
    """`encoder` is the hash of the one that the site holds."""
    state, study = coordinator.state, coordinator.study
    return RoundRequest(
        version=state.history.version,
        manifest=state.bundle.manifest,
        bundle=state.delivery(encoder),
        round=len(state.history.rounds) + 1,
        seed=derive_seed(study.seed, len(state.history.training_rounds)),
        sap=study.sap,
        rap=study.rap,
        new_classes=coordinator.approved_classes,
        masked=study.federation.masked,
        wants_update=update,
        wants_labels=labels,
        settled=tuple(id for id in state.history.parts_of(site) if id != reopened),
        reopened=reopened,
    )


def take_update(
    coordinator: Coordinator, state: Checkpoint, totals: Sequence[Total], record: RoundRecord
) -> Checkpoint:
    """The state after a round with these updates. One that is rejected changes no weight."""
    mean = Update.mean([update_of_words(t.words, state.bundle, len(t.ids)) for t in totals])
    step = coordinator.strategy.step(state.bundle, mean, len(state.history.training_rounds) + 1)
    if step.model:
        state = replace(state.noting(journey_validation=None), bundle=step.model)
    title = f"Round {record.round}, {'as a secure sum' if record.secure else 'unmasked'}"
    if step.objection:
        log.warning("%s, is rejected: %s.", title, step.objection)
    else:
        log.info("%s: source validation %.1f%%", title, step.validation)
    found = {"validation": step.validation, "source_loss": step.source_loss}
    return state.recording(record.model_copy(update={"accepted": not step.objection, **found}))


class Rounds:
    """It stores nothing. After a kill, the sites offer again whatever the checkpoint lacks."""

    def __init__(self, coordinator: Coordinator, fleet: Fleet) -> None:
        self._coordinator, self._fleet, self._roster = coordinator, fleet, fleet.roster
        self.series, self._pool = Series(coordinator, fleet.roster), Pool(coordinator, fleet.roster)
        self.doing = ""
        self._stalled: Obstacle | None = None

    @property
    def obstacles(self) -> tuple[Obstacle, ...]:
        return tuple(filter(None, (self._stalled, self._strangers(), *self._pool.obstacles)))

    def advance(self, is_finishing: bool) -> bool:
        """Run the next round, if one is due. Returns whether another version may soon follow."""
        self.doing, self._stalled = "", None
        if self._awaits_arrivals(is_finishing):
            return True
        if is_finishing:
            return False
        found, labelled = self.series.plan(), self._pool.sites_to_ask()
        plan = found if isinstance(found, Plan) else None
        # A site that is about to be ready is worth a wait, or it would miss a whole series.
        if (found or labelled) and not (plan and plan.place > 1) and self._is_a_site_joining():
            return True
        self._stalled = found if isinstance(found, Obstacle) else None
        if plan or labelled:
            self._run(plan, labelled)
        return bool(plan or labelled or (self._stalled and self._stalled.is_passing))

    def _strangers(self) -> Obstacle | None:
        """The sites that no sum can take in, for want of pinned keys."""
        roster = self._roster
        hellos = {site: roster.hellos[site] for site in roster.members if site in roster.connected}
        adding = [site for site, hello in hellos.items() if hello.sends_updates or hello.labels]
        if not (behind := dict.fromkeys(site for site, _ in roster.unpinned(adding))):
            return None
        known = set(roster.acquainted(adding))
        left_out = tuple(site for site in adding if site not in known)
        text = (
            f"Secure sums leave out {', '.join(left_out)}, until `locum site trust` at "
            f"{', '.join(behind)} has pinned a new list from `locum server peers`."
        )
        return Obstacle(sites=left_out, text=text)

    def _awaits_arrivals(self, is_finishing: bool) -> bool:
        """After a start, the sites have a while to connect. Required ones have longer."""
        roster, history = self._roster, self._coordinator.state.history
        arrived = roster.hellos.keys() | roster.registry.dismissed
        required = tuple(s for s in self._coordinator.study.required_sites if s not in arrived)
        if required and not (history.rounds or history.visits or roster.simulated or is_finishing):
            text = (
                f"The first round waits for {', '.join(required)}, which the study file requires. "
                "`locum server revoke NAME` ends the wait for a site that will not come."
            )
            self._stalled = Obstacle(sites=required, text=text, is_passing=True)
            return True
        return any(site not in arrived and roster.is_expected(site) for site in roster.members)

    def _is_a_site_joining(self) -> bool:
        """Whether one is at work on its first model."""
        hellos = [self._roster.hellos[site] for site in self._roster.connected]
        return not self._roster.simulated and any(hello.version is None for hello in hellos)

    def _run(self, plan: Plan | None, labelled: Collection[str]) -> None:
        """Nothing counts unless all of the round does. Otherwise it is planned anew."""
        coordinator, number = self._coordinator, len(self._coordinator.state.history.rounds) + 1
        self.doing = f"Round {number}, {plan or 'for new labels'}"
        lengths = part_lengths(coordinator.state.bundle, coordinator.approved_classes)
        replies = self._ask(plan.sites if plan else (), labelled, lengths)
        updating = [site for site in plan.sites if site in replies] if plan else []
        sums = self._pool.plan_sums(replies)
        if plan and len(updating) < plan.least:
            log.warning(
                "%s, got %d of the %d updates it needs.", self.doing, len(updating), plan.least
            )
            return
        if offers := offers_of(replies, UPDATES):
            if not self.series.allows(offers, offers.values()):
                return  # The sites recall a sum that the history lacks.
            sums.append((UPDATES, offers))
        if (totals := add_up(self._fleet, replies, sums, lengths, self._pool.note_opening)) is None:
            return

        state = self._pool.take(coordinator.state, number, labelled, replies, totals)
        record = RoundRecord(
            round=number,
            series=plan.series if plan else None,
            time=datetime.now(UTC).replace(microsecond=0),
            sites=tuple(updating),
            secure=bool(offers),
            losses={site: {**replies[site].losses} for site in updating},
        )
        if plan:
            state = take_update(
                coordinator, state, [t for t in totals if t.part == UPDATES], record
            )
        elif state is not coordinator.state:
            state = state.recording(record)
        coordinator.publish(state)
        for site in replies:
            self._roster.forgive(site)

    def _ask(
        self, updating: Collection[str], labelled: Collection[str], lengths: Mapping[str, int]
    ) -> dict[str, RoundReply]:
        coordinator, roster = self._coordinator, self._roster
        bundle, limit = coordinator.state.bundle, coordinator.study.federation.max_update
        again = self._pool.reopened
        requests = {
            s: round_request(
                coordinator, s, roster.hellos[s].encoder, s in updating, s in labelled, again.get(s)
            )
            for s in roster.members
            if s in updating or s in labelled
        }

        def screen(site: str, reply: RoundReply) -> None:
            admitted = None if roster.simulated else roster.registry.sites[site].public_key
            screen_round(reply, requests[site], site, admitted, lengths)
            if reply.updates:  # A masked one can be screened only in its sum.
                screen_update(
                    update_of_words(reply.updates[UPDATES].numpy(), bundle), bundle, limit
                )

        replies, encoder = (
            self._fleet.gather(requests, RoundReply, screen),
            bundle.extractor.encoder.hash,
        )
        for site in replies:
            roster.note(site, encoder=encoder)
        return replies
