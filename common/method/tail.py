"""The tail: from an encoder's activations to features. It is all that the rounds change."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Self

import torch
from torch import Tensor, nn

from locum.common.method.encoder import SLICES_AT_ONCE

# Of a typical feature vector. RAP's inner steps are stable on a head with such inputs.
_FEATURE_NORM = 8.0
_PROJECTION_RANK = 64


class Tail(nn.Module):
    """Its parameters are low-rank adapters that start at zero, and so change nothing at first.

    Its features come back on the CPU, where the rest of the method is cheap.
    """

    width: int  # of the features
    own_width: int  # how many of them the head reads, from the first
    picture_axes = 1  # of one picture's activations

    def forward(self, activations: Tensor) -> Tensor:
        """Features (N, width). A volume's features are the mean of its slices'."""
        if activations.dim() > 1 + self.picture_axes:
            parts = activations.flatten(0, 1).split(SLICES_AT_ONCE)
            slices = torch.cat([self(part) for part in parts])
            return pooled_over_slices(slices.unflatten(0, activations.shape[:2]))
        like = next(self.parameters())
        return self.transform(activations.to(like)).to(like.dtype).cpu()

    def transform(self, activations: Tensor) -> Tensor:
        raise NotImplementedError

    def trainable(self) -> dict[str, Tensor]:
        """The parameters themselves, by name."""
        return dict(self.named_parameters())

    @property
    def is_fresh(self) -> bool:
        """Whether it has adapters, and none of them does anything yet."""
        adapters = [part for part in self.modules() if isinstance(part, LowRank)]
        return bool(adapters) and not any(adapter.up.any() for adapter in adapters)

    def copy(self, weights: Mapping[str, Tensor] = {}) -> Self:
        """A tail to train apart, with these `trainable` weights. It shares all that is frozen."""
        twin = deepcopy(self, {id(part): part for part in self.shared()})
        twin.load_state_dict(self.state_dict() | dict(weights))
        return twin

    def frozen(self) -> Self:
        """A copy whose adapters are back at their start. It gives the frozen encoder's features."""
        twin = self.copy()
        twin.reset()
        return twin

    @torch.no_grad()
    def reset(self) -> None:
        """The start is the same whatever the seed, so that fresh tails share cached features."""
        generator = torch.Generator().manual_seed(0)
        for part in self.modules():
            if isinstance(part, LowRank):
                start = torch.randint(2, part.down.shape, generator=generator) * 2 - 1
                part.down.copy_(start / part.down.shape[1] ** 0.5)
                part.up.zero_()

    def shared(self) -> tuple[nn.Module, ...]:
        """The parts of the encoder that it computes with."""
        return ()


def pooled_over_slices(features: Tensor) -> Tensor:
    """From (N, slices, width) to (N, width)."""
    return features.mean(dim=1)


class LowRank(nn.Module):
    """The matrix up @ down, as in LoRA (Hu et al., 2022). Each row of `down` starts at length 1."""

    def __init__(self, inputs: int, outputs: int, rank: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.zeros(rank, inputs))
        self.up = nn.Parameter(torch.zeros(outputs, rank))


class StandardisedTail(Tail):
    """A tail whose features are centred on the source's, and scaled to a common length."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = self.own_width = width
        self.centre: Tensor = nn.Buffer(torch.zeros(width))
        self.scale: Tensor = nn.Buffer(torch.ones(()))

    def standardise(self, features: Tensor) -> None:
        """Fit a new tail to its own features of the source."""
        self.centre.copy_(features.mean(dim=0))
        self.scale.copy_(_FEATURE_NORM / features.var(dim=0).sum().sqrt().clamp(min=1e-6))

    def standardised(self, features: Tensor) -> Tensor:
        return self.scale.to(features.device) * (features - self.centre.to(features.device))


class ProjectionTail(StandardisedTail):
    """The tail of any network: a small residual map of its pooled output."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.projection = LowRank(width, width, _PROJECTION_RANK)
        self.reset()

    def transform(self, activations: Tensor) -> Tensor:
        features = self.standardised(activations)
        return features + (features @ self.projection.down.T).relu() @ self.projection.up.T
