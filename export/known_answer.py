"""A check that this machine computes what the exporting machine did."""

import numpy as np
from numpy.typing import NDArray

from locum.common.data.images import Pixels
from locum.common.model.manifest import KnownAnswer

# Kernels round differently, and int8 turns such a difference into a whole step.
_TOLERANCE = {"fp32": 0.01, "int8": 0.04}


def probe(shape: tuple[int, ...]) -> Pixels:
    """A dark, grainy spot on a light ground, in whole numbers so that every machine agrees."""
    size = shape[-2]
    y, x = np.mgrid[:size, :size]
    inside = ((2 * x - size) ** 2 + (2 * y - size) ** 2 < size**2 // 3)[..., None]
    grain = ((x // 3 * 37 + y // 3 * 91 + x * y // 16) % 41)[..., None]
    spot, ground = np.array([110, 70, 50]) + grain, np.array([215, 170, 150]) + grain // 4
    return np.broadcast_to(np.where(inside, spot, ground), shape).astype(np.uint8, order="C")


def agrees(
    known: KnownAnswer, probabilities: NDArray[np.float32], distance: float, precision: str
) -> bool:
    """Probabilities can saturate and so hide a fault, which the distance would show."""
    tolerance = _TOLERANCE[precision]
    return bool(
        np.allclose(probabilities, known.probabilities, rtol=0, atol=tolerance)
        and np.isclose(distance, known.distance, rtol=tolerance)
    )
