"""What a site's steps and the server's have in common, when they train the tail."""

from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor

from locum.common.method.extractor import reduced_precision
from locum.common.method.tail import LowRank, Tail

BATCH_SIZE = 32
_KEPT_PATCHES = 32  # of an image's 81. It makes a step cheap, and varies the image.
# Of `rap.outer_rate`. An adapter starts at zero, and whole layers must stay near their weights.
_ADAPTER_RATE, _LAYER_RATE = 0.1, 0.005


def training_features(tail: Tail) -> Callable[[Tensor], Tensor]:
    """From activations to differentiable features."""

    def features(activations: Tensor) -> Tensor:
        with reduced_precision(next(tail.parameters()).device):
            return tail(activations, _KEPT_PATCHES)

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


def weight_norm(tail: Tail) -> float:
    """Of the weights that an update changes: the tail's own, and those that its adapters join."""
    joined = {n: w for part in tail.shared() for n, w in part.named_parameters() if "last_" in n}
    return norm({name: w.detach().cpu() for name, w in (tail.trainable() | joined).items()})
