"""Scoring a model on labelled images, one image at a time."""

import logging
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from locum.common.data.datasets import Dataset
from locum.common.data.errors import ImageError
from locum.common.data.images import Pixels, read_images
from locum.common.errors import InputError
from locum.common.manifest import Manifest
from locum.common.metrics import Metrics, match_classes, score
from locum.common.progress import track

log = logging.getLogger(__name__)


class Model(Protocol):
    manifest: Manifest

    def run(self, images: Pixels) -> tuple[NDArray[np.float32], ...]:
        """The probabilities come first."""


def is_bundle(path: Path) -> bool:
    """A safetensors file has eight bytes of length, and then JSON."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(10)[8:] == b'{"'


def evaluate(model: Model, dataset: Dataset, split: str) -> tuple[Metrics, int]:
    """The metrics, and the number of files that could not be read."""
    manifest, samples = model.manifest, dataset.split(split)
    classes = set(match_classes({sample.label for sample in samples}, manifest.classes))
    foreign = ", ".join(sorted(classes - set(manifest.classes)))
    if samples and classes.isdisjoint(manifest.classes):
        raise InputError(
            f"The labels of {dataset.origin} ({foreign}) are none of the model's classes "
            f"({', '.join(manifest.classes)}). Rename them."
        )
    if foreign:
        log.warning("The model lacks these classes, whose images count as errors: %s", foreign)

    labels, rows = [], []
    images = read_images((sample.path for sample in samples), manifest.model.image_size)
    for image, sample in zip(track(images, "Scoring", len(samples)), samples, strict=True):
        if isinstance(image, ImageError):
            log.warning("Left out %s", image)
        else:
            labels.append(sample.label)
            rows.append(model.run(image[None])[0][0])
    if not labels:
        raise InputError(f"{dataset.origin} has no readable image in the split '{split}'.")
    return score(labels, np.stack(rows), manifest), len(samples) - len(labels)
