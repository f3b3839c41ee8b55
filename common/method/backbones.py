"""The networks that an extractor can be built on, by name."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from locum.common.method.extractor import Backbone, Extractor
from locum.common.method.imported import ImportedError, build_parted
from locum.common.method.settings import DINOV2, Architecture, Pooling
from locum.common.method.vision_transformer import PATCH, TokenPools, columns_of

Weights = Mapping[str, Tensor] | None

_DINOV2_BLOCKS = 12
# As a companion, or where it is fine-tuned, DINOv2 gives the mean patch token after this block.
_DINOV2_PLAIN_BLOCKS = 10


class BackboneError(ValueError):
    """A network cannot be built as it is described."""


def build_extractor(
    model: Architecture, weights: Weights = None, companion_weights: Weights = None
) -> Extractor:
    """An extractor in evaluation mode. The weights are named as their publishers name them."""
    size = model.backbone_size or model.image_size
    if model.imported:
        try:
            parted = build_parted(model.imported.library, model.backbone, size)
        except ImportedError as error:
            raise BackboneError(str(error)) from error
        return on_whole_output(Backbone(parted.body, parted.width, size))
    if model.backbone == "small":
        network = nn.Sequential(_block(3, 16, 2), _block(16, 32, 2), _block(32, 48, 2))
        trunk, stage, width = Backbone(network, 48, size), _block(48, 64, 1), 64
    elif model.backbone == "resnet18":
        trunk, stage, width = *_resnet18(size, weights), 512
    elif model.features:
        trunk = _from_timm(DINOV2, size - size % PATCH, weights, pools_tokens=True)
        columns = columns_of(model.features, trunk.channels)
        stage, width = Selection(columns), len(columns)
    else:
        trunk = _from_timm(model.backbone, size, weights)
        stage, width = _Projection(trunk.channels), trunk.channels
    trunk.expect(model.image_size)
    companion = None
    if model.companion:
        with torch.random.fork_rng(devices=[]):  # The rest starts alike with and without it.
            companion = _from_timm(model.companion, model.image_size, companion_weights)
    extractor = Extractor(trunk, stage, width, companion, model.backbone == "resnet18")
    # Laid out as the images are, which spares every convolution a copy.
    return extractor.to(memory_format=torch.channels_last).eval()


def selecting(trunk: Backbone, names: tuple[Pooling, ...], activations: Tensor) -> Extractor:
    """An extractor on these of DINOv2's outputs, scaled to the source's `activations`."""
    stage = Selection(columns_of(names, trunk.channels))
    stage.standardise(activations)
    return Extractor(trunk, stage, len(stage.columns)).to(trunk.mean.device).eval()


def on_whole_output(trunk: Backbone) -> Extractor:
    """An extractor on all that the trunk gives, whose stage is yet to be standardised."""
    extractor = Extractor(trunk, Selection(torch.arange(trunk.channels)), trunk.channels)
    return extractor.to(memory_format=torch.channels_last).eval()


def repository(name: str) -> str | None:
    """Where a network's pretrained weights are on Hugging Face, if it has any."""
    known = {"small": None, "resnet18": "timm/resnet18.a1_in1k", DINOV2: DINOV2}
    return known[name] if name in known else _timm_settings(name).hf_hub_id


class _Projection(nn.Module):
    """A last stage for any network: a residual map of its pooled output, at first the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.down = nn.Conv2d(width, 256, 1)
        self.up = nn.Conv2d(256, width, 1, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.up(self.down(maps).relu())


class Selection(_Projection):
    """The same, on some of the trunk's outputs, which it first centres and scales."""

    _NORM = 8.0  # of a typical feature. RAP's inner steps are stable on a head with such inputs.

    def __init__(self, columns: Tensor) -> None:
        super().__init__(len(columns))
        self.columns: Tensor = nn.Buffer(columns, persistent=False)
        self.centre: Tensor = nn.Buffer(torch.zeros(len(columns), 1, 1))
        self.scale: Tensor = nn.Buffer(torch.ones(()))

    def standardise(self, activations: Tensor) -> None:
        chosen = activations[:, self.columns.cpu()].float()
        self.centre.copy_(chosen.mean(dim=0)[:, None, None])
        self.scale.copy_(self._NORM / chosen.var(dim=0).sum().sqrt().clamp(min=1e-6))

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(self.scale * (maps[:, self.columns] - self.centre))


def _block(inputs: int, outputs: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def _resnet18(size: int, weights: Weights) -> tuple[Backbone, nn.Module]:
    from torchvision.models import resnet18  # Seconds to import, which the demo can spare.

    network = resnet18()
    network.fc = nn.Identity()
    if weights is not None:
        network.load_state_dict({k: v for k, v in weights.items() if not k.startswith("fc.")})
    *early, (_, stage), _, _ = network.named_children()
    return Backbone(nn.Sequential(OrderedDict(early)), 256, size), stage


def _timm_settings(name: str) -> Any:
    import timm

    name = name.removeprefix("timm/")
    try:
        settings = timm.get_pretrained_cfg(name)
    except RuntimeError as error:  # It has the model, but no weights of that tag.
        raise BackboneError(f"timm has no weights called '{name}'") from error
    if settings is None:
        raise BackboneError(f"'{name}' is not resnet18, small, {DINOV2} or a model of timm")
    return settings


def _from_timm(name: str, size: int, weights: Weights, pools_tokens: bool = False) -> Backbone:
    import timm

    options: dict[str, Any] = {}
    if name == DINOV2:
        name = "vit_small_patch14_dinov2"
        depth = _DINOV2_BLOCKS if pools_tokens else _DINOV2_PLAIN_BLOCKS
        options = {"depth": depth, "global_pool": "avg", "fc_norm": False}
        weights = weights and _dinov2_as_timm(weights, depth)
    settings = _timm_settings(name)
    if settings.fixed_input_size:
        options["img_size"] = size
    if weights is not None:
        options |= {"pretrained": True, "pretrained_cfg_overlay": {"state_dict": dict(weights)}}
    network = timm.create_model(name.removeprefix("timm/"), num_classes=0, **options).eval()
    network = TokenPools(network) if pools_tokens else network
    try:
        with torch.no_grad():
            channels = network(torch.zeros(1, 3, size, size)).shape[1]
    except (RuntimeError, AssertionError) as error:
        raise BackboneError(
            f"{name} does not take images of {size} pixels; its own size is "
            f"{settings.input_size[1]}"
        ) from error
    return Backbone(network, channels, size, settings.mean, settings.std)


def _dinov2_as_timm(weights: Mapping[str, Tensor], depth: int) -> dict[str, Tensor]:
    """From the names of the transformers library to timm's."""
    if "embeddings.cls_token" not in weights:
        raise BackboneError(
            f"The weights are not those of {DINOV2}, named as on Hugging Face. If they are another "
            "network's, name it with model.backbone or --backbone (model.companion for a companion)"
        )
    renamed = {
        "cls_token": weights["embeddings.cls_token"],
        "pos_embed": weights["embeddings.position_embeddings"],
    }
    for kind in ("weight", "bias"):
        embedding = weights[f"embeddings.patch_embeddings.projection.{kind}"]
        renamed[f"patch_embed.proj.{kind}"] = embedding
        renamed[f"norm.{kind}"] = weights[f"layernorm.{kind}"]
    for index in range(depth):
        old, new = f"encoder.layer.{index}", f"blocks.{index}"
        for number in (1, 2):
            renamed[f"{new}.ls{number}.gamma"] = weights[f"{old}.layer_scale{number}.lambda1"]
        for kind in ("weight", "bias"):
            parts = [f"{old}.attention.attention.{p}.{kind}" for p in ("query", "key", "value")]
            renamed[f"{new}.attn.qkv.{kind}"] = torch.cat([weights[part] for part in parts])
            renamed[f"{new}.attn.proj.{kind}"] = weights[f"{old}.attention.output.dense.{kind}"]
            for layer in ("norm1", "norm2", "mlp.fc1", "mlp.fc2"):
                renamed[f"{new}.{layer}.{kind}"] = weights[f"{old}.{layer}.{kind}"]
    return renamed
