"""DINOv2's outputs that carry over between cameras, all from one pass."""

from typing import Any, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional

from locum.common.method.settings import Pooling

POOLINGS: tuple[Pooling, ...] = get_args(Pooling)
PATCH = 14
_POOLED_BLOCKS = (8, 10)
# The standard deviation of the centre's weights, where the image reaches from -1 to 1. People put
# the lesion or the cell in the middle, and what lies around it mostly shows the camera.
_CENTRE = 0.3
_CLASS_SCALE = 0.5  # The class token varies most, and would drown the others.


class TokenPools(nn.Module):
    """Images to (N, width of a token, times the POOLINGS), in their order.

    The class token of the last block says what kind of object a picture shows. The patch tokens of
    two earlier blocks keep the textures that tell one disease from another. They are averaged
    around the centre, and over the whole image.
    """

    def __init__(self, transformer: Any) -> None:
        super().__init__()
        self.transformer = transformer
        line = torch.linspace(-1, 1, transformer.patch_embed.grid_size[0]).square()
        squared = (line[:, None] + line).flatten()
        pools = torch.stack([-squared / (2 * _CENTRE**2), 0 * squared]).softmax(dim=1)
        self.pools = nn.Buffer(functional.pad(pools, (1, 0)), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        network, pooled = self.transformer, []
        patches = network.patch_embed(images)
        leading = network.cls_token.expand(patches.shape[0], -1, -1)
        tokens = torch.cat([leading, patches], dim=1) + network.pos_embed
        *blocks, last = network.blocks
        for number, block in enumerate(blocks, 1):
            tokens = block(tokens)
            if number in _POOLED_BLOCKS:
                pooled.append(self.pools @ network.norm(tokens))
        leading = _CLASS_SCALE * network.norm(class_token_after(last, tokens))
        return torch.cat([leading, torch.stack(pooled).mean(dim=0)], dim=1).flatten(1)


def class_token_after(block: Any, tokens: Tensor) -> Tensor:
    """`block(tokens)[:, :1]`, without the work that only the other tokens need.

    With one query, no token needs a key or a value. The query goes back through the keys' matrix,
    and the tokens are averaged before the values' matrix. The keys' bias cancels in the softmax.
    """
    attention, normed = block.attn, block.norm1(tokens)
    queries, keys, values = attention.qkv.weight.unflatten(0, (3, attention.num_heads, -1))
    query_bias, _, value_bias = attention.qkv.bias.view(3, attention.num_heads, 1, -1)
    query = normed[:, None, :1] @ queries.mT + query_bias
    weights = ((query * attention.scale @ keys).flatten(2) @ normed.transpose(1, 2)).softmax(dim=2)
    seen = (weights @ normed)[:, :, None] @ values.mT + value_bias
    token = tokens[:, :1] + block.ls1(attention.proj(seen.flatten(1)[:, None]))
    return token + block.ls2(block.mlp(block.norm2(token)))


def columns_of(chosen: tuple[Pooling, ...], channels: int) -> Tensor:
    """Where these poolings lie among TokenPools' `channels` outputs."""
    rows = [POOLINGS.index(name) for name in chosen]
    return torch.arange(channels).view(len(POOLINGS), -1)[rows].flatten()
