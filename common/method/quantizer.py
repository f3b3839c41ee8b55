"""The domain quantizer D_Q, which decides what a new site may not overwrite."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from locum.common.method.head import Activations


class Quantizer(nn.Module):
    """For each sample and bottleneck layer, weights over the units that sum to one."""

    def __init__(self, features: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(features, width) for width in widths)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)  # uniform weights

    def forward(self, features: Tensor) -> list[Tensor]:
        direction = functional.normalize(features, dim=1)
        return [layer(direction).softmax(dim=1) for layer in self.layers]


def drift_penalty(weights: Sequence[Tensor], current: Activations, previous: Activations) -> Tensor:
    """CLKM Eq. 11: the sum over layers of the weighted squared drift of each unit.

    Units are measured in the previous layer's root mean square, so that every layer counts alike.
    """
    terms = [
        (weight * (now - before).square()).sum(dim=1).mean() / (before.square().mean() + 1e-8)
        for weight, now, before in zip(weights, current.layers, previous.layers, strict=True)
    ]
    return torch.stack(terms).sum()
