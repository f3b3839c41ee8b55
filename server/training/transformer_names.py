"""The weights of a ViT or a DINOv2 from Hugging Face, under the names that timm gives them."""

import re

import torch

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


def as_timm(weights: Weights) -> Weights:
    """Without any classifier on top. Other weights are given back as they are."""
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
    return renamed
