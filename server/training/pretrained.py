"""The weights that source training starts from."""

import logging
from pathlib import Path

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError
from safetensors.torch import load_file

from locum.common.errors import InputError, LocumError
from locum.common.method.backbones import BackboneError, build_extractor, repository
from locum.common.method.extractor import Extractor
from locum.common.method.vision_transformer import POOLINGS
from locum.common.study import BUILT_IN_WEIGHTS, Recipe

log = logging.getLogger(__name__)

# The library reads its environment variable only once, and may have been imported before Locum.
constants.HF_HUB_DISABLE_TELEMETRY = True

_FILE = "model.safetensors"
# The commits of the weights that Locum's own backbones were measured with.
_REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}


def initial_extractor(recipe: Recipe) -> Extractor:
    """Where the features are yet to be chosen, it gives all of them."""
    paths, model = locate_weights(recipe), recipe.model
    if recipe.has_frozen_trunk and not model.features:
        model = model.model_copy(update={"features": POOLINGS})
    try:
        return build_extractor(model, *(load_file(path) if path else None for path in paths))
    except BackboneError as error:
        raise InputError(f"{error}.") from error
    except (SafetensorError, RuntimeError, KeyError, OSError) as error:
        names = " and ".join(filter(None, (recipe.model.backbone, recipe.model.companion)))
        raise InputError(
            f"{' or '.join(str(path) for path in paths if path)} is not a safetensors file with "
            f"the weights of {names}, named as on Hugging Face."
        ) from error


def locate_weights(recipe: Recipe) -> tuple[Path | None, Path | None]:
    """The backbone's and the companion's files, downloaded once. None for a random start."""
    model, train = recipe.model, recipe.train
    companion = _locate(model.companion, train.companion_weights) if model.companion else None
    return _locate(model.backbone, train.weights), companion


def _locate(network: str, weights: str) -> Path | None:
    try:
        origin = repository(network)
    except BackboneError as error:
        raise InputError(f"{error}.") from error
    if weights not in BUILT_IN_WEIGHTS:
        if network == "small":
            raise InputError("The 'small' backbone takes no weights file.")
        if not Path(weights).is_file():
            raise InputError(f"The weights file {weights} does not exist.")
        return Path(weights)
    if weights == "none" or network == "small":
        return None
    if not origin:
        raise InputError(f"{network} has no pretrained weights. Give a file, or --weights none.")
    revision = _REVISIONS.get(origin)
    # With `local_files_only`, a download would still ask the hub something.
    if isinstance(cached := try_to_load_from_cache(origin, _FILE, revision=revision), str):
        return Path(cached)
    log.info("Downloading the pretrained weights %s from huggingface.co", origin)
    try:
        return Path(hf_hub_download(origin, _FILE, revision=revision))
    except Exception as error:
        raise LocumError(
            f"Cannot download {origin} ({type(error).__name__}). Fetch its {_FILE} from "
            "huggingface.co on another machine, and name it with --weights, train.weights or "
            "train.companion_weights."
        ) from error
