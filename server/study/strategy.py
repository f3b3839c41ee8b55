"""RAP's strategy: who takes part in a round, and when a round counts.

It stands on Flower's Grid, and not on Flower's Strategy class, whose loop can neither resume at
a later round, nor ask a restarted site again, nor repeat a round that missed its quorum.
"""

import logging
import math
import time
from collections.abc import Mapping, Sequence, Set

from locum.common.protocol.messages import Holding, RoundReply
from locum.common.protocol.secure_sum.terms import MIN_SITES
from locum.common.protocol.summands import UpdateGrid
from locum.server.study.coordinator import Coordinator
from locum.server.study.fleet import Fleet
from locum.server.study.rounds import end_rap, finish_round, round_requests
from locum.server.study.screening import screen_update
from locum.server.study.secure_sums import groups, secure_sum

log = logging.getLogger(__name__)

_REFUSED = "The sites refuse a sum over other sites than before"


class RapStrategy:
    def __init__(self, coordinator: Coordinator, fleet: Fleet) -> None:
        self._coordinator = coordinator
        self._fleet = fleet
        self._study = study = coordinator.study
        # By the study's plan, so that no site's absence can unmask the others' updates.
        self._secure = study.federation.secure and len(study.rap_sites) >= MIN_SITES
        self._needed: set[str] = set()  # without whom the others refuse to be summed
        self._needed_by = math.inf

    @property
    def sites(self) -> list[str]:
        """The study's RAP sites, less those that are revoked, or cannot send what it asks for."""
        roster = self._fleet.roster
        excused = roster.registry.dismissed | {
            site
            for site, hello in roster.hellos.items()
            if not hello.sends_updates or (hello.demands_sums and not self._secure)
        }
        excused |= roster.foreign
        return [site for site in self._study.rap_sites if site not in excused]

    @property
    def quorum(self) -> int:
        least = MIN_SITES if self._secure else 1
        return max(least, math.ceil(self._study.federation.quorum * len(self.sites)))

    def try_round(self, number: int) -> None:
        """Run a round if enough sites are there. It counts only with a quorum of good updates."""
        fleet, coordinator = self._fleet, self._coordinator
        if len(self.sites) < self.quorum:
            cure = "a secure sum needs three" if self._secure else "a round needs one"
            self._give_up(f"{len(self.sites)} sites can send updates, and {cure}")
            return
        title = f"Round {number} of {self._study.rounds}"
        asked = [site for site in self.sites if fleet.roster.is_expected(site)]
        absent = [site for site in self.sites if site not in asked]
        needed = self._needed.intersection(absent)
        if needed and time.monotonic() > self._needed_by:
            self._give_up(f"{_REFUSED}, and {', '.join(sorted(needed))} did not come back")
            return
        if needed or len(asked) < self.quorum:
            fleet.announce(f"{title} lacks its quorum", absent)
            return
        if strangers := [site for site in asked if site not in fleet.roster.hellos]:
            fleet.announce(title, strangers, quietly=True)  # They may not send updates.
            return
        fleet.announce(title, asked)
        bundle, limit = coordinator.state.bundle, self._study.federation.max_update
        holdings = {site: fleet.roster.hellos[site].holding for site in asked}
        # It binds them all, since a sum over the others alone would give that site away.
        same_sites = any(fleet.roster.hellos[site].demands_sums for site in asked)
        updates = fleet.gather(
            round_requests(coordinator, holdings, self._secure, same_sites),
            RoundReply,
            lambda _, update: screen_update(update, bundle, number, limit, self._secure),
        )
        for site in updates:
            fleet.roster.note(site, holding=Holding.of(bundle))
        if len(updates) < self.quorum:
            log.warning(
                "%s got %d of the %d updates it needs. It is tried again when enough sites answer.",
                *(title, len(updates), self.quorum),
            )
        elif self._secure:
            self._sum(updates, asked)
        else:
            fleet.announce(title, quietly=True)
            finish_round(coordinator, updates, asked)

    def _sum(self, replies: Mapping[str, RoundReply], asked: Sequence[str]) -> None:
        """A sum that is opened counts, since its sites would refuse another with more."""
        offers = {site: reply.offer for site, reply in replies.items() if reply.offer}
        grid, planned = UpdateGrid.of(self._coordinator.state.bundle), groups(offers)
        earlier = {site for offer in offers.values() for site in offer.summed_with}
        self._needed = set() if planned else earlier.intersection(self.sites) - offers.keys()
        if self._needed:
            deadline = time.monotonic() + self._study.federation.reply_timeout
            self._needed_by = min(self._needed_by, deadline)
            log.warning("%s, so the round waits for %s.", _REFUSED, ", ".join(sorted(self._needed)))
        elif not planned:
            self._give_up(_REFUSED)
        like = grid.empty()
        if sums := [found for group in planned if (found := secure_sum(self._fleet, group, like))]:
            summed = {site: replies[site] for found in sums for site in found.parts}
            mean = grid.mean([found.words for found in sums], len(summed))
            finish_round(self._coordinator, summed, asked, mean)
            self._needed_by = math.inf
            self._tell_of_changes(offers.keys() - {site for group in planned for site in group})

    def _tell_of_changes(self, left_out: Set[str]) -> None:
        *earlier, last = self._coordinator.state.history.rounds
        if left_out:
            log.warning("%s, so the round was without %s.", _REFUSED, ", ".join(sorted(left_out)))
        if earlier and (changed := set(last.sites) ^ set(earlier[-1].sites)):
            log.warning(
                "The last two rounds differ by %s, so their sums say more of single sites than "
                "either does alone. A site that demands secure sums rules that out.",
                ", ".join(sorted(changed)),
            )

    def _give_up(self, reason: str) -> None:
        log.warning("%s.", reason)
        end_rap(self._coordinator)
