"""Real numbers as whole ones, since masks can only cancel in a ring of integers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from locum.common.protocol.secure_sum.offers import MAX_SITES

Words = NDArray[np.int64]  # whose addition wraps around


@dataclass(frozen=True)
class FixedPoint:
    step: float  # a power of two, so that scaling by it is exact

    @property
    def limit(self) -> float:
        """Of any one site's values, on either side of zero. No sum can then overflow."""
        return self.step * 2**62 / MAX_SITES

    def encode(self, values: ArrayLike) -> Words:
        reals = np.asarray(values, dtype=np.float64)
        if not (np.abs(reals) <= self.limit).all():
            raise ValueError("a value is not finite, or is too large for a sum")
        return np.rint(reals / self.step).astype(np.int64)

    def decode(self, words: Words) -> NDArray[np.float64]:
        return words.astype(np.float64) * self.step


@dataclass(frozen=True)
class PairedFixedPoint(FixedPoint):
    """Two values to a word, as low + 2**32 * high. Sums of such words hold the two sums."""

    @property
    def limit(self) -> float:
        return self.step * 2**30 / MAX_SITES

    def encode(self, values: ArrayLike) -> Words:
        single = super().encode(values)
        low, high = np.pad(single, (0, len(single) % 2)).reshape(-1, 2).T
        return low + (high << 32)

    def decode(self, words: Words) -> NDArray[np.float64]:
        """An odd number of values has gained a zero."""
        low = words.astype(np.int32)
        return super().decode(np.stack([low, (words - low) >> 32], axis=1).ravel())
