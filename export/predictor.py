"""The workstation's predictor, which needs no torch."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from locum.common.config import parse_stored
from locum.common.data.errors import ImageError
from locum.common.data.images import (
    Content,
    ImageLike,
    Images,
    Pixels,
    decode,
    image_name,
    map_images,
    read_image,
)
from locum.common.data.marks import NO_FINDING, SEPARATOR
from locum.common.errors import InputError, LocumError
from locum.common.model.manifest import MANIFEST_KEY, Manifest
from locum.common.system.parts import read_whole
from locum.export import checksum, known_answer, occlusion
from locum.export.runtime import Outputs, Runtime

File = str | os.PathLike[str]

NOT_CLASSIFIED = "not classified: needs review"
ABOUT_FINDINGS = (
    "A finding is named where its probability is above its threshold, which is low for a rare "
    "finding. So a named finding can still be unlikely, and one that is not named is not ruled out."
)


class _NoProbabilities(dict[str, float]):
    """It is empty, yet a program that looks a class up in every result gets NaN, and goes on."""

    def __missing__(self, name: str) -> float:
        return math.nan


@dataclass(frozen=True)
class Prediction:
    """The result for one image. When it could not be read, only `path` and `error` are set.

    A `foreign` picture has no class, probability or alert. Its `prediction` is the text
    "not classified: needs review", and its `confidence` is NaN.

    From a model of findings, the `prediction` is such as "edema|mass" or "no finding". Each of the
    `probabilities` is then one finding's own, and there is no `confidence`.
    """

    path: Path  # for an image in memory, its place in the list, as `<image 0>`
    prediction: str | None = None
    confidence: float | None = None  # the probability of the predicted class
    probabilities: dict[str, float] = field(default_factory=dict)
    flag: str | None = None  # "unfamiliar" or "uncertain"
    error: str | None = None
    alerts: tuple[str, ...] = ()  # the critical classes that reach their thresholds
    foreign: bool = False  # so unfamiliar that it is no image of the model's kind at all
    findings: tuple[str, ...] = ()  # those above their thresholds, if the model is of findings


class Predictor:
    """Runs a model that `locum export` wrote. Threads may share one, and it can be pickled.

    Args:
        model: The ONNX file.
        provider: An execution provider of ONNX Runtime, such as "cuda", in place of the CPU's.

    Raises:
        LocumError: If the file is damaged, or gives a wrong answer for its test image.
    """

    def __init__(self, model: File, provider: str | None = None) -> None:
        path = Path(model)
        if not path.is_file():
            raise InputError(f"{path} does not exist, or is not a file.")
        content = read_whole(path)
        self.digest, is_sealed = checksum.verified_digest(content, path)
        self._runtime = Runtime(content, path, provider)
        if self._runtime.producer == checksum.PRODUCER and not is_sealed:
            raise checksum.damaged(path, "is missing")
        self.manifest = parse_stored(Manifest, self._runtime.metadata.get(MANIFEST_KEY, ""), path)
        self._check_known_answer(path)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle holds the whole model, and may be opened on another machine."""
        vars(self).update(state)
        self._check_known_answer(f"Model {self.version}")

    def _check_known_answer(self, origin: Path | str) -> None:
        if known := self.manifest.known_answer:
            [probabilities], [distance] = self.run(
                known_answer.probe(self.manifest.form.shape)[None]
            )
            if not known_answer.agrees(known, probabilities, distance, self.manifest.precision):
                raise LocumError(
                    f"{origin} gives another answer for its test image here than where it was "
                    "exported, so it is not used. Copy it again, or try an fp32 model on the CPU."
                )

    @classmethod
    def just_written(cls, runtime: Runtime, manifest: Manifest, digest: str) -> Self:
        """For the exporter, which has the graph running already."""
        predictor = cls.__new__(cls)
        predictor._runtime, predictor.manifest, predictor.digest = runtime, manifest, digest
        return predictor

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of its classes or findings, in the order of its outputs."""
        return self.manifest.classes

    @property
    def version(self) -> str:
        """The start of the file's SHA-256."""
        return self.digest[:12]

    @property
    def validated(self) -> bool:
        """Whether it beat chance on a site's labelled images. `manifest.standing` says where."""
        return self.manifest.is_validated

    @property
    def thresholds(self) -> dict[str, float]:
        """The probability above which each finding is named. A model of classes has none."""
        if not self.manifest.findings:
            return {}
        reported = self.manifest.reported(self.manifest.thresholds)
        return dict(zip(self.classes, reported.tolist(), strict=True))

    def run(self, images: Pixels) -> Outputs:
        """Run the network alone, with no recalibration and no decision.

        Args:
            images: A batch of uint8 RGB images, (N, *manifest.form.shape).

        Returns:
            The `probabilities`, (N, classes), and the `distances`, (N,). An image at a distance
            above 1 is unfamiliar.
        """
        return self._runtime.run(images)

    def predict(self, paths: Images) -> Iterator[Prediction]:
        """Classify several images. One that cannot be read gets a result with an `error`.

        Args:
            paths: Files, PIL images or arrays.

        Returns:
            One result for each, in order, as it becomes ready.
        """
        return map_images(self._classify, paths, self.manifest.form)

    def predict_one(self, path: ImageLike, content: Content | None = None) -> Prediction:
        """Classify one image.

        Args:
            path: A file, a series' folder, a PIL image or an array. With `content`, only a name.
            content: A file's bytes, or a list of those of a series' slices.

        Returns:
            Its result, which has an `error` if it cannot be read.
        """
        try:
            return self._classify(image_name(path), read_image(path, self.manifest.form, content))
        except ImageError as error:
            return self._classify(image_name(path), error)

    def _classify(self, name: Path, image: Pixels | ImageError) -> Prediction:
        if isinstance(image, ImageError):
            return Prediction(name, error=image.cause)
        [probabilities], [distance] = self.run(image[None])
        return self.interpret(name, probabilities, distance)

    def interpret(
        self, path: Path, probabilities: NDArray[np.float32], distance: float
    ) -> Prediction:
        """Decide on one image from what `run` gave for it.

        Args:
            path: The name that the result is to carry.
            probabilities: The network's own, (classes,).
            distance: The image's distance.

        Returns:
            The result, as `predict_one` would give it.
        """
        if self.manifest.is_foreign(np.asarray(distance)):
            nothing = _NoProbabilities()
            return Prediction(path, NOT_CLASSIFIED, math.nan, nothing, "unfamiliar", foreign=True)
        manifest, flag = self.manifest, "unfamiliar" if distance > 1 else None
        reported = dict(zip(self.classes, manifest.reported(probabilities).tolist(), strict=True))
        result = Prediction(
            path, probabilities=reported, flag=flag, alerts=manifest.alerting(probabilities)
        )
        if manifest.findings:  # Of many findings one is nearly always close, so that is no flag.
            found = tuple(compress(self.classes, manifest.decide(probabilities)))
            return replace(result, prediction=SEPARATOR.join(found) or NO_FINDING, findings=found)
        leaning = manifest.calibration.under(manifest.calibration.decision_prior, probabilities)
        runner_up, chosen = np.argsort(leaning, kind="stable")[-2:]
        is_close = leaning[chosen] - leaning[runner_up] < manifest.uncertain_margin
        name, flag = self.classes[chosen], flag or ("uncertain" if is_close else None)
        return replace(result, prediction=name, confidence=reported[name], flag=flag)

    def heat_map(self, path: ImageLike, name: str, content: Content | None = None) -> Image.Image:
        """Show which parts of an image the model relies on.

        Args:
            path: The image, as for `predict_one`.
            name: The class or the finding.
            content: As for `predict_one`.

        Returns:
            The image, tinted where hiding a part of it lowers the odds of `name`.

        Raises:
            LocumError: If the image cannot be read, or is a picture of another kind.
        """
        if name not in self.classes:
            raise InputError(f"The model has no class '{name}', only {', '.join(self.classes)}.")
        pixels = read_image(path, self.manifest.form, content)
        if self.manifest.is_foreign(self.run(pixels[None]).distances)[0]:
            raise ImageError(image_name(path), "a picture of another kind has no heat map")
        index, findings = self.classes.index(name), self.manifest.findings
        strength = occlusion.occlude(self.run, pixels, index, findings)
        if self.manifest.volumes:
            return occlusion.overlay_slices(pixels.reshape(-1, *pixels.shape[-3:]), strength)
        return occlusion.overlay(decode(path, occlusion.SHOWN_SIZE, content), strength)
