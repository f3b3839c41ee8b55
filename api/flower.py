"""Locum's rounds in an ordinary Flower app: a strategy for its server, and `train` for its sites.

The updates travel unmasked, as Flower's own records. Secure sums, the pool, the sites' policies and
resuming after a kill belong to `locum server` and `locum site`.
"""

from pathlib import Path

from flwr.app import Message, MetricRecord, RecordDict

from locum.arguments import FilePath, open_bundle
from locum.client.data.feature_cache import FeatureCache
from locum.client.federation.rap_round import sample_tokens, site_update
from locum.common.data.folders import list_images
from locum.common.data.series import as_cases
from locum.common.flower.records import as_record, from_record
from locum.common.method.seeding import derive_seed
from locum.common.method.settings import RapSettings, SapSettings
from locum.common.model.manifest import Manifest
from locum.common.model.shared import SharedModel
from locum.common.protocol.travelling import encoder_tensors, with_encoder
from locum.common.study import Recipe, read_recipe
from locum.server.study.strategy import RapStrategy

__all__ = ["RapStrategy", "Recipe", "read_recipe", "train"]


def train(message: Message, source: SharedModel | FilePath, images: FilePath) -> Message:
    """Answer a training message of `RapStrategy` with this site's update.

    Args:
        message: What the ClientApp's `train` function was given.
        source: The source model or its path. The message lacks its frozen encoder.
        images: The site's folder of images. No label is read.

    Returns:
        The reply, with the update as `arrays` and the mean losses as `metrics`.
    """
    arrays, config = message.content.array_records["arrays"], message.content["config"]
    manifest = Manifest.model_validate_json(str(config["manifest"]))
    encoder = encoder_tensors(open_bundle(source).travelling())
    model = with_encoder(manifest, from_record(arrays), encoder)
    cases = list(as_cases(list_images(Path(images)), manifest.volumes))
    tokens = sample_tokens(model, cases, FeatureCache.of(Path(images)))
    update, losses = site_update(
        model,
        tokens,
        SapSettings.model_validate_json(str(config["sap"])),
        RapSettings.model_validate_json(str(config["rap"])),
        derive_seed(int(str(config["seed"])), len(tokens)),
    )
    # Each site counts the same, and the server does not learn how many images it has.
    metrics = MetricRecord({**losses, "num-examples": 1})
    content = RecordDict({"arrays": as_record(update.tensors()), "metrics": metrics})
    return Message(content, reply_to=message)
