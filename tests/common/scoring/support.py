"""A manifest with no model behind it, and cases with no images."""

from pathlib import Path

import numpy as np

from locum.common.data.table import ImageTable, Row
from locum.common.method.settings import Architecture
from locum.common.model.manifest import Calibration, Manifest


def manifest_of(classes=("mel", "nv", "bcc"), prior=None, **entries):
    prior = prior or (1 / len(classes),) * len(classes)
    calibration = Calibration(temperature=1, prior=prior, decision_prior=prior)
    return Manifest(
        classes=classes, model=Architecture(), extractor_hash="", calibration=calibration, **entries
    )


def cases_of(*counts):
    """So many of mel, nv and bcc, each of its own patient."""
    labels = np.repeat(("mel", "nv", "bcc")[: len(counts)], counts).tolist()
    return ImageTable([Row(Path(f"{n}.png"), label, f"p{n}") for n, label in enumerate(labels)])


def softmax(logits):
    odds = np.exp(logits)
    return (odds / odds.sum(axis=-1, keepdims=True)).astype(np.float32)
