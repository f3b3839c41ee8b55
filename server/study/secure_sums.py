"""The server's side of secure sums: who is summed with whom, and the five steps.

It stores nothing. After a kill it begins a new attempt, in which the sites use fresh masks.
"""

import logging
import math
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from locum.common.model.tensors import as_arrays, check_like, from_arrays
from locum.common.protocol.messages import Offer, SumReply, SumRequest
from locum.common.protocol.secure_sum.grid import Words
from locum.common.protocol.secure_sum.terms import (
    MAX_SITES,
    MIN_SITES,
    Keys,
    Parts,
    SumError,
    Terms,
    check_keys,
    survivors_statement,
    verify,
)
from locum.common.protocol.secure_sum.unmasking import unmask
from locum.server.study.fleet import Fleet

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sum:
    parts: Parts  # whose values are in it
    words: Words


def groups(offers: Mapping[str, Offer]) -> list[dict[str, Offer]]:
    """The sums that these offers allow. A site that has confirmed a sum can join that one only."""
    free, found = dict(offers), []
    for parts in (offer.summed_with for offer in offers.values()):
        if len(parts) >= MIN_SITES and all(fits(free.get(s), s, parts) for s in parts):
            found.append({site: free[site] for site in parts})
            free = {site: offer for site, offer in free.items() if site not in parts}
    for subject in dict.fromkeys(offer.subject for offer in free.values()):
        sites = [
            s for s, offer in free.items() if offer.subject == subject and not offer.summed_with
        ]
        count = math.ceil(len(sites) / MAX_SITES) if len(sites) >= MIN_SITES else 0
        found += [{site: free[site] for site in sites[start::count]} for start in range(count)]
    return found


def fits(offer: Offer | None, site: str, parts: Parts) -> bool:
    """Whether a site's offer can still take its place in this sum."""
    return offer is not None and offer.part == parts[site] and offer.summed_with in ({}, parts)


def secure_sum(fleet: Fleet, offers: Mapping[str, Offer], like: Words) -> Sum | None:
    """The sum of one group's offers, as arrays `like` these. None where too few sites stayed."""
    try:
        return _sum_over(fleet, offers, like)
    except SumError as error:
        log.warning("The secure sum over %s has stopped: %s.", ", ".join(offers), error)
        return None


def _sum_over(fleet: Fleet, offers: Mapping[str, Offer], like: Words) -> Sum:
    subject = next(iter(offers.values())).subject
    parts = {site: offer.part for site, offer in offers.items()}
    is_fixed = any(offer.summed_with for offer in offers.values())
    while True:
        attempt = _Attempt(
            fleet, Terms(attempt=secrets.token_hex(16), subject=subject, parts=parts)
        )
        ready = attempt.exchange_keys()
        if len(ready) == len(parts):
            return attempt.add_up(like, len(parts) if is_fixed else attempt.terms.threshold)
        # No values have left yet, so those who are still there begin again.
        _require(ready, len(parts) if is_fixed else MIN_SITES)
        parts = {site: parts[site] for site in ready}


class _Attempt:
    def __init__(self, fleet: Fleet, terms: Terms) -> None:
        self.terms = terms
        self._fleet = fleet
        self._keys: dict[str, Keys] = {}
        self._sealed: dict[str, dict[str, str]] = {}  # by dealer, then by receiver

    def exchange_keys(self) -> list[str]:
        """Steps 1 and 2. Returns the sites that took them."""
        sites = self.terms.sites
        replies = self._ask("advertise", {site: {} for site in sites}, self._screen_keys)
        self._keys = {site: reply.keys for site, reply in replies.items() if reply.keys}
        if len(replies) == len(sites):
            brought = {site: {"keys": self._keys} for site in sites}
            replies = self._ask("deal", brought, lambda _, r: self._screen_names(r.sealed))
            self._sealed = {site: reply.sealed for site, reply in replies.items()}
        return list(replies)

    def add_up(self, like: Words, least: int) -> Sum:
        """Steps 3 to 5, if `least` sites send their values."""
        terms, keys, model = self.terms, self._keys, from_arrays(like)
        mail = {s: {"sealed": {d: self._sealed[d][s] for d in terms.sites}} for s in terms.sites}
        replies = self._ask("mask", mail, lambda _, r: check_like(r.masked, model, "masked values"))
        masked = {site: as_arrays(reply.masked) for site, reply in replies.items()}
        _require(list(masked), least)

        agreed = survivors_statement(terms, keys, list(masked))
        replies = self._ask(
            "confirm",
            {site: {"survivors": tuple(masked)} for site in masked},
            lambda site, reply: verify(keys[site].identity, reply.signature or "", agreed),
        )
        signatures = {site: reply.signature for site, reply in replies.items()}
        _require(list(signatures), terms.threshold)

        brought = {site: {"signatures": signatures} for site in signatures}
        replies = self._ask("reveal", brought, lambda _, r: self._screen_names(r.shares))
        total = unmask(terms, keys, masked, {site: r.shares for site, r in replies.items()})
        return Sum({site: terms.parts[site] for site in sorted(masked)}, total)

    def _ask(
        self,
        step: str,
        brought: Mapping[str, Mapping[str, object]],
        screen: Callable[[str, SumReply], None],
    ) -> dict[str, SumReply]:
        requests = {
            site: SumRequest.model_validate({"terms": self.terms, "step": step, **fields})
            for site, fields in brought.items()
        }
        return self._fleet.gather(requests, SumReply, screen)

    def _screen_keys(self, site: str, reply: SumReply) -> None:
        if reply.keys is None:
            raise SumError("it holds no keys")
        roster = self._fleet.roster
        if (
            not roster.simulated
            and roster.registry.admitted.get(reply.keys.identity.encode()) != site
        ):
            raise SumError("it is signed with another key than the admitted one")
        check_keys(self.terms, site, reply.keys)

    def _screen_names(self, by_site: Mapping[str, str]) -> None:
        if sorted(by_site) != self.terms.sites:
            raise SumError("it does not hold one share for each site")


def _require(sites: list[str], least: int) -> None:
    if len(sites) < least:
        raise SumError(f"{len(sites)} sites are left, and it needs {least}")
