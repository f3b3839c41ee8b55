"""The steps of a secure sum in one process, with no files and no messages."""

from collections.abc import Sequence

from locum.common.method.statistics import Statistics
from locum.common.protocol.enrolment import new_key
from locum.common.protocol.secure_sum import masks
from locum.common.protocol.secure_sum.offers import Offer, Terms
from locum.common.protocol.summands import statistics_of_words, statistics_words


def secure_sum(statistics: Sequence[Statistics]) -> Statistics:
    """What the server learns from these sites, which have the same classes in the same order."""
    classes, width = statistics[0].classes, statistics[0].sums.shape[1]
    words = {f"site-{n}": statistics_words(own.over(classes)) for n, own in enumerate(statistics)}
    seeds, terms = {site: masks.new_seed() for site in words}, Terms(subject="0" * 64)
    offers = {s: Offer.signed(s, terms, masks.public_key(seeds[s]), new_key()) for s in words}
    total = masks.unmask(
        (masks.mask(site, seed, offers, words[site]), masks.own_key(seed, offers))
        for site, seed in seeds.items()
    )
    return statistics_of_words(total, classes, width)
