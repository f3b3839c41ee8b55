"""The network that source training starts from: what it is, and where its weights are."""

import logging
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

from locum.common.config import validate
from locum.common.data.form import Form
from locum.common.errors import InputError, LocumError
from locum.common.method.backbones import BackboneError, build_extractor, build_network
from locum.common.method.encoder import IMAGENET_MEAN, IMAGENET_STD
from locum.common.method.extractor import Extractor
from locum.common.method.settings import DINOV2, DINOV2_SIZE, Architecture
from locum.common.study import BUILT_IN_WEIGHTS, Recipe
from locum.server.training.foreign_weights import read_weights
from locum.server.training.preprocessing import published
from locum.server.training.transformer_names import as_timm

log = logging.getLogger(__name__)

# The library reads its environment variable only once, and may have been imported before Locum.
constants.HF_HUB_DISABLE_TELEMETRY = True

_FILE = "model.safetensors"
# The commits of the weights that Locum's own backbones were measured with.
_REVISIONS = {
    DINOV2: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}
_SMALL_SIZE = 128


@dataclass(frozen=True)
class Backbone:
    architecture: Architecture
    origin: str | None = None  # its repository on Hugging Face
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD


def find_backbone(recipe: Recipe) -> Backbone:
    """What `model.backbone` names, at the size that the recipe asks for."""
    model, name = recipe.model, recipe.model.backbone

    def described(size: int, framing: object = None, **definition: object) -> Architecture:
        own = {"image_size": size, "framing": framing, "definition": definition}
        return validate(Architecture, model.model_dump() | own, "model.backbone")

    if name == "small":
        return Backbone(described(model.image_size or _SMALL_SIZE, library="locum", name=name))
    if name == DINOV2:
        size = model.image_size or DINOV2_SIZE
        own = Architecture().definition.model_dump() | {"options": {"img_size": size}}
        return Backbone(described(size, **own), DINOV2)
    import timm

    name = name.removeprefix("timm/")
    try:
        settings = timm.get_pretrained_cfg(name)
    except RuntimeError as error:  # It has the model, but no weights of that tag.
        raise InputError(f"timm has no weights called '{name}'.") from error
    if settings is None:
        raise InputError(f"model.backbone: '{name}' is not small, {DINOV2} or a model of timm.")
    prepared = published("timm", name).at(model.image_size)
    options = {"img_size": prepared.size} if settings.fixed_input_size else {}
    architecture = described(
        prepared.size, prepared.framing, library="timm", name=name.split(".")[0], options=options
    )
    return Backbone(architecture, settings.hf_hub_id, prepared.mean, prepared.std)


def source_form(recipe: Recipe) -> Form:
    """How the source's images are to be read."""
    return find_backbone(recipe).architecture.form


def initial_extractor(recipe: Recipe) -> Extractor:
    """Where the features are yet to be chosen, it gives all of them."""
    backbone, path = find_backbone(recipe), locate_weights(recipe)
    model = backbone.architecture
    try:
        network = build_network(model, as_timm(read_weights(path)) if path else None)
        return build_extractor(model, network, backbone.mean, backbone.std)
    except BackboneError as error:
        raise InputError(f"{error}.") from error
    except (RuntimeError, KeyError) as error:
        raise InputError(
            f"{path} does not hold the weights of {model.backbone}. If they are another "
            "network's, name it with model.backbone or --backbone."
        ) from error


def locate_weights(recipe: Recipe) -> Path | None:
    """The backbone's file, downloaded once. None for a random start."""
    network, weights = recipe.model.backbone, recipe.train.weights
    origin = find_backbone(recipe).origin
    if weights not in BUILT_IN_WEIGHTS:
        if network == "small":
            raise InputError("The 'small' backbone takes no weights file.")
        if not Path(weights).is_file():
            raise InputError(f"The weights file {weights} does not exist.")
        return Path(weights)
    if recipe.starts_at_random:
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
            "huggingface.co on another machine, and name it with --weights or train.weights."
        ) from error
