"""The extractors of Locum 0.1.0 and 0.2.0, as an encoder and a tail.

Each had a trunk, a last stage that rounds trained, and perhaps a context behind the stage's
features: a second network's output, or the trunk's own. They keep their weights and their hashes,
under which the guides, the pool and the ledger are filed.
"""

import math
from collections import OrderedDict
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from locum.common.data.form import Form
from locum.common.method.backbones import (
    BackboneError,
    build_extractor,
    build_network,
    convolution_block,
)
from locum.common.method.encoder import Encoder, fingerprint
from locum.common.method.extractor import Extractor
from locum.common.method.settings import DINOV2, Architecture
from locum.common.method.tail import Tail
from locum.common.method.vision_transformer import columns_of

_OWNERS = {"trunk": "encoder", "companion": "encoder", "stage": "tail", "context_gain": "tail"}


def renamed(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """An extractor's weights by today's names. Of two with one name, the later counts."""

    def today(name: str) -> str:
        return f"{owner}.{name}" if (owner := _OWNERS.get(name.partition(".")[0])) else name

    return {today(name): tensor for name, tensor in weights.items()}


def extractor_of_any_release(model: Architecture) -> Extractor:
    """With random weights."""
    if not (earlier := model.earlier):
        return build_extractor(model)
    size = earlier.backbone_size or model.image_size
    stage: nn.Module
    if model.imported:
        trunk = _Backbone(build_network(model), size)
        stage, width = _Selection(torch.arange(trunk.channels)), trunk.channels
    elif model.backbone == "small":
        widths = [(3, 16, 2), (16, 32, 2), (32, 48, 2)]
        trunk = _Backbone(nn.Sequential(*(convolution_block(*each) for each in widths)), size)
        stage, width = convolution_block(48, 64, 1), 64
    elif model.backbone == "resnet18":
        from torchvision.models import resnet18

        *early, (_, stage), _, _ = resnet18().named_children()
        trunk, width = _Backbone(nn.Sequential(OrderedDict(early)), size), 512
    elif model.features:
        size -= size % 14
        trunk = _Backbone(_TokenPools(_from_timm(DINOV2, size, depth=12)), size)
        columns = columns_of(model.features, trunk.channels)
        stage, width = _Selection(columns), len(columns)
    else:
        trunk = _Backbone(_from_timm(model.backbone, size), size)
        stage, width = _Projection(trunk.channels), trunk.channels
    companion = None
    if earlier.companion:
        companion = _Backbone(_from_timm(earlier.companion, model.image_size), model.image_size)
    beside = companion.channels if companion else 0
    tail = _Stage(stage, trunk.channels, width, beside, model.backbone == "resnet18")
    return _Extractor(_Trunks(trunk, companion, model.form), tail)


class _Extractor(Extractor):
    @property
    def hash(self) -> str:
        return fingerprint(self.encoder.state_dict() | self.tail.state_dict())


class _Backbone(Encoder):
    """Its output is square maps. A network that pools gives a side of one."""

    def __init__(self, network: nn.Module, size: int) -> None:
        super().__init__(network, Form(size))
        self.channels = self.shape[0]

    def forward(self, images: Tensor) -> Tensor:
        images, size = images.to(self.mean.device).float(), self.form.size
        if images.shape[1] != size:  # As a matrix, the antialiased resize exports exactly.
            identity, shape = torch.eye(images.shape[1])[None, None], (size, images.shape[1])
            rows = functional.interpolate(identity, shape, mode="bilinear", antialias=True)[0, 0]
            planes = rows.to(self.mean) @ images.permute(0, 3, 1, 2) @ rows.to(self.mean).T
            images = planes.permute(0, 2, 3, 1).contiguous()
        output = super().forward(images)
        return output if output.dim() == 4 else output[:, :, None, None]


class _Trunks(Encoder):
    def __init__(self, trunk: _Backbone, companion: _Backbone | None, form: Form) -> None:
        nn.Module.__init__(self)
        self.trunk, self.companion, self.form = trunk, companion, form

    def forward(self, images: Tensor) -> Tensor:
        rows = self.trunk(images).permute(0, 2, 3, 1).flatten(1)
        if self.companion is None:
            return rows
        return torch.cat([rows, self.companion(images).mean((2, 3))], dim=1)

    @cached_property
    def hash(self) -> str:
        return fingerprint(self.trunk, self.companion or {})


class _Stage(Tail):
    """It was trained with the source, so it has no start to go back to."""

    def __init__(
        self, stage: nn.Module, channels: int, own_width: int, beside: int, pools_trunk: bool
    ) -> None:
        super().__init__()
        self.stage, self._channels, self._beside = stage, channels, beside
        self.own_width, self.width = own_width, own_width + (beside or pools_trunk * channels)
        self.context_gain = nn.Buffer(torch.ones(()))

    def transform(self, activations: Tensor) -> Tensor:
        split = activations.shape[1] - self._beside
        side = math.isqrt(split // self._channels)
        maps = activations[:, :split].reshape(-1, side, side, self._channels).permute(0, 3, 1, 2)
        own = self.stage(maps).mean((2, 3))
        if self.width == self.own_width:
            return own
        context = activations[:, split:] if self._beside else maps.mean((2, 3))
        return torch.cat([own, self.context_gain * context], dim=1)


class _Projection(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.down = nn.Conv2d(width, 256, 1)
        self.up = nn.Conv2d(256, width, 1, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.up(self.down(maps).relu())


class _Selection(_Projection):
    def __init__(self, columns: Tensor) -> None:
        super().__init__(len(columns))
        self.columns: Tensor = nn.Buffer(columns, persistent=False)
        self.centre: Tensor = nn.Buffer(torch.zeros(len(columns), 1, 1))
        self.scale: Tensor = nn.Buffer(torch.ones(()))

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(self.scale * (maps[:, self.columns] - self.centre))


class _TokenPools(nn.Module):
    """The class token, and the patch tokens of blocks 8 and 10 around the centre and all over."""

    def __init__(self, transformer: Any) -> None:
        super().__init__()
        self.transformer = transformer
        line = torch.linspace(-1, 1, transformer.patch_embed.grid_size[0]).square()
        squared = (line[:, None] + line).flatten()
        pools = torch.stack([-squared / (2 * 0.3**2), 0 * squared]).softmax(dim=1)
        self.pools = nn.Buffer(functional.pad(pools, (1, 0)), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        network, pooled = self.transformer, []
        patches = network.patch_embed(images)
        leading = network.cls_token.expand(patches.shape[0], -1, -1)
        tokens = torch.cat([leading, patches], dim=1) + network.pos_embed
        for number, block in enumerate(network.blocks, 1):
            tokens = block(tokens)
            if number in (8, 10):
                pooled.append(self.pools @ network.norm(tokens))
        leading = 0.5 * network.norm(tokens[:, :1])
        return torch.cat([leading, (pooled[0] + pooled[1]) / 2], dim=1).flatten(1)


def _from_timm(name: str, size: int, depth: int = 10) -> nn.Module:
    import timm

    options: dict[str, Any] = {}
    if name == DINOV2:
        name = "vit_small_patch14_dinov2"
        options = {"depth": depth, "global_pool": "avg", "fc_norm": False}
    name = name.removeprefix("timm/").partition(".")[0]
    if not timm.is_model(name):
        raise BackboneError(f"this release of timm has no network called '{name}'")
    if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
        options["img_size"] = size
    return timm.create_model(name, num_classes=0, **options)
