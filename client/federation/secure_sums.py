"""A site's steps in a secure sum. Whatever a step decides is on disk before its reply leaves."""

from collections.abc import Mapping

from locum.client.federation.policy import Policy
from locum.client.federation.refusals import RefusedError
from locum.client.federation.summand import Summand
from locum.client.federation.trust import check_peers, read_identity
from locum.client.folder import SiteFolder
from locum.common.model.tensors import from_arrays
from locum.common.protocol.messages import SumReply, SumRequest
from locum.common.protocol.secure_sum.participant import Participant
from locum.common.protocol.secure_sum.terms import SumError


def take_step(folder: SiteFolder, request: SumRequest, policy: Policy) -> SumReply:
    terms, site, summand = request.terms, folder.config.name, Summand.waiting(folder)
    if (terms.subject, terms.parts.get(site)) != (summand.subject, summand.part):
        raise SumError("the sum is not of the values that this site offered")
    if summand.contribution and not summand.contribution.secure:
        raise SumError("these values have left unmasked, so they would be no cover for the others")
    if not summand.may_leave(policy):
        raise RefusedError("not_shared", "The policy no longer lets these values leave.")

    me, identity = folder.store.get("attempt", Participant), read_identity(folder)
    if me is None or me.terms != terms:
        if request.step != "advertise":
            raise SumError("this site is not in that attempt")
        me = Participant.advertise(site, identity, terms, summand.words)
    match request.step:
        case "advertise":
            reply = SumReply(keys=me.keys[site])
        case "deal":
            me = me.deal(request.keys)
            check_peers(folder, policy, {name: keys.identity for name, keys in me.keys.items()})
            reply = SumReply(sealed=me.dealt)
        case "mask":
            _check_only_sum(summand, terms.parts)
            me, masked = me.mask(request.sealed, summand.words)
            summand.note_leaving()
            reply = SumReply(masked=from_arrays(masked))
        case "confirm":
            me, signature = me.confirm(request.survivors, identity)
            survivors = {name: terms.parts[name] for name in me.survivors}
            _check_only_sum(summand, survivors)
            summand.note_confirmed(survivors)
            reply = SumReply(signature=signature)
        case "reveal":
            reply = SumReply(shares=me.reveal(request.signatures))
    folder.store.put("attempt", me)
    return reply


def _check_only_sum(summand: Summand, parts: Mapping[str, str]) -> None:
    if summand.summed_with not in ({}, parts):
        raise RefusedError(
            "summed_before",
            "The server asked for a sum over other sites than before. The difference between the "
            "two sums could give one site's values away.",
        )
