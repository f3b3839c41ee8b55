"""The server's side of secure sums. It stores nothing: after a kill, the round is asked again."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch

from locum.common.model.tensors import check_like
from locum.common.protocol.messages import RoundReply, SumReply, SumRequest
from locum.common.protocol.secure_sum.fixed_point import Words
from locum.common.protocol.secure_sum.masks import unmask
from locum.common.protocol.secure_sum.offers import Offers, SumError
from locum.server.study.fleet import Fleet

log = logging.getLogger(__name__)


Sum = tuple[str, Offers]  # a part of the vector, and the offers of the sites that add to it


class Total(NamedTuple):
    """One part, added up over some sites. Values that came unmasked are a total of one."""

    part: str
    ids: Mapping[str, str | None]  # of each site's values
    words: Words


def offers_of(replies: Mapping[str, RoundReply], part: str) -> Offers:
    return {site: reply.offers[part] for site, reply in replies.items() if part in reply.offers}


def add_up(
    fleet: Fleet,
    replies: Mapping[str, RoundReply],
    sums: Sequence[Sum],
    lengths: Mapping[str, int],
    before_opening: Callable[[Sequence[Sum]], None],
) -> list[Total] | None:
    """A round's totals. If a site of a sum fails there are none, and the round is asked again."""
    by_site: dict[str, dict[str, Offers]] = {}
    for part, offers in sums:
        for site in offers:
            by_site.setdefault(site, {})[part] = offers

    def screen_masked(site: str, reply: SumReply) -> None:
        like = {part: torch.empty(lengths[part], dtype=torch.int64) for part in by_site[site]}
        check_like(reply.masked, like, "the masked values")

    def screen_keys(site: str, reply: SumReply) -> None:
        if reply.keys.keys() != by_site[site].keys():
            raise SumError("it does not hold one key for each part")

    steps = []
    for step, screen in {"mask": screen_masked, "reveal": screen_keys}.items():
        if step == "reveal":
            before_opening(sums)
        requests = {
            site: SumRequest.model_validate({"step": step, "sums": own})
            for site, own in by_site.items()
        }
        steps.append(answers := fleet.gather(requests, SumReply, screen))
        if missing := [site for site in by_site if site not in answers]:
            log.warning("The secure sum has stopped, since it lacks %s.", ", ".join(missing))
            return None
    masked, keys = steps
    return [
        Total(
            part,
            {site: offer.terms.id for site, offer in offers.items()},
            unmask((masked[site].masked[part].numpy(), keys[site].keys[part]) for site in offers),
        )
        for part, offers in sums
    ] + [
        Total(part, {site: reply.ids.get(part)}, values.numpy())
        for site, reply in replies.items()
        for part, values in reply.unmasked.items()
    ]
