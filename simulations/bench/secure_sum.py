"""The five steps of a secure sum in one process, with no files and no messages."""

import secrets
from collections.abc import Sequence

from locum.common.method.statistics import Statistics
from locum.common.protocol.enrolment import new_key
from locum.common.protocol.secure_sum.participant import Participant
from locum.common.protocol.secure_sum.terms import Terms
from locum.common.protocol.secure_sum.unmasking import unmask
from locum.common.protocol.summands import statistics_of_words, statistics_words


def secure_sum(statistics: Sequence[Statistics]) -> Statistics:
    """What the server learns from 3 to 16 sites, which have the same classes in the same order."""
    classes, width = statistics[0].classes, len(statistics[0].moments)
    words = {f"site-{n}": statistics_words(own.over(classes)) for n, own in enumerate(statistics)}
    parts = {name: secrets.token_hex(16) for name in words}
    terms = Terms(attempt=secrets.token_hex(16), subject="0" * 64, parts=parts)
    identities = {name: new_key() for name in words}

    sites = {n: Participant.advertise(n, identities[n], terms, words[n]) for n in words}
    keys = {name: site.keys[name] for name, site in sites.items()}
    sites = {name: site.deal(keys) for name, site in sites.items()}
    masked, signatures = {}, {}
    for name in words:
        sealed = {dealer: site.dealt[name] for dealer, site in sites.items()}
        sites[name], masked[name] = sites[name].mask(sealed, words[name])
        sites[name], signatures[name] = sites[name].confirm(list(words), identities[name])
    revealed = {name: site.reveal(signatures) for name, site in sites.items()}
    return statistics_of_words(unmask(terms, keys, masked, revealed), classes, width)
