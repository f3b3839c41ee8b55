"""A plain vision transformer, split so that its last blocks can be trained on cached tokens."""

from functools import partial
from typing import Any, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional

from locum.common.method.settings import Pooling
from locum.common.method.tail import LowRank, StandardisedTail

POOLINGS: tuple[Pooling, ...] = get_args(Pooling)
TAIL_BLOCKS, RANK = 4, 8
_LAYERS = {"qkv": "attn.qkv", "proj": "attn.proj", "fc1": "mlp.fc1", "fc2": "mlp.fc2"}
_SECOND_POOL = 2  # Patch tokens are pooled as they enter the tail, and after so many of its blocks.
# The standard deviation of the centre's weights, where the image reaches from -1 to 1. People put
# the lesion or the cell in the middle, and what lies around it mostly shows the camera.
_CENTRE = 0.3
_CLASS_SCALE = 0.5  # The class token varies most, and would drown the others.


def is_plain(network: Any) -> bool:
    """Whether it is a transformer of timm whose blocks compute just what `BlockTail` does."""
    from timm.layers.mlp import Mlp
    from timm.models.vision_transformer import Block, VisionTransformer

    if type(network) is not VisionTransformer or network.cls_token is None:
        return False
    weights = {"norm1", "norm2", "ls1", "ls2", *_LAYERS.values()}
    return (
        len(network.blocks) > TAIL_BLOCKS
        and isinstance(network.norm, nn.LayerNorm)
        and all(
            (type(block), type(block.mlp)) == (Block, Mlp)
            and "attn.qkv.bias" in block.state_dict()
            and {name.rpartition(".")[0] for name, _ in block.named_parameters()} <= weights
            for block in network.blocks
        )
    )


class SplitTransformer(nn.Module):
    """Images to the tokens (N, tokens, width) that enter the last blocks, which it only holds."""

    def __init__(self, transformer: Any) -> None:
        super().__init__()
        blocks, self.norm = transformer.blocks, transformer.norm
        self.last_blocks = nn.ModuleList(blocks[-TAIL_BLOCKS:])
        transformer.blocks, transformer.norm = blocks[:-TAIL_BLOCKS], nn.Identity()
        self.front = transformer

    def forward(self, images: Tensor) -> Tensor:
        return self.front.forward_features(images)


class BlockTail(StandardisedTail):
    """The transformer's last blocks, with an adapter on each of their linear layers.

    The class token of the last block says what kind of object a picture shows. The patch tokens of
    two earlier blocks keep the textures that tell one disease from another. They are averaged
    around the centre, and over the whole image.
    """

    picture_axes = 2

    def __init__(self, network: SplitTransformer, poolings: tuple[Pooling, ...] = POOLINGS) -> None:
        super().__init__(len(poolings) * network.front.embed_dim)
        self._network = (network,)  # Wrapped, so that its weights remain the encoder's alone.
        self._rows = [POOLINGS.index(name) for name in poolings]
        self.adapters: Any = nn.ModuleList(map(_adapters_for, network.last_blocks))
        line = torch.linspace(-1, 1, network.front.patch_embed.grid_size[0]).square()
        squared = (line[:, None] + line).flatten()
        pools = torch.stack([-squared / (2 * _CENTRE**2), 0 * squared]).softmax(dim=1)
        leading = (network.front.num_prefix_tokens, 0)
        self.pools: Tensor = nn.Buffer(functional.pad(pools, leading), persistent=False)
        self.to(network.norm.weight.device).reset()

    def shared(self) -> tuple[nn.Module, ...]:
        return self._network

    def transform(self, tokens: Tensor) -> Tensor:
        [network], pools = self._network, self.pools
        pooled = pools @ network.norm(tokens)
        *blocks, last = zip(network.last_blocks, self.adapters, strict=True)
        for number, (block, adapters) in enumerate(blocks, 1):
            tokens = tokens_after(block, adapters, tokens)
            if number == _SECOND_POOL:
                pooled = (pooled + pools @ network.norm(tokens)) / 2
        leading = _CLASS_SCALE * network.norm(class_token_after(*last, tokens))
        chosen = torch.cat([leading, pooled], dim=1)[:, torch.tensor(self._rows)]
        return self.standardised(chosen.flatten(1))


def tokens_after(block: Any, adapters: Any, tokens: Tensor) -> Tensor:
    """`block(tokens)`, as if each adapter were added to its layer's weights."""
    layer, heads = partial(_adapted, block, adapters), block.attn.num_heads
    packed = layer("qkv", block.norm1(tokens)).unflatten(2, (3, heads, -1))
    seen = functional.scaled_dot_product_attention(*packed.permute(2, 0, 3, 1, 4).unbind(0))
    return _with_mlp(block, adapters, tokens, seen.transpose(1, 2).flatten(2))


def class_token_after(block: Any, adapters: Any, tokens: Tensor) -> Tensor:
    """`tokens_after(...)[:, :1]`, without the work that only the other tokens need.

    With one query, no token needs a key or a value. The query goes back through the keys' matrix,
    and the tokens are averaged before the values' matrix. The keys' bias cancels in the softmax.
    """
    attention, normed = block.attn, block.norm1(tokens)
    adapter, heads = adapters["qkv"], attention.num_heads
    _, keys, values = attention.qkv.weight.unflatten(0, (3, heads, -1))
    _, key_up, value_up = adapter.up.unflatten(0, (3, heads, -1))
    value_bias = attention.qkv.bias.view(3, heads, 1, -1)[2]
    first = _adapted(block, adapters, "qkv", normed[:, :1]).unflatten(2, (3, heads, -1))
    query = attention.scale * first[:, :, 0].transpose(1, 2)
    sought = (query @ keys + query @ key_up @ adapter.down).flatten(2)
    found = ((sought @ normed.transpose(1, 2)).softmax(dim=2) @ normed)[:, :, None]
    seen = found @ values.mT + found @ adapter.down.T @ value_up.mT + value_bias
    return _with_mlp(block, adapters, tokens[:, :1], seen.flatten(1)[:, None])


def columns_of(chosen: tuple[Pooling, ...], width: int) -> Tensor:
    """Where these poolings lie among the `width` features of a tail that has them all."""
    rows = [POOLINGS.index(name) for name in chosen]
    return torch.arange(width).view(len(POOLINGS), -1)[rows].flatten()


def _adapters_for(block: nn.Module) -> nn.ModuleDict:
    shapes = {name: block.get_parameter(f"{path}.weight").shape for name, path in _LAYERS.items()}
    return nn.ModuleDict({name: LowRank(s[1], s[0], RANK) for name, s in shapes.items()})


def _with_mlp(block: Any, adapters: Any, tokens: Tensor, seen: Tensor) -> Tensor:
    """The rest of a block, once its attention has `seen` the other tokens."""
    layer = partial(_adapted, block, adapters)
    tokens = tokens + block.ls1(layer("proj", seen))
    return tokens + block.ls2(layer("fc2", block.mlp.act(layer("fc1", block.norm2(tokens)))))


def _adapted(block: Any, adapters: Any, name: str, inputs: Tensor) -> Tensor:
    layer, adapter = block.get_submodule(_LAYERS[name]), adapters[name]
    if not (torch.is_grad_enabled() or adapter.up.any()):
        return layer(inputs)
    # Not merged into the weights, which every tail's ONNX file then has in common.
    return layer(inputs) + inputs @ adapter.down.T @ adapter.up.T
