"""A site's steps in a secure sum. Whatever a step decides is on disk before its reply leaves."""

from collections.abc import Mapping

from locum.client.federation.policy import Policy
from locum.client.federation.refusals import RefusedError
from locum.client.federation.summand import Summand
from locum.client.federation.trust import check_peers, read_identity
from locum.client.folder import SiteFolder
from locum.client.store.ledger import Contribution
from locum.common.model.tensors import from_arrays
from locum.common.protocol.messages import SumReply, SumRequest
from locum.common.protocol.secure_sum import masks
from locum.common.protocol.secure_sum.cover import gives_away, is_covered
from locum.common.protocol.secure_sum.offers import Offer, Offers, SumError
from locum.common.record import Record


class _Waiting(Record):
    seed: str  # of its masks
    subject: str
    contribution: Contribution | None


class _Offered(Record):
    """Secret. The values are stored beside it, by part."""

    format_version: int = 1
    parts: dict[str, _Waiting] = {}


def offer(folder: SiteFolder, vector: Mapping[str, Summand], policy: Policy) -> dict[str, Offer]:
    """Keep these parts ready for their sums, in place of any others."""
    waiting = {
        part: _Waiting(seed=masks.new_seed(), subject=one.subject, contribution=one.contribution)
        for part, one in vector.items()
    }
    folder.store.put("offered", _Offered(parts=waiting), {p: s.words for p, s in vector.items()})
    return {
        part: Offer.signed(
            folder.config.name,
            summand.terms(folder, policy),
            masks.public_key(waiting[part].seed),
            read_identity(folder),
        )
        for part, summand in vector.items()
    }


def take_step(folder: SiteFolder, request: SumRequest, policy: Policy) -> SumReply:
    offered = (folder.store.get("offered", _Offered) or _Offered()).parts
    values, site, masked, keys = folder.store.arrays("offered"), folder.config.name, {}, {}
    if not request.sums.keys() <= offered.keys():
        raise SumError("this site has not offered those values")
    with folder.store.transaction():
        for part, offers in request.sums.items():
            waiting = offered[part]
            summand = Summand(values[part], waiting.subject, True, waiting.contribution)
            masks.check_sum(site, waiting.seed, offers)
            _check_safe(folder, summand, offers, policy)
            summand.note_leaving(folder)
            if request.step == "mask":
                masked[part] = masks.mask(site, waiting.seed, offers, summand.words)
            else:
                summand.note_summed(folder, offers)
                keys[part] = masks.own_key(waiting.seed, offers)
    return SumReply(masked=from_arrays(masked), keys=keys)


def _check_safe(folder: SiteFolder, summand: Summand, offers: Offers, policy: Policy) -> None:
    """By the policy and the ledger of this moment: another sum may have opened since the offer."""
    site, terms = folder.config.name, summand.terms(folder, policy)
    offers = {**offers, site: offers[site].model_copy(update={"terms": terms})}
    check_peers(folder, policy, {name: offer.identity for name, offer in offers.items()})
    if not (summand.may_leave(policy) and is_covered(site, offers)):
        raise RefusedError("not_shared", "The policy does not let these values into that sum.")
    if gives_away(site, offers):
        raise RefusedError(
            "summed_before",
            "The server asked for a sum whose difference from earlier ones could give one site's "
            "values away.",
        )
