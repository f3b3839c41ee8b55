"""Running models on labelled images, one image at a time."""

import logging
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from locum.common.data.datasets import Dataset
from locum.common.data.errors import ImageError
from locum.common.data.form import Form
from locum.common.data.images import ImageLike, Images, Pixels, image_name, read_image
from locum.common.data.pairing import listed, one_for_each
from locum.common.data.threads import map_in_order
from locum.common.errors import InputError
from locum.common.model.manifest import Manifest
from locum.common.scoring.comparison import Role
from locum.common.scoring.figures import Answers, Case
from locum.common.scoring.learned_from import image_digest
from locum.common.scoring.metrics import match_classes
from locum.common.scoring.trial import Trial
from locum.common.system.progress import track

log = logging.getLogger(__name__)


class Model(Protocol):
    manifest: Manifest

    def run(self, images: Pixels) -> tuple[NDArray[np.float32], ...]:
        """The probabilities come first."""


@runtime_checkable
class _SharesTrunk(Protocol):
    """A bundle does. An ONNX graph can only run whole."""

    def run_sharing(
        self, images: Pixels, activations: dict[object, Any]
    ) -> tuple[NDArray[np.float32], ...]: ...


class ScoredImage(NamedTuple):
    image: ImageLike
    case: Case


def is_bundle(path: Path) -> bool:
    """A safetensors file has eight bytes of length, and then JSON."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(10)[8:] == b'{"'


def from_dataset(dataset: Dataset, split: str) -> list[ScoredImage]:
    """A split's images. Its patients' other images follow with no label, to be recognised."""
    if not (patients := {sample.group for sample in dataset.split(split)}):
        raise InputError(f"{dataset.origin} has no image in the split '{split}'.")
    return [
        ScoredImage(
            s.path, Case(str(s.path), s.label if split in ("all", s.split) else "", s.group)
        )
        for s in dataset.samples
        if s.group in patients
    ]


def from_lists(
    images: Images, labels: Iterable[object], patients: Iterable[object] | None = None
) -> list[ScoredImage]:
    pictures = list(listed(images))
    rows = enumerate(zip(pictures, *one_for_each(len(pictures), labels, patients), strict=True))
    return [
        ScoredImage(picture, Case(os.fspath(image_name(picture, row)), name, who or f"image {row}"))
        for row, (picture, name, who) in rows
    ]


def run_trial(
    models: Mapping[Role, Model], labelled: Sequence[ScoredImage], seen: Collection[str] = ()
) -> Trial:
    """The models' answers on the images that can be read and that none of them learned from."""
    forms = list(dict.fromkeys(model.manifest.form for model in models.values()))

    def attempt(item: ScoredImage) -> tuple[list[str], list[NDArray[np.float32]]] | None:
        try:
            pixels = {form: read_image(item.image, form) for form in forms}
        except ImageError as error:
            log.warning("Left out %s", ImageError(Path(item.case.image), error.cause))
            return None
        rows = list(_probabilities(models.values(), pixels))
        return [image_digest(image) for image in pixels.values()], rows

    results = list(track(map_in_order(attempt, labelled), "Scoring", len(labelled)))
    cases = [item.case for item, result in zip(labelled, results, strict=True) if result]
    read = [result for result in results if result]
    answers = {
        role: Answers(model.manifest, np.array([rows[index] for _, rows in read]))
        for index, (role, model) in enumerate(models.items())
    }
    unreadable = sum(bool(i.case.label) for i in labelled) - sum(bool(c.label) for c in cases)
    return Trial.fair(cases, [digests for digests, _ in read], answers, unreadable, seen)


def _probabilities(
    models: Iterable[Model], pixels: Mapping[Form, Pixels]
) -> Iterator[NDArray[np.float32]]:
    """Each model's, for one image."""
    activations: dict[object, Any] = {}
    for model in models:
        batch = pixels[model.manifest.form][None]
        if isinstance(model, _SharesTrunk):
            yield model.run_sharing(batch, activations)[0][0]
        else:
            yield model.run(batch)[0][0]


def run_checked(models: Mapping[Role, Model], labelled: Sequence[ScoredImage]) -> Trial:
    """As `run_trial`, for a person who waits for figures: with none to give, it raises."""
    manifest = models["candidate"].manifest
    labels = (item.case.label for item in labelled if item.case.label)
    counts = Counter(match_classes(labels, manifest.classes))
    foreign = ", ".join(f"{c} ({n})" for c, n in counts.most_common() if c not in manifest.classes)
    if counts and counts.keys().isdisjoint(manifest.classes):
        raise InputError(
            f"The labels ({foreign}) are none of the model's classes "
            f"({', '.join(manifest.classes)}). Map them with --map LABEL=CLASS."
        )
    if foreign:
        log.warning("The model lacks these classes, whose images count as errors: %s", foreign)
    trial = run_trial(models, labelled)
    if not trial.cases:
        raise InputError(
            f"No image is left to score. {trial.left_out} Give readable images of patients who "
            "gave the model no label."
        )
    return trial
