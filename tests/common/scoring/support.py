"""A manifest with no model behind it."""

import numpy as np

from locum.common.method.settings import Architecture
from locum.common.model.manifest import Calibration, Manifest


def manifest_of(classes=("mel", "nv", "bcc"), prior=None, **entries):
    prior = prior or (1 / len(classes),) * len(classes)
    calibration = Calibration(temperature=1, prior=prior, decision_prior=prior)
    return Manifest(
        classes=classes, model=Architecture(), extractor_hash="", calibration=calibration, **entries
    )


def softmax(logits):
    odds = np.exp(logits)
    return (odds / odds.sum(axis=-1, keepdims=True)).astype(np.float32)
