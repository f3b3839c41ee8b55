"""A version of the shared model as it travels. Its frozen encoder travels only once."""

from collections.abc import Mapping

from torch import Tensor

from locum.common.model.manifest import Manifest
from locum.common.model.shared import SharedModel
from locum.common.model.tensors import Tensors

_FROZEN = "extractor/encoder."


def encoder_tensors(model: SharedModel) -> Tensors:
    return {name: tensor for name, tensor in model.tensors().items() if name.startswith(_FROZEN)}


def without_encoder(model: SharedModel) -> Tensors:
    return {name: t for name, t in model.tensors().items() if not name.startswith(_FROZEN)}


def with_encoder(
    manifest: Manifest, tensors: Mapping[str, Tensor], encoder: Mapping[str, Tensor]
) -> SharedModel:
    """The whole model, which must have the hash that its manifest states."""
    return SharedModel.from_tensors(manifest, {**encoder, **tensors})
