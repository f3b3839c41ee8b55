"""The workstation's runtime: an ONNX model under ONNX Runtime, with no torch."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import tee
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from locum.common.config import parse_stored
from locum.common.data.errors import ImageError
from locum.common.data.images import Pixels, read_images
from locum.common.errors import InputError
from locum.common.manifest import MANIFEST_KEY, Manifest

INPUT = "images"
OUTPUTS = ("probabilities", "distance")


class Outputs(NamedTuple):
    probabilities: NDArray[np.float32]  # (N, classes)
    distances: NDArray[np.float32]  # (N,), above 1 beyond every guide's radius


@dataclass(frozen=True)
class Prediction:
    """The result for one file. When it could not be read, only `path` and `error` are set."""

    path: Path
    prediction: str | None = None
    confidence: float | None = None  # the probability of the predicted class
    probabilities: dict[str, float] = field(default_factory=dict)
    flag: str | None = None
    error: str | None = None


class Predictor:
    """Runs a model that `locum export` wrote."""

    def __init__(self, model: str | os.PathLike[str]) -> None:
        path = Path(model)
        if not path.is_file():
            raise InputError(f"{path} does not exist, or is not a file.")
        onnxruntime.disable_telemetry_events()  # for the builds that log to Windows
        try:
            self._session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors have no narrower base class.
            raise InputError(
                f"{path} is not a whole ONNX model. `locum export` makes one from a bundle."
            ) from error
        metadata = self._session.get_modelmeta().custom_metadata_map
        self.manifest = parse_stored(Manifest, metadata.get(MANIFEST_KEY, ""), path)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.manifest.classes

    def run(self, images: Pixels) -> Outputs:
        """A batch of uint8 RGB images, (N, size, size, 3)."""
        return Outputs(*self._session.run(list(OUTPUTS), {INPUT: images}))

    def predict(self, paths: Iterable[str | os.PathLike[str]]) -> Iterator[Prediction]:
        """One result for each file, in order, as it becomes ready."""
        names, files = tee(map(Path, paths))
        for path, image in zip(
            names, read_images(files, self.manifest.model.image_size), strict=True
        ):
            if isinstance(image, ImageError):
                yield Prediction(path, error=image.cause)
                continue
            [probabilities], [distance] = self.run(image[None])
            chosen = self.manifest.calibration.decide(probabilities)
            yield Prediction(
                path,
                self.classes[chosen],
                float(probabilities[chosen]),
                dict(zip(self.classes, probabilities.tolist(), strict=True)),
                "unfamiliar" if distance > 1 else None,
            )
