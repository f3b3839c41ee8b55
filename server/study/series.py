"""Whose updates the next round brings, or why there can be none.

Rounds come in series. A series keeps to one set of sites, since the difference between two sums
would give away a site that was in only one of them. The next begins when a site joins, when a
series has lost one of its own, or after `series_days`.
"""

import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import combinations

from locum.common.names import MIN_SITES
from locum.common.protocol.secure_sum.cover import singled_out
from locum.common.protocol.secure_sum.offers import MAX_SITES, Offer
from locum.common.protocol.summands import UPDATES
from locum.server.deploy.activity import WHEN_AWAY, Obstacle
from locum.server.study.coordinator import Coordinator
from locum.server.study.roster import Roster

_MOST_LEFT_OUT = 2  # of a series, so that it singles nobody out
_UNMASK = 'or set "secure": "statistics" in server.json and restart, so that updates come unmasked'


@dataclass(frozen=True)
class Plan:
    series: int
    place: int  # of the round in its series, from 1
    sites: Sequence[str]
    least: int  # of them that must answer
    rounds: int  # in the series

    def __str__(self) -> str:
        return f"{self.place} of {self.rounds} in series {self.series}"


class Series:
    """It writes nothing. All follows from the study's history, and from who is there."""

    def __init__(self, coordinator: Coordinator, roster: Roster) -> None:
        self._coordinator, self._roster, self._study = coordinator, roster, coordinator.study
        self._is_masked = UPDATES in self._study.federation.masked
        self._excused = {site.name for site in self._study.sites if not site.rap}
        self._started = datetime.now(UTC)
        self._missed: dict[int, float] = {}  # when a site was first missed, by round
        # The sites also recall any sum that a kill has kept out of the history.
        self._sums = set[frozenset[str]]()

    def plan(self) -> Plan | Obstacle | None:
        """None where no round is due."""
        history, roster, rounds = self._coordinator.state.history, self._roster, self._study.rounds
        last, served = history.last_series, Counter(s for r in history.rounds for s in r.sites)
        here = [s for s in roster.members if self._is_ready(s) and not self.reason_to_sit_out(s)]
        self._sums |= {frozenset(record.sites) for record in history.rounds if record.secure}
        if not rounds:
            return None
        is_under_way = 0 < len(last) < rounds
        if is_under_way and (found := self._go_on(here)):
            return found
        here = roster.acquainted(here) if self._is_masked else here
        age = datetime.now(UTC) - (last[-1].time or self._started) if last else timedelta.max
        if is_under_way or age > timedelta(self._study.federation.series_days):
            return self._begin(here, served, [])
        newcomers = [site for site in here if site not in served]
        return self._begin(here, served, newcomers) if newcomers else None

    def reason_to_sit_out(self, site: str) -> str | None:
        """Why a site gives no update, for as long as nothing changes there."""
        hello = self._roster.hellos.get(site)
        if site in self._excused:
            return "The study does not ask it for updates."
        if site in self._roster.registry.dismissed:
            return "It is revoked."
        if hello and not hello.sends_updates:
            return "Its policy lets no update leave, which is the site's choice."
        if hello and hello.demands_sums and not self._is_masked:
            return "Its policy demands secure sums, and this study asks for unmasked updates."
        if hello and hello.is_foreign:
            return "Its images are not of the source's kind, so they train nothing."
        return None

    def allows(self, sites: Iterable[str], offers: Iterable[Offer] = ()) -> bool:
        """Whether the sites would let this sum open, with all that their `offers` recall."""
        self._sums |= {frozenset(past) for offer in offers for past in offer.terms.earlier_sums}
        chosen = frozenset(sites)
        recalled = [earlier for earlier in self._sums if earlier & chosen]
        is_hiding = not (singled_out(chosen, self._sums) or singled_out(chosen, recalled))
        return is_hiding and MIN_SITES <= len(chosen) <= MAX_SITES

    def _is_ready(self, site: str) -> bool:
        hello = self._roster.hellos.get(site)
        has_model = bool(hello and (hello.version or self._roster.simulated))
        return has_model and self._roster.is_expected(site)

    def _go_on(self, here: Sequence[str]) -> Plan | Obstacle | None:
        """None where the series has lost a site for good."""
        history, federation = self._coordinator.state.history, self._study.federation
        last = history.last_series
        number, sites = last[0].series or 1, last[-1 if self._is_masked else 0].sites
        # Unmasked updates have nothing to hide in a sum, so a quorum will do.
        least = len(sites) if self._is_masked else math.ceil(federation.quorum * len(sites))
        missing = tuple(site for site in sites if site not in here)
        if len(sites) - len(missing) >= least:
            if self._is_masked and (self._roster.unpinned(sites) or not self.allows(sites)):
                return None
            present = [site for site in sites if site in here]
            return Plan(number, len(last) + 1, present, least, self._study.rounds)
        since = self._missed.setdefault(len(history.training_rounds), time.monotonic())
        if time.monotonic() > since + federation.reply_timeout:
            return None
        if any(map(self.reason_to_sit_out, missing)):
            return None
        text = f"Series {number} waits for {', '.join(missing)}, and ends if that takes too long."
        return Obstacle(sites=missing, text=f"{text} {WHEN_AWAY}", is_passing=True)

    def _begin(
        self, here: Sequence[str], served: Counter[str], newcomers: Sequence[str]
    ) -> Plan | Obstacle | None:
        roster, last = self._roster, self._coordinator.state.history.last_series
        willing = [site for site in roster.members if not self.reason_to_sit_out(site)]
        least = max(1, math.ceil(self._study.federation.quorum * len(willing)))
        others = tuple(s for s in roster.members if s not in here and s not in self._excused)
        lacking = f" It lacks {', '.join(others)}." if others else ""
        number = (last[0].series or 1) + 1 if last else 1
        if self._is_masked and len(here) < MIN_SITES:
            text = f"A secure sum needs the updates of three sites, and has {len(here)}.{lacking}"
            return Obstacle(sites=others, text=f"{text} Admit or mend a site, {_UNMASK}.")
        if len(here) < least:
            text = f"A series needs the updates of {least} sites, and has {len(here)}.{lacking}"
            return Obstacle(sites=others, text=f"{text} Admit or mend a site.")
        if not self._is_masked:
            # A newcomer that fails would otherwise begin a series at each of its attempts.
            return Plan(number, 1, here, len(here) if newcomers else least, self._study.rounds)
        for sites in self._choices(sorted(here, key=served.__getitem__)[:MAX_SITES]):
            if self.allows(sites) and not (newcomers and sites.isdisjoint(newcomers)):
                chosen = [site for site in here if site in sites]
                return Plan(number, 1, chosen, len(chosen), self._study.rounds)
        gone = tuple(sorted(frozenset[str]().union(*self._sums).difference(here)))
        text = (
            f"A sum without {', '.join(gone) or 'a site'} would give its update away, beside the "
            f"sums with it. The rounds go on when it is back. Or admit another site, {_UNMASK}."
        )
        return Obstacle(sites=gone, text=text)

    def _choices(self, sites: Sequence[str]) -> Iterator[frozenset[str]]:
        """The largest first. The last of the `sites` are the first to sit a series out."""
        for count in range(min(_MOST_LEFT_OUT, len(sites) - MIN_SITES) + 1):
            for left_out in combinations(reversed(sites), count):
                yield frozenset(sites).difference(left_out)
        yield from sorted((past for past in self._sums if past <= set(sites)), key=sorted)
