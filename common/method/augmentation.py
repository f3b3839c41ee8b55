"""Simulated cameras and stains: random changes to source images, drawn for each separately."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.seeding import seeded
from locum.common.method.settings import Augmentation

_FEWEST_PIXELS = 28


def augment(images: Tensor, preset: Augmentation) -> Tensor:
    """Images (N, H, W, 3) or volumes (N, slices, H, W, 3), in 0..255.

    'geometric' leaves colour and focus alone. In upright anatomy, sides and directions mean
    something, and nothing is stained. In a radiograph, grey also stays grey. A volume is never
    turned over, and all its slices change alike.
    """
    if preset == "none":
        return images
    if images.dim() == 4:
        return _varied(images, preset, is_upright=preset in ("radiograph", "upright"))
    seed, slices = int(torch.randint(2**31, ())), []
    for one in images.unbind(1):
        with seeded(seed):
            slices.append(_varied(one, preset, is_upright=True))
    return torch.stack(slices, dim=1)


def _varied(images: Tensor, preset: Augmentation, is_upright: bool) -> Tensor:
    batch = images.permute(0, 3, 1, 2).float() / 255
    batch = _nudge(batch) if is_upright else _move(batch)
    if preset != "geometric":
        if preset == "radiograph":
            batch = batch * _spread(batch, 0.2).exp()
        else:
            batch = _soften(_relight(batch) if preset == "upright" else _restain(batch))
        batch = _retone(_refocus(batch))
    return 255 * batch.permute(0, 2, 3, 1)


def _spread(batch: Tensor, limit: float, channels: int = 1) -> Tensor:
    """Uniform in -limit..limit, shaped (N, channels, 1, 1)."""
    return (limit * (2 * torch.rand(len(batch), channels, 1, 1) - 1)).to(batch.device)


def _move(batch: Tensor) -> Tensor:
    """Rotate, mirror, zoom and shift."""
    angle = _spread(batch, math.pi).flatten()
    zoom = (_spread(batch, 0.35) - 0.1 + _spread(batch, 0.1, channels=2)).exp().flatten(1)
    zoom[:, 0] *= torch.where(_spread(batch, 1).flatten() < 0, -1, 1)
    return _warp(batch, angle, zoom, _spread(batch, 0.12, channels=2).flatten(1))


def _nudge(batch: Tensor) -> Tensor:
    """As a patient may lie: turned by up to ten degrees, a little nearer, a little aside."""
    angle, zoom = _spread(batch, math.pi / 18).flatten(), _spread(batch, 0.08).exp().flatten(1)
    return _warp(batch, angle, zoom.expand(-1, 2), _spread(batch, 0.08, channels=2).flatten(1))


def _warp(batch: Tensor, angle: Tensor, zoom: Tensor, shift: Tensor) -> Tensor:
    width, height = zoom.T
    rows = [width * angle.cos(), -height * angle.sin(), shift[:, 0]]
    rows += [width * angle.sin(), height * angle.cos(), shift[:, 1]]
    matrices = torch.stack(rows, dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(matrices, list(batch.shape), align_corners=False)
    return functional.grid_sample(batch, grid, padding_mode="reflection", align_corners=False)


def _refocus(batch: Tensor) -> Tensor:
    """Blur or sharpen."""
    padded = functional.pad(batch, (1, 1, 1, 1), mode="replicate")
    rows = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
    blurred = (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9  # Faster than avg_pool2d.
    return blurred.lerp(batch, 1.2 + _spread(batch, 1.0))


def _soften(batch: Tensor) -> Tensor:
    """As a camera with fewer pixels would see it: mostly a few fewer, at times a fifth."""
    size, softened = batch.shape[2], []
    for image, strength in zip(batch.split(1), torch.rand(len(batch)).tolist(), strict=True):
        side = max(min(size, _FEWEST_PIXELS), round(size * 5 ** -(strength**2)))
        small = functional.interpolate(image, side, mode="bilinear", antialias=True)
        softened.append(functional.interpolate(small, size, mode="bilinear"))
    return torch.cat(softened)


def _restain(batch: Tensor) -> Tensor:
    """Other dyes and another lamp. Both act linearly on optical density (Beer and Lambert)."""
    mixing = torch.eye(3, device=batch.device) + _spread(batch, 0.3, channels=9).view(-1, 3, 3)
    density = torch.einsum("nij,njhw->nihw", mixing, -batch.clamp(min=0.02).log())
    lamp = _spread(batch, 0.12, channels=3) + _spread(batch, 0.15)
    return (-density * _spread(batch, 0.5).exp() - lamp).exp().clamp(max=1)


def _relight(batch: Tensor) -> Tensor:
    """Another lamp, a little brighter or dimmer, warmer or cooler."""
    return (batch * (_spread(batch, 0.08, channels=3) + _spread(batch, 0.2)).exp()).clamp(max=1)


def _retone(batch: Tensor) -> Tensor:
    """Contrast and gamma."""
    batch = batch.mean(dim=(1, 2, 3), keepdim=True).lerp(batch, _spread(batch, 0.4).exp())
    return batch.clamp(1e-4, 1) ** _spread(batch, 0.3).exp()
