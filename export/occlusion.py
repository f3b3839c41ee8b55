"""A heat map by occlusion. It needs only forward passes, so it suits every backbone and int8."""

from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from locum.common.data.images import Pixels
from locum.common.data.threads import map_in_order
from locum.export.runtime import Outputs

SHOWN_SIZE = 512
_GRID = 7
_TINT, _OPACITY = (0, 230, 255), 0.65  # No skin is cyan.
# A map is scaled to its peak, but never so far that a trifling loss of log-odds looks strong.
_SMALLEST_PEAK = 0.5
_ROUNDING = float(np.finfo(np.float32).epsneg)  # of a probability next to 1


def occlude(
    run: Callable[[Pixels], Outputs], image: Pixels, index: int, findings: bool = False
) -> NDArray[np.float32]:
    """For each cell of a grid, how far a class's log-odds fall when the cell is hidden.

    In a volume, a cell is hidden in every slice at once.
    """
    ground = np.median(image.reshape(-1, 3), axis=0)
    place = (np.arange(image.shape[-2]) + 0.5) * _GRID / image.shape[-2] - 0.5

    def log_odds(pixels: Pixels) -> float:
        shares = run(pixels[None]).probabilities[0].astype(float) + 1e-30
        rest = max(1 - shares[index], _ROUNDING) if findings else np.delete(shares, index).sum()
        return float(np.log(shares[index] / rest))

    def hiding(cell: tuple[int, int]) -> float:
        # A soft edge, since a hard one would itself be a feature.
        squared = (place[:, None] - cell[0]) ** 2 + (place[None, :] - cell[1]) ** 2
        cover = np.exp(-(squared**2))[..., None]
        return log_odds((image + cover * (ground - image)).round().astype(np.uint8))

    hidden = np.fromiter(map_in_order(hiding, product(range(_GRID), range(_GRID))), float)
    return (log_odds(image) - hidden).reshape(_GRID, _GRID).astype(np.float32)


def overlay_slices(slices: Pixels, strength: NDArray[np.float32]) -> Image.Image:
    """The slices that a model took, in rows of four, each under the same map."""
    side, columns = SHOWN_SIZE // 2, min(len(slices), 4)
    sheet = Image.new("RGB", (side * columns, side * -(-len(slices) // columns)))
    for place, pixels in enumerate(slices):
        grey = Image.fromarray(pixels[..., 1]).resize((side, side)).convert("RGB")
        sheet.paste(overlay(grey, strength), (side * (place % columns), side * (place // columns)))
    return sheet


def overlay(image: Image.Image, strength: NDArray[np.float32]) -> Image.Image:
    image.thumbnail((SHOWN_SIZE, SHOWN_SIZE))
    shares = strength.clip(min=0) / max(float(strength.max()), _SMALLEST_PEAK)
    mask = Image.fromarray((255 * _OPACITY * shares).astype(np.uint8))
    tint = Image.new("RGB", image.size, _TINT)
    return Image.composite(tint, image, mask.resize(image.size, Image.Resampling.BICUBIC))
