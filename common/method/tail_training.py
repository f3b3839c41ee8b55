"""What a site's steps and the server's have in common, when they train the tail."""

from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from locum.common.method.extractor import reduced_precision
from locum.common.method.tail import LowRank, Tail

BATCH_SIZE = 32
# The activations that a step differentiates at once, in about 1 GB. A batch of the default
# encoder's has half as many. A larger one is computed in parts, and each part twice.
_MOST_VALUES = 2_000_000
# Of `rap.outer_rate`. An adapter starts at zero, and whole layers must stay near their weights.
_ADAPTER_RATE, _LAYER_RATE = 0.4, 0.01


def training_features(tail: Tail) -> Callable[[Tensor], Tensor]:
    """From activations to differentiable features.

    Dropping some of an image's patches would be cheaper. But the tail then learns to make up for
    their loss, and that distorts its features of whole images.
    """

    def at_once(activations: Tensor) -> Tensor:
        with reduced_precision(next(tail.parameters()).device):
            return tail(activations)

    def features(activations: Tensor) -> Tensor:
        parts = activations.split(max(1, _MOST_VALUES // activations[0].numel()))
        if len(parts) == 1:
            return at_once(activations)
        return torch.cat([checkpoint(at_once, part, use_reentrant=False) for part in parts])

    return features


def rate_for(tail: Tail, outer_rate: float) -> float:
    has_adapters = any(isinstance(part, LowRank) for part in tail.modules())
    return outer_rate * (_ADAPTER_RATE if has_adapters else _LAYER_RATE)


def adam_steps(weights: Mapping[str, Tensor], rate: float, steps: int) -> Iterator[int]:
    """Takes a step along the gradients that each turn of the loop leaves. The rate warms up over
    three steps, since Adam's first are of full length whatever the gradient, and then falls."""
    optimiser = torch.optim.Adam(weights.values())
    for step in range(steps):
        optimiser.zero_grad()
        yield step
        optimiser.param_groups[0]["lr"] = rate * min(1, (step + 1) / 3) * (1 - 0.7 * step / steps)
        optimiser.step()


def norm(tensors: Mapping[str, Tensor]) -> float:
    return torch.stack([tensor.double().norm() for tensor in tensors.values()]).norm().item()


def shortened(change: Mapping[str, Tensor], length: float) -> dict[str, Tensor]:
    """In the same direction, with a norm of `length` at most."""
    scale = min(1, length / (norm(change) or 1))
    return {name: scale * part for name, part in change.items()}


def weight_norm(tail: Tail) -> float:
    """Of the weights that an update changes: the tail's own, and those that its adapters join."""
    joined = {n: w for part in tail.shared() for n, w in part.named_parameters() if "last_" in n}
    return norm({name: w.detach().cpu() for name, w in (tail.trainable() | joined).items()})
