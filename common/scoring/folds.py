"""Parting patients into folds, so that each can be scored by a fit that left them out."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray


def folds_of(patients: Iterable[str], count: int) -> NDArray[np.intp]:
    """Each image's fold. It follows from its patient alone, so new labels move nobody."""
    hashes = (hashlib.sha256(ascii(f"fold {patient}").encode()).digest() for patient in patients)
    return np.array([int.from_bytes(found[:8]) % count for found in hashes], np.intp)
