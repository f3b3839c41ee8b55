"""A linear term of the evidence for each class."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

_NEVER = -1e6  # the evidence for a class that is not to be named


@dataclass(frozen=True)
class Linear:
    """features @ weights + bias. A term that knows fewer classes adds nothing to the later ones."""

    weights: Tensor  # (features, classes)
    bias: Tensor  # (classes,)

    @classmethod
    def zero(cls, features: int, classes: int) -> Self:
        return cls(torch.zeros(features, classes), torch.zeros(classes))

    @classmethod
    def discriminant(cls, means: Tensor, directions: Tensor) -> Self:
        """Of Gaussians with one covariance C, where `directions` is means @ C^-1."""
        return cls(directions.T, -(means * directions).sum(dim=1) / 2)

    def __call__(self, features: Tensor) -> Tensor:
        return features @ self.weights + self.bias

    def __add__(self, other: Self) -> Self:
        classes = max(len(self.bias), len(other.bias))
        first, second = self.widened(classes), other.widened(classes)
        return type(self)(first.weights + second.weights, first.bias + second.bias)

    def __rmul__(self, factor: float) -> Self:
        return type(self)(factor * self.weights, factor * self.bias)

    def __sub__(self, other: Self) -> Self:
        return self + -1 * other

    def widened(self, classes: int) -> Self:
        more = (0, classes - len(self.bias))
        return type(self)(functional.pad(self.weights, more), functional.pad(self.bias, more))

    def only(self, is_named: Tensor) -> Self:
        """With the other classes ruled out."""
        return type(self)(self.weights, self.bias.where(is_named, _NEVER))

    def centred(self) -> Self:
        """Less the mean of the classes, which changes no probability."""
        weights, bias = self.weights.mean(dim=1, keepdim=True), self.bias.mean()
        return type(self)(self.weights - weights, self.bias - bias)

    def moved(self, offset: Tensor) -> Self:
        """The same term for features that lie `offset` further on."""
        return type(self)(self.weights, self.bias - offset @ self.weights)
