"""Parting patients into folds, so that each can be scored by a fit that left them out."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from locum.common.data.table import Row


def folds_of(patients: Iterable[str], count: int) -> NDArray[np.intp]:
    """Each image's fold. It follows from its patient alone, and so from no label."""
    return np.array([_lot(patient) % count for patient in patients], np.intp)


def stratified_folds(rows: Iterable[Row], count: int) -> dict[str, int]:
    """Each patient's fold. They are dealt in turn, so that every fold has its share of a class.

    Otherwise a refit would expect fewest cases just where there are most, which lowers the AUROC.
    """
    labels = {row.group: row.label for row in sorted(rows, key=lambda row: row.digest)}
    in_turn = sorted(labels, key=lambda patient: (labels[patient], _lot(patient)))
    return {patient: turn % count for turn, patient in enumerate(in_turn)}


def _lot(patient: str) -> int:
    return int.from_bytes(hashlib.sha256(ascii(f"fold {patient}").encode()).digest()[:8])
