"""A ViT or a DINOv2 from Hugging Face as a network of timm, whose last blocks can be trained."""

import math
import re
from typing import Any

import torch
from torch import Tensor

from locum.common.method.settings import DINOV2, Architecture
from locum.server.training.foreign_weights import Weights

_NAMES = {
    r"embeddings\.cls_token": "cls_token",
    r"embeddings\.position_embeddings": "pos_embed",
    r"embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^layernorm": "norm",
    r"encoder\.layer": "blocks",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"attention\.output\.dense": "attn.proj",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}
_QUERY = "attention.attention.query"


def timm_definition(config: dict[str, Any], size: int) -> dict[str, object] | None:
    """From its config.json, if timm has the very same network."""
    from transformers import Dinov2Config, ViTConfig

    if not (kind := {"vit": ViTConfig, "dinov2": Dinov2Config}.get(config.get("model_type", ""))):
        return None
    given = kind().to_dict() | config
    if (given["hidden_act"], given["num_channels"]) != ("gelu", 3) or given.get("use_swiglu_ffn"):
        return None
    is_dinov2, width = kind is Dinov2Config, given["hidden_size"]
    options = {
        "img_size": size,
        "patch_size": given["patch_size"],
        "embed_dim": width,
        "depth": given["num_hidden_layers"],
        "num_heads": given["num_attention_heads"],
        "mlp_ratio": given["mlp_ratio"] if is_dinov2 else given["intermediate_size"] / width,
        "qkv_bias": given["qkv_bias"],
        "layer_norm_eps": given["layer_norm_eps"],
    }
    name = "vit_base_patch14_dinov2" if is_dinov2 else "vit_base_patch16_224"
    return {"library": "timm", "name": name, "options": options}


def as_timm(weights: Weights, model: Architecture) -> Weights:
    """Under timm's names, less any classifier. Other weights are given back as they are."""
    first = next((name for name in weights if name.endswith("embeddings.cls_token")), None)
    if first is None:
        return weights
    prefix, renamed = first.removesuffix("embeddings.cls_token"), {}
    for whole, tensor in weights.items():
        name = whole.removeprefix(prefix)
        if not whole.startswith(prefix) or re.search(r"pooler|mask_token|\.(key|value)\.", name):
            continue
        if _QUERY in name:
            others = (weights[whole.replace(".query.", f".{part}.")] for part in ("key", "value"))
            name, tensor = name.replace(_QUERY, "attn.qkv"), torch.cat([tensor, *others])
        for theirs, ours in _NAMES.items():
            name = re.sub(theirs, ours, name)
        renamed[name] = tensor
    if model.backbone != DINOV2:
        patch = renamed["patch_embed.proj.weight"].shape[-1]
        renamed["pos_embed"] = _resampled(renamed["pos_embed"].float(), model.image_size // patch)
    return renamed


def _resampled(positions: Tensor, side: int) -> Tensor:
    """As transformers does it. timm would smooth them first, which changes them by a third.

    The default encoder keeps timm's way, since this one was no better on any benchmark set.
    """
    from timm.layers.pos_embed import resample_abs_pos_embed

    was = math.isqrt(positions.shape[1] - 1)
    return resample_abs_pos_embed(positions, [side, side], [was, was], antialias=False)
