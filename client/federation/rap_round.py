"""A site's update in a round of RAP. It is given images, and never their labels."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from locum.client.adapt.guard import check_images
from locum.client.adapt.unlabelled import MIN_IMAGES, TooFewImagesError, adapter_of
from locum.client.data.feature_cache import FeatureCache
from locum.client.federation.refusals import RefusedError
from locum.common.method.rap import RapTask, local_update
from locum.common.method.seeding import seeded
from locum.common.method.settings import RapSettings, SapSettings
from locum.common.method.shift import Shift
from locum.common.model.computing import in_batches
from locum.common.model.shared import SharedModel
from locum.common.protocol.summands import Update

# A round looks at a few hundred images, so more than this would only cost memory.
MAX_IMAGES = 4000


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
    features = in_batches(tail, tokens)
    # Images that the guard refuses must not train the extractor of every other site.
    shift = Shift.measure(model.guides, features)
    if reason := check_images(shift):
        raise RefusedError("foreign_images", f"This site takes no part in the round: {reason}.")
    task = RapTask(
        head=model.head,
        source=model.guides,
        mix=adapter_of(model, sap).fit(features).prior_,
        earlier=list(model.site_guides.values()),
        neighbour=None,
        sites=1,
        sap=sap,
        rap=rap,
    )
    with seeded(seed):
        update = local_update(tokens, tail, tail.trainable(), model.quantizer, task)
    return Update(update.stage, update.quantizer), update.losses
