"""Checks of what a site returns, before any of it is used. Each raises TensorError."""

from collections.abc import Mapping
from typing import get_args

import torch

from locum.common.method.statistics import Statistics
from locum.common.method.tail_training import norm
from locum.common.model.shared import SharedModel
from locum.common.model.tensors import TensorError, check_like
from locum.common.protocol.history import ScoredStage
from locum.common.protocol.messages import Hello, RoundReply, RoundRequest, VisitReply
from locum.common.protocol.summands import UPDATES, Update

# A site's head and guides lie near the server's. Ten times their size is damage, not adaptation.
_MAX_GROWTH = 10
_MAX_DIRECTION = 1.001  # its length, with room for rounding
_MAX_IMAGES = 10**7


def screen_round(
    reply: RoundReply, request: RoundRequest, site: str, key: str | None, lengths: Mapping[str, int]
) -> None:
    """`key` is the site's admitted one, and `lengths` are those of the vector's parts."""
    if reply.round != request.round:
        raise TensorError("it belongs to another round")
    parts, labelled = (
        [*reply.offers, *reply.updates, *reply.statistics, *reply.classes],
        lengths.keys() - {UPDATES},
    )
    if len(set(parts)) < len(parts) or not set(parts) <= lengths.keys():
        raise TensorError("it holds a part twice, or one that the round lacks")
    has_update = UPDATES in (reply.offers if UPDATES in request.masked else reply.updates)
    if not has_update == request.wants_update == (UPDATES in parts):
        raise TensorError("its update is not as it was asked for")
    like = {part: torch.empty(lengths[part], dtype=torch.int64) for part in reply.unmasked}
    check_like(reply.unmasked, like, "the vector")
    ids = reply.ids | {part: offer.terms.id for part, offer in reply.offers.items()}
    for part in labelled.intersection(parts):
        if not (request.wants_labels and ids.get(part)) or ids[part] in request.settled:
            raise TensorError("its statistics were not asked for, or were in an earlier round")
    for offer in reply.offers.values():
        offer.verify(site)
        if key and offer.identity != key:
            raise TensorError("it is signed with another key than the admitted one")


def screen_update(update: Update, model: SharedModel, max_update: float) -> None:
    check_like(update.tensors(), Update.zero(model).tensors(), "the update")
    if norm(update.size) > max_update or norm(update.direction) > _MAX_DIRECTION:
        raise TensorError("the tail's update has an outsize norm")
    if norm(update.gradient) > _MAX_GROWTH:
        raise TensorError("the quantizer's update has an outsize norm")


def screen_batch(batch: Statistics) -> None:
    """Each batch must be sound by itself, since any of the others may be withdrawn."""
    if batch.counts.min() < 0 or batch.images > _MAX_IMAGES:
        raise TensorError("a count is negative or outsize")


def screen_figures(hello: Hello) -> None:
    if hello.stages and set(hello.stages) != set(get_args(ScoredStage)):
        raise TensorError("a stage of its figures is missing")
    for metrics in hello.stages.values():
        counted = hello.stages["source_only"].counts.keys()
        if (
            not metrics.class_auroc.keys()
            <= counted
            == metrics.counts.keys()
            == metrics.sensitivity.keys()
        ):
            raise TensorError("its figures are not of the same classes")


def screen_visit(reply: VisitReply, bundle: SharedModel, version: int) -> None:
    if reply.version != version:
        raise TensorError("it belongs to another version")
    if reply.head:
        check_like(reply.head, bundle.head.state_dict(), "the head")
        if norm(reply.head) > _MAX_GROWTH * norm(bundle.head.state_dict()):
            raise TensorError("the head has an outsize norm")
    if reply.guides:
        guides = bundle.site_guides_from(reply.guides)
        if guides.extractor != bundle.manifest.extractor_hash:
            raise TensorError("the guides describe another extractor's features")
        if max(guides.means.norm(), guides.variances.sum().sqrt()) > _largest_norm(bundle):
            raise TensorError("the guides have an outsize norm")


def _largest_norm(bundle: SharedModel) -> float:
    return _MAX_GROWTH * float(bundle.guides.means.norm() + bundle.guides.cholesky.norm())
