"""Opening a bundle of any kind and any format."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from locum.common.errors import InputError
from locum.common.migrations.bundles import old_bundle
from locum.common.model.bundle import Bundle
from locum.common.model.manifest import Manifest
from locum.common.model.shared import SharedModel
from locum.common.model.site import SiteModel
from locum.common.model.tensors import TensorError, read_tensors


def load_bundle(path: Path) -> Bundle:
    try:
        return bundle_from(*read_tensors(path, Manifest))
    except TensorError as error:
        raise InputError(f"{path} is not a usable bundle: {error}. Get a fresh copy.") from error


def load_shared(path: Path) -> SharedModel:
    bundle = load_bundle(path)
    if site := bundle.manifest.adapted_to:
        raise InputError(
            f"{path} is the own bundle of {site}. Start from one that `locum train`, "
            "`locum adapt --onward` or `locum server export` wrote."
        )
    return bundle.travelling()


def bundle_from(manifest: Manifest, tensors: Mapping[str, Tensor]) -> Bundle:
    kind = SiteModel if manifest.adapted_to else SharedModel
    return old_bundle(manifest, tensors) or kind.from_tensors(manifest, tensors)
