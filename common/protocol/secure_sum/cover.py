"""Which sums hide a site. The server plans by these rules, and each site holds it to them."""

from collections.abc import Collection, Iterable

import numpy as np

from locum.common.protocol.secure_sum.offers import Offers, members


def is_covered(site: str, offers: Offers) -> bool:
    """Whether the sum has as many sites as this one asks for.

    Noisy values may be all zero, so they are no cover for exact ones.
    """
    own = offers[site].terms
    return sum(own.is_noisy or not other.terms.is_noisy for other in offers.values()) >= own.cover


def gives_away(site: str, offers: Offers) -> bool:
    """Whether this sum, set against those that were opened before, would show one site's values."""
    own = offers[site].terms
    if own.id:
        return own.summed_with not in ({}, members(offers))
    earlier = [sites for offer in offers.values() for sites in offer.terms.earlier_sums]
    return bool(singled_out(offers, earlier))


def singled_out(sites: Collection[str], earlier: Iterable[Collection[str]]) -> set[str]:
    """Those whose update could be worked out once these sites are summed, and not before.

    A site's updates are much alike from round to round, so they are taken to be the same. A sum
    over a, b and c, and another over a, b, c and d, then give d away.
    """
    sums = [*{frozenset(before) for before in earlier}]
    return _solvable([*sums, frozenset(sites)]) - _solvable(sums)


def _solvable(sums: list[frozenset[str]]) -> set[str]:
    """A site's unit vector lies in the span of the sums if projecting on that leaves it whole."""
    if not (names := sorted(frozenset[str]().union(*sums))):
        return set()
    matrix = np.array([[name in sites for name in names] for sites in sums], float)
    kept = np.diag(np.linalg.pinv(matrix, rcond=1e-10) @ matrix)
    return {name for name, share in zip(names, kept, strict=True) if share > 1 - 1e-8}
