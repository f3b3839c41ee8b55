"""Building an encoder and its tail, as an architecture describes them. Nothing is downloaded."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from locum.common.method.encoder import IMAGENET_MEAN, IMAGENET_STD, Encoder
from locum.common.method.extractor import Extractor
from locum.common.method.hugging_face import TransformersError, from_transformers
from locum.common.method.imported import ImportedError, build_parted
from locum.common.method.settings import Architecture, Definition
from locum.common.method.tail import ProjectionTail, StandardisedTail
from locum.common.method.vision_transformer import POOLINGS, BlockTail, SplitTransformer, is_plain

Weights = Mapping[str, Tensor] | None


class BackboneError(ValueError):
    """A network cannot be built as it is described."""


def build_extractor(
    model: Architecture,
    network: nn.Module | None = None,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
) -> Extractor:
    """On this `network`, or else on one with random weights. Its tail is fresh."""
    network = build_network(model) if network is None else network
    if not model.imported and model.definition.library == "timm" and is_plain(network):
        network = SplitTransformer(network)
    encoder = Encoder(network, model.form, mean, std)
    return Extractor(encoder, fresh_tail(encoder, model))


def fresh_tail(encoder: Encoder, model: Architecture) -> StandardisedTail:
    """It is yet to be standardised."""
    if isinstance(encoder.network, SplitTransformer):
        return BlockTail(encoder.network, model.features or POOLINGS)
    if model.features:
        raise BackboneError("it is no plain transformer, and so has no model.features to choose")
    try:
        [width] = encoder.picture_shape
    except (RuntimeError, AssertionError, ValueError) as error:
        raise BackboneError(f"it does not take RGB images of {model.image_size} pixels") from error
    return ProjectionTail(width).to(encoder.mean.device)


def build_network(model: Architecture, weights: Weights = None) -> nn.Module:
    """From normalised images to their pooled output. `weights` are named as its library does."""
    definition = model.definition
    if model.imported:
        try:
            return build_parted(definition.library, definition.name, model.image_size).body
        except ImportedError as error:
            raise BackboneError(str(error)) from error
    if definition.library == "locum":
        widths = [(3, 16, 2), (16, 32, 2), (32, 48, 2), (48, 64, 1)]
        return nn.Sequential(*(convolution_block(*each) for each in widths), _Average())
    if definition.library == "timm":
        return _from_timm(definition, weights)
    try:
        return from_transformers(definition, weights)
    except TransformersError as error:
        raise BackboneError(str(error)) from error


def convolution_block(inputs: int, outputs: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class _Average(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.float().mean((2, 3))


def _from_timm(definition: Definition, weights: Weights) -> nn.Module:
    """By the model's own function, since `timm.create_model` takes options that load files."""
    from timm.models import is_model, model_entrypoint

    if not is_model(definition.name):
        raise BackboneError(f"this release of timm has no network called '{definition.name}'")
    options: dict[str, Any] = definition.options | {"num_classes": 0}
    epsilon = options.pop("layer_norm_eps", None)
    options["pretrained"] = weights is not None
    # Any classifier among the weights is dropped, since it has more classes than none.
    own = {"state_dict": dict(weights or {}), "custom_load": False, "num_classes": 1}
    options["pretrained_cfg_overlay"] = own
    try:
        network = model_entrypoint(definition.name)(**options)
    except (TypeError, AssertionError) as error:
        raise BackboneError(f"timm cannot build {definition.name} as described: {error}") from error
    if weights is not None:
        _check_loaded(network, weights)
    for part in network.modules() if epsilon else ():
        if isinstance(part, nn.LayerNorm):
            part.eps = epsilon
    return network


def _check_loaded(network: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """timm leaves a missing tensor at its random start. It may also have renamed one."""
    for name, own in network.named_parameters():
        alike = (given for given in weights.values() if given.numel() == own.numel())
        if name not in weights and not any(own.equal(t.to(own).view_as(own)) for t in alike):
            raise KeyError(name)
