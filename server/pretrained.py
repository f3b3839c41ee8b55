"""The weights that source training starts from."""

import logging
from pathlib import Path

from huggingface_hub import hf_hub_download

from locum.common.errors import InputError, LocumError
from locum.common.study import BUILT_IN_WEIGHTS, Recipe

log = logging.getLogger(__name__)

REPOSITORIES = {"resnet18": "timm/resnet18.a1_in1k"}


def locate_weights(recipe: Recipe) -> Path | None:
    """The local weights file, downloaded once if need be. None for a random start."""
    weights, repository = recipe.train.weights, REPOSITORIES.get(recipe.model.backbone)
    if weights not in BUILT_IN_WEIGHTS:
        if repository is None:
            raise InputError(f"The '{recipe.model.backbone}' backbone takes no weights file.")
        if not Path(weights).is_file():
            raise InputError(f"The weights file {weights} does not exist.")
        return Path(weights)
    if weights == "none" or repository is None:
        return None
    try:
        return Path(hf_hub_download(repository, "model.safetensors", local_files_only=True))
    except FileNotFoundError:
        log.info("Downloading the pretrained weights %s from huggingface.co", repository)
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:
        raise LocumError(
            f"Cannot download {repository} ({type(error).__name__}). Fetch its model.safetensors "
            "from huggingface.co on another machine, and name it with --weights or train.weights."
        ) from error
