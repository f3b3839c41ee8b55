"""TIDo's domain projection: an auto-encoder that carries the guides' draws to a site's camera."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from locum.common.method.guides import SourceGuides

_RANK = 16


class Residual(nn.Module):
    """z + shift + U V z, which is the identity at the start."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(width))
        self.down = nn.Linear(width, _RANK, bias=False)
        self.up = nn.Parameter(torch.zeros(_RANK, width))

    def forward(self, points: Tensor) -> Tensor:
        return points + self.shift + self.down(points) @ self.up / _RANK


class ProjectionTerms(NamedTuple):
    reconstruction: Tensor
    confusion: Tensor
    discrimination: Tensor


class Projection(nn.Module):
    """f_e, f_d and the domain discriminator. They work in units of the guides' deviation."""

    def __init__(self, guides: SourceGuides) -> None:
        super().__init__()
        width = guides.means.shape[1]
        self._centre, self._unit = guides.centre, guides.cholesky.norm() / width**0.5
        self.encoder, self.decoder = Residual(width), Residual(width)
        self.discriminator = nn.Parameter(torch.zeros(width))

    def forward(self, draws: Tensor) -> Tensor:
        return self._centre + self._unit * self.encoder(self._scaled(draws))

    def terms(self, draws: Tensor, site: Tensor) -> ProjectionTerms:
        """Both should hold the same classes, or a disease is taken for a camera."""
        draws, site = self._scaled(draws), self._scaled(site)
        moved = self.encoder(draws)
        points = torch.cat([moved, site]) / site.shape[1] ** 0.5
        points = points - points.mean(dim=0)
        is_site = torch.cat([torch.zeros(len(moved)), torch.ones(len(site))])
        judge = functional.binary_cross_entropy_with_logits
        return ProjectionTerms(
            functional.mse_loss(self.decoder(moved), draws)
            + functional.mse_loss(self.encoder(self.decoder(site)), site),
            judge(points @ self.discriminator.detach(), 1 - is_site),
            judge(points.detach() @ self.discriminator, is_site),
        )

    def _scaled(self, features: Tensor) -> Tensor:
        return (features - self._centre) / self._unit
