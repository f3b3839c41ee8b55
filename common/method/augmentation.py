"""Random changes to a batch of source images, each image drawn for separately."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def augment(images: Tensor, preset: str) -> Tensor:
    """Images (N, H, W, 3) in 0..255. 'geometric' leaves colour and focus alone."""
    if preset == "none":
        return images
    batch = _move(images.permute(0, 3, 1, 2).float() / 255)
    if preset == "strong":
        batch = _recolour(_refocus(batch))
    return 255 * batch.permute(0, 2, 3, 1)


def _spread(batch: Tensor, limit: float, channels: int = 1) -> Tensor:
    """Uniform in -limit..limit, shaped (N, channels, 1, 1)."""
    return (limit * (2 * torch.rand(len(batch), channels, 1, 1) - 1)).to(batch.device)


def _move(batch: Tensor) -> Tensor:
    """Rotate, mirror, zoom and shift."""
    angle = _spread(batch, math.pi).flatten()
    zoom = (_spread(batch, 0.35) - 0.1 + _spread(batch, 0.1, channels=2)).exp().flatten(1)
    width = zoom[:, 0] * torch.where(_spread(batch, 1).flatten() < 0, -1, 1)
    height = zoom[:, 1]
    shift = _spread(batch, 0.12, channels=2).flatten(1)
    rows = [width * angle.cos(), -height * angle.sin(), shift[:, 0]]
    rows += [width * angle.sin(), height * angle.cos(), shift[:, 1]]
    matrices = torch.stack(rows, dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(matrices, list(batch.shape), align_corners=False)
    return functional.grid_sample(batch, grid, padding_mode="reflection", align_corners=False)


def _refocus(batch: Tensor) -> Tensor:
    """Blur or sharpen."""
    blurred = functional.avg_pool2d(batch, 3, 1, padding=1, count_include_pad=False)
    return blurred.lerp(batch, 1.2 + _spread(batch, 1.0))


def _recolour(batch: Tensor) -> Tensor:
    """White balance, exposure, saturation, contrast and gamma."""
    batch = batch * (_spread(batch, 0.15, channels=3) + _spread(batch, 0.3)).exp()
    batch = batch.mean(dim=1, keepdim=True).lerp(batch, _spread(batch, 0.5).exp())
    batch = batch.mean(dim=(1, 2, 3), keepdim=True).lerp(batch, _spread(batch, 0.4).exp())
    return batch.clamp(1e-4, 1) ** _spread(batch, 0.3).exp()
