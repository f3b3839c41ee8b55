"""The head (bottleneck B and classifier C) and the site adapter A."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Activations(NamedTuple):
    layers: tuple[Tensor, ...]
    logits: Tensor  # (N, classes + 1): the last output is "unknown"

    @property
    def embedding(self) -> Tensor:
        return self.layers[-1]

    @property
    def class_logits(self) -> Tensor:
        return self.logits[:, :-1]


class Head(nn.Module):
    """It reads the first `features` of each row, and passes over the context behind them."""

    def __init__(self, features: int, widths: Sequence[int], classes: int) -> None:
        super().__init__()
        self._features = features
        self.bottleneck = nn.ModuleList(nn.Linear(*pair) for pair in pairwise([features, *widths]))
        self.classifier = nn.Linear(widths[-1], classes + 1)
        for name, parameter in self.bottleneck.named_parameters():
            if name.endswith("weight"):
                # The default initialisation shrinks the signal at each of the three layers.
                nn.init.kaiming_normal_(parameter)

    def forward(self, features: Tensor) -> Activations:
        layers = [features[:, : self._features]]
        for layer in self.bottleneck:
            layers.append(layer(layers[-1]).relu())
        return Activations(tuple(layers[1:]), self.classifier(layers[-1]))


class Adapter(nn.Module):
    """A(f) = g + shift + U V g, with g = f T + b. It is the identity at the start.

    T and b are set in closed form. Only the small residual is trained.
    """

    RANK = 16
    matrix: Tensor
    offset: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.matrix = nn.Buffer(torch.eye(features))
        self.offset = nn.Buffer(torch.zeros(features))
        self.shift = nn.Parameter(torch.zeros(features))
        self.down = nn.Linear(features, self.RANK, bias=False)
        self.up = nn.Linear(self.RANK, features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, features: Tensor) -> Tensor:
        moved = features @ self.matrix + self.offset
        return moved + self.shift + self.up(self.down(moved))
