"""Maximum mean discrepancy, and CLKM's self-adaptive kernel."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

# Points (N, D) to their Gram matrix (N, N).
Kernel = Callable[[Tensor], Tensor]

VARIANCE_FLOOR = 1e-8


def relative_distances(points: Tensor) -> Tensor:
    """Squared distances over their mean: shrinking the points cannot shrink a discrepancy."""
    centred = points - points.mean(dim=0)
    norms = centred.square().sum(dim=1)
    squared = (norms[:, None] + norms[None, :] - 2 * centred @ centred.T).clamp(min=0)
    return squared / (squared.mean() + 1e-12)


def gaussian_mixture_kernel(points: Tensor) -> Tensor:
    """The fixed kernel of RAP's distances: three Gaussians around the mean distance."""
    distances = relative_distances(points)
    return torch.stack([(-distances / width).exp() for width in (0.25, 1.0, 4.0)]).mean(dim=0)


def pair_terms(kernel: Kernel, x: Tensor, y: Tensor) -> Tensor:
    """CLKM Eq. 5: M[i, j] = k(xi, xj) + k(yi, yj) - k(xi, yj) - k(yi, xj), for equal samples."""
    n = len(x)
    gram = kernel(torch.cat([x, y]))
    return gram[:n, :n] + gram[n:, n:] - gram[:n, n:] - gram[n:, :n]


def mmd_squared(terms: Tensor) -> Tensor:
    """CLKM Eq. 4: the unbiased estimate, which is the mean of M off its diagonal."""
    n = len(terms)
    return (terms.sum() - terms.trace()) / (n * (n - 1))


def mmd_variance(terms: Tensor) -> Tensor:
    """CLKM Eq. 7, which is four times the variance of M's row means, plus a floor."""
    return 4 * terms.mean(dim=1).var(correction=0) + VARIANCE_FLOOR


def power_criterion(terms: Tensor) -> Tensor:
    """CLKM Eq. 8: J, which grows with the power of the two-sample test."""
    return mmd_squared(terms) / mmd_variance(terms).sqrt()


def discrepancy(kernel: Kernel, x: Tensor, y: Tensor) -> Tensor:
    """CLKM Eq. 10."""
    return mmd_squared(pair_terms(kernel, x, y))


class AdaptiveKernel(nn.Module):
    """CLKM Eq. 3: [(1 - e) K_rho(F(x), F(y)) + e] K_gamma(x, y).

    The outer Gaussian sees the input, not F's output, so that distant points never look alike.
    """

    def __init__(self, features: int, hidden: int = 32) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise([features] + 5 * [hidden]):
            layers += [nn.Linear(inputs, outputs), nn.Softplus()]
        self.network = nn.Sequential(*layers[:-1])
        for layer in layers[::2]:
            # The default initialisation lets five softplus layers flatten every input.
            nn.init.kaiming_normal_(layer.get_parameter("weight"))
        self.log_rho = nn.Parameter(torch.zeros(()))
        self.log_gamma = nn.Parameter(torch.ones(()))
        self.logit_epsilon = nn.Parameter(-torch.ones(()))

    def forward(self, points: Tensor) -> Tensor:
        centred = points - points.mean(dim=0)
        mapped = self.network(centred / (centred.square().mean() + 1e-12).sqrt())
        inner = (-relative_distances(mapped) / self.log_rho.exp()).exp()
        outer = (-relative_distances(points) / self.log_gamma.exp()).exp()
        epsilon = self.logit_epsilon.sigmoid()
        return ((1 - epsilon) * inner + epsilon) * outer


class KernelTrainer:
    """CLKM Eq. 9: gradient ascent on J, on detached samples."""

    def __init__(self, features: int, rate: float) -> None:
        self.kernel = AdaptiveKernel(features)
        self._optimiser = torch.optim.Adam(self.kernel.parameters(), rate, maximize=True)

    def step(self, x: Tensor, y: Tensor) -> None:
        self._optimiser.zero_grad()
        power_criterion(pair_terms(self.kernel, x.detach(), y.detach())).backward()
        self._optimiser.step()


class FixedKernel:
    """In place of a KernelTrainer, for CLKM's ablations."""

    kernel = staticmethod(gaussian_mixture_kernel)

    def step(self, x: Tensor, y: Tensor) -> None:
        """It learns nothing."""
