"""Opening models and settings, from files or as they are."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from locum.arguments import FilePath, open_bundle
from locum.common.config import override, validate
from locum.common.model.bundle import Bundle
from locum.common.model.computing import choose_device
from locum.common.study import Recipe, read_recipe

Config: TypeAlias = FilePath | Mapping[str, Any] | Recipe | None


def load(path: FilePath) -> Bundle:
    """Open a bundle. `model.save(path)` writes one.

    Args:
        path: Its .safetensors file.

    Returns:
        A `SharedModel`, or a `SiteModel` where the file is a site's own.
    """
    return open_bundle(path)


def on_device(model: FilePath | Bundle, device: str) -> Bundle:
    bundle = open_bundle(model)
    bundle.travelling().extractor.to(choose_device(device))
    return bundle


def recipe_from(config: Config, **flags: Any) -> Recipe:
    """From a TOML file, or from a dict with the same tables."""
    if isinstance(config, Mapping):
        config = validate(Recipe, dict(config), "config")
    elif not isinstance(config, Recipe):
        config = read_recipe(Path(config) if config else None)
    return override(config, "the call", **flags)
