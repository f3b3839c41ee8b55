"""Checks of what a site returns, before any of it is used. Each raises TensorError."""

from collections.abc import Sequence
from typing import get_args

import torch

from locum.common.data.text import class_key
from locum.common.method.rap import norm
from locum.common.method.statistics import Statistics
from locum.common.model.shared import SharedModel
from locum.common.model.tensors import TensorError, check_like, class_means_from
from locum.common.protocol import packed_steps
from locum.common.protocol.messages import RoundReply, ScoredStage, ScoreReply, VisitReply
from locum.common.protocol.summands import Update

# A site's head and guides lie near the server's. Ten times their size is damage, not adaptation.
_MAX_GROWTH = 10
_MAX_IMAGES = 10**7
_ROUNDING = 1e-3


def screen_update(
    reply: RoundReply,
    bundle: SharedModel,
    round_number: int,
    max_update: float,
    secure: bool = False,
) -> None:
    """In a secure round the update stays at the site, and only the sum can be screened."""
    if (reply.round, reply.extractor_hash) != (round_number, bundle.manifest.extractor_hash):
        raise TensorError("it belongs to another round")
    if not secure:
        check_like(reply.quantizer, bundle.quantizer.state_dict(), "the quantizer's update")
        change = packed_steps.unpack(reply.stage, bundle.extractor.tail.trainable())
        screen_size(Update(change, reply.quantizer), bundle, max_update)
    elif reply.offer is None:
        raise TensorError("it offers nothing for the sum")
    _screen_head_and_guides(reply, bundle)


def screen_size(update: Update, bundle: SharedModel, max_update: float) -> None:
    if norm(update.change) > max_update * norm(bundle.extractor.tail.trainable()):
        raise TensorError("the extractor's update has an outsize norm")
    if norm(update.gradient) > _MAX_GROWTH:
        raise TensorError("the quantizer's update has an outsize norm")


def screen_batch(batch: Statistics) -> None:
    """Each batch must be sound by itself, since any of the others may be withdrawn."""
    counts, sums = batch.counts, batch.sums
    if counts.min() < 0 or counts.sum() > _MAX_IMAGES:
        raise TensorError("a count is negative or outsize")
    scatter = batch.moments - sums.T @ (sums / counts.clamp(min=1e-9)[:, None])
    if torch.linalg.eigvalsh(scatter).min() < -_ROUNDING * (1 + batch.moments.abs().max()):
        raise TensorError("no images can have these sums and second moments")


def screen_visit(reply: VisitReply, bundle: SharedModel, visit: int) -> None:
    if reply.visit != visit:
        raise TensorError("it belongs to another visit")
    _screen_head_and_guides(reply, bundle)
    names = reply.classes or ()
    new = set(map(class_key, names)) - set(map(class_key, bundle.manifest.source_classes))
    if len(new) < len(names):
        raise TensorError("a new class is repeated, or is one of the source's")
    for count, mean in class_means_from(names, reply.class_guides, bundle.extractor.width).values():
        if not 0 < count <= _MAX_IMAGES or mean.norm() > _reach(bundle):
            raise TensorError("a new class's guide has an outsize norm or count")


def screen_scores(reply: ScoreReply, classes: Sequence[str]) -> None:
    if reply.stages and set(reply.stages) != set(get_args(ScoredStage)):
        raise TensorError("a stage is missing")
    for metrics in reply.stages.values():
        counted = reply.stages["source_only"].counts.keys()
        if not (
            metrics.counts.keys() == metrics.sensitivity.keys() == counted
            and metrics.class_auroc.keys() <= counted <= set(classes)
        ):
            raise TensorError("its classes are not the model's")


def _screen_head_and_guides(reply: RoundReply | VisitReply, bundle: SharedModel) -> None:
    if reply.head:
        check_like(reply.head, bundle.head.state_dict(), "the head")
        if norm(reply.head) > _MAX_GROWTH * norm(bundle.head.state_dict()):
            raise TensorError("the head has an outsize norm")
    if reply.guides:
        guides = bundle.site_guides_from(reply.guides)
        if guides.extractor != bundle.manifest.extractor_hash:
            raise TensorError("the guides describe another extractor's features")
        if max(guides.means.norm(), guides.variances.sum().sqrt()) > _reach(bundle):
            raise TensorError("the guides have an outsize norm")


def _reach(bundle: SharedModel) -> float:
    return _MAX_GROWTH * float(bundle.guides.means.norm() + bundle.guides.cholesky.norm())
