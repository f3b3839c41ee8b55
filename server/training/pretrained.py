"""The network that source training starts from: what it is, and where its weights are."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from locum.common.config import validate
from locum.common.data.form import Form
from locum.common.errors import InputError
from locum.common.method.backbones import BackboneError, build_extractor, build_network
from locum.common.method.encoder import IMAGENET_MEAN, IMAGENET_STD, MOST_BYTES
from locum.common.method.extractor import Extractor
from locum.common.method.settings import DINOV2, DINOV2_SIZE, Architecture, ModelSettings
from locum.common.study import BUILT_IN_WEIGHTS, Recipe
from locum.server.training.foreign_weights import read_weights
from locum.server.training.hub import Origin
from locum.server.training.plain_transformers import as_timm, timm_definition
from locum.server.training.preprocessing import Preprocessing, of_processor, of_timm

_SMALL_SIZE = 128
_REPOSITORY = re.compile(r"(\w[\w.-]*)/\w[\w.-]*")


@dataclass(frozen=True)
class Backbone:
    architecture: Architecture
    origin: Origin | None = None  # of its pretrained weights
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD


def find_backbone(recipe: Recipe) -> Backbone:
    """What `model.backbone` names, at the size that the recipe asks for."""
    model, name = recipe.model, recipe.model.backbone.removeprefix("hf-hub:")
    if name == "small":
        definition: dict[str, Any] = {"library": "locum", "name": name}
        return Backbone(_architecture(model, definition, model.image_size or _SMALL_SIZE))
    if name == DINOV2:  # It sees the whole picture, small, as Locum was measured.
        size = model.image_size or DINOV2_SIZE
        definition = Architecture().definition.model_dump() | {"options": {"img_size": size}}
        return Backbone(_architecture(model, definition, size), Origin(DINOV2))
    folder = Path(name).expanduser()
    if (folder / "config.json").is_file():
        named = model.model_copy(update={"backbone": folder.resolve().name})
        return _published(named, Origin(folder))
    if folder.is_dir() and "/" in name:
        raise InputError(
            f"{folder} has no config.json. Save the network with `save_pretrained`, or with timm's "
            "`save_for_hf`. For weights alone, name their network and give them with --weights."
        )
    if (found := _REPOSITORY.fullmatch(name)) and found[1] != "timm":
        return _published(model, Origin(name))
    return _known_to_timm(model, name.removeprefix("timm/"))


def source_form(recipe: Recipe) -> Form:
    """How the source's images are to be read."""
    return find_backbone(recipe).architecture.form


def initial_extractor(recipe: Recipe) -> Extractor:
    """Where the features are yet to be chosen, it gives all of them."""
    backbone, paths = find_backbone(recipe), locate_weights(recipe)
    model = backbone.architecture
    weights = {name: tensor for path in paths for name, tensor in read_weights(path).items()}
    try:
        weights = as_timm(weights, model) if model.definition.library == "timm" else weights
        network = build_network(model, weights or None)
        if sum(weight.nbytes for weight in network.parameters()) > MOST_BYTES:
            raise BackboneError("it has over 500 million weights, and no ONNX file could hold it")
        return build_extractor(model, network, backbone.mean, backbone.std)
    except BackboneError as error:
        raise InputError(f"Cannot use {model.backbone}: {error}.") from error
    except (RuntimeError, KeyError) as error:
        if not paths:
            raise
        raise InputError(
            f"{paths[0]} does not hold the weights of {model.backbone}. If they are another "
            "network's, name it with model.backbone or --backbone."
        ) from error


def locate_weights(recipe: Recipe) -> list[Path]:
    """The backbone's files, downloaded once. There are none for a random start."""
    network, weights = recipe.model.backbone, recipe.train.weights
    origin = find_backbone(recipe).origin
    if weights not in BUILT_IN_WEIGHTS:
        if network == "small":
            raise InputError("The 'small' backbone takes no weights file.")
        if not Path(weights).is_file():
            raise InputError(f"The weights file {weights} does not exist.")
        return [Path(weights)]
    if recipe.starts_at_random:
        return []
    if not origin:
        raise InputError(f"{network} has no pretrained weights. Give a file, or --weights none.")
    return origin.weights()


def _known_to_timm(model: ModelSettings, name: str) -> Backbone:
    """timm knows its own networks' settings, so they need no download."""
    import timm

    try:
        settings = timm.get_pretrained_cfg(name) if ":" not in name else None
    except RuntimeError as error:  # It has the model, but no weights of that tag.
        raise InputError(f"timm has no weights called '{name}'.") from error
    if settings is None:
        raise InputError(
            f"model.backbone: '{model.backbone}' is not small, a folder, a network of timm, or a "
            "repository on Hugging Face such as facebook/dinov2-base."
        )
    config = {"architecture": name.partition(".")[0], "pretrained_cfg": settings.to_dict()}
    return _of_timm(model, config, Origin(settings.hf_hub_id) if settings.hf_hub_id else None)


def _published(model: ModelSettings, origin: Origin) -> Backbone:
    config = origin.settings("config.json")
    if "architecture" in config:
        return _of_timm(model, config, origin)
    config = config.get("vision_config") or config  # A model of images and text has two.
    kind = config.get("model_type")
    prepared = of_processor(origin.settings("preprocessor_config.json"), kind, model.backbone)
    prepared = prepared.at(model.image_size)
    # A masked autoencoder would hide most of every picture.
    options = config | ({"mask_ratio": 0.0} if "mask_ratio" in config else {})
    unused = ("model_type", "id2label", "label2id", "architectures", "torch_dtype", "auto_map")
    options = {k: v for k, v in options.items() if k not in unused and not k.startswith("_")}
    whole = {"library": "transformers", "name": kind, "options": options}
    return _prepared(model, timm_definition(config, prepared.size) or whole, prepared, origin)


def _of_timm(model: ModelSettings, config: dict[str, Any], origin: Origin | None) -> Backbone:
    settings = config.get("pretrained_cfg", config)
    prepared = of_timm(settings, model.backbone).at(model.image_size)
    options = {k: v for k, v in config.get("model_args", {}).items() if k != "dynamic_img_size"}
    if settings.get("fixed_input_size") or "img_size" in options:
        options["img_size"] = prepared.size
    definition = {"library": "timm", "name": config["architecture"], "options": options}
    return _prepared(model, definition, prepared, origin)


def _prepared(
    model: ModelSettings, definition: object, prepared: Preprocessing, origin: Origin | None
) -> Backbone:
    architecture = _architecture(model, definition, prepared.size, prepared.framing)
    return Backbone(architecture, origin, prepared.mean, prepared.std)


def _architecture(
    model: ModelSettings, definition: object, size: int, framing: object = None
) -> Architecture:
    """A volume's slices are never cropped."""
    own = {
        "definition": definition,
        "image_size": size,
        "framing": None if model.volumes else framing,
        "volumes": bool(model.volumes),
        "slicing": model.slicing if model.volumes else None,
    }
    return validate(Architecture, model.model_dump() | own, model.backbone)
