"""A site's update in a round of RAP. It is given images, and never their labels."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from locum.client.adapt.guard import check_images
from locum.client.adapt.unlabelled import MIN_IMAGES, TooFewImagesError, adapter_of
from locum.client.data.feature_cache import FeatureCache
from locum.client.federation.refusals import RefusedError
from locum.common.method.rap import RapTask, guessed_classes, local_update, share_of_rate
from locum.common.method.seeding import evenly, seeded
from locum.common.method.settings import RapSettings, SapSettings
from locum.common.method.shift import Shift
from locum.common.method.tail_training import (
    rate_for,
    shortened,
    training_features,
    weight_norm,
)
from locum.common.model.computing import in_batches
from locum.common.model.shared import SharedModel
from locum.common.protocol.summands import Update

MAX_IMAGES = 256  # A round's steps draw no more than these.
MAX_CHANGE = 0.04  # of an update, over the norm of the weights that it changes


def sample_tokens(model: SharedModel, images: Sequence[Path], cache: FeatureCache) -> Tensor:
    """What the frozen encoder makes of a bounded sample of the images."""
    tokens = cache.sample(images, model.extractor.encoder, MAX_IMAGES).values
    if len(tokens) < MIN_IMAGES:
        raise TooFewImagesError(len(tokens))
    return tokens


def site_update(
    model: SharedModel, tokens: Tensor, sap: SapSettings, rap: RapSettings, seed: int
) -> tuple[Update, dict[str, float]]:
    """The update and its mean losses. `model` stays as it is."""
    tail = model.extractor.tail.copy()
    tokens = evenly(tokens, MAX_IMAGES)
    features = in_batches(tail, tokens)
    # Images that the guard refuses must not train the extractor of every other site.
    shift = Shift.measure(model.guides, features)
    if reason := check_images(shift):
        raise RefusedError("foreign_images", f"This site takes no part in the round: {reason}.")
    site = adapter_of(model, sap).fit(features)
    earlier, encode = list(model.site_guides.values()), training_features(tail)
    task = RapTask(model.head, model.guides, earlier, guessed_classes(site, features), sap, rap)

    def centred(activations: Tensor) -> Tensor:
        """Every site corrects for its own offset, so the tail need not."""
        return encode(activations) - site.offset_

    with seeded(seed):
        rate = share_of_rate(features - site.offset_, task) * rate_for(tail, rap.outer_rate)
        update = local_update(tokens, centred, tail.trainable(), model.quantizer, task, rate)
    change = shortened(update.change, MAX_CHANGE * weight_norm(model.extractor.tail))
    return Update.of(model, change, update.quantizer), update.losses
