"""Deep grey values as the 8 bits of a display."""

import numpy as np
from numpy.typing import NDArray


def stretch(values: NDArray[np.floating], ignored: NDArray[np.bool_]) -> NDArray[np.floating]:
    """The lowest value to 0 and the highest to 1, where a file does not say how to show them."""
    counted = values if not ignored.any() else values[~ignored]
    if not counted.size or (span := float(np.ptp(counted))) == 0:
        return np.zeros_like(values)
    return np.where(ignored, 0, (values - counted.min()) / span)


def to_bytes(shares: NDArray[np.floating]) -> NDArray[np.uint8]:
    return np.rint(255 * shares.clip(0, 1)).astype(np.uint8)
