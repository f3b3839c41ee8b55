"""Running models on labelled images, one image at a time."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from locum.common.data.errors import ImageError
from locum.common.data.form import Form
from locum.common.data.grouping import Unit, groups_of
from locum.common.data.images import Pixels, read_image
from locum.common.data.label_lists import check_findings
from locum.common.data.table import ImageTable, Row, image_digest
from locum.common.data.text import match_classes
from locum.common.data.threads import map_in_order
from locum.common.errors import InputError
from locum.common.model.manifest import Manifest
from locum.common.scoring.comparison import Role
from locum.common.scoring.evaluation import Evaluation
from locum.common.scoring.learned_from import image_mark
from locum.common.scoring.scores import Answers
from locum.common.system.progress import track

log = logging.getLogger(__name__)


class Model(Protocol):
    manifest: Manifest

    def run(self, images: Pixels) -> tuple[NDArray[np.float32], ...]:
        """The probabilities, and the distances."""


@runtime_checkable
class _SharesTrunk(Protocol):
    """A bundle does. An ONNX graph can only run whole."""

    def run_sharing(
        self, images: Pixels, activations: dict[object, Any]
    ) -> tuple[NDArray[np.float32], ...]: ...


def is_bundle(path: Path) -> bool:
    """A safetensors file has eight bytes of length, and then JSON."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(10)[8:] == b'{"'


def to_score(table: ImageTable, split: str) -> ImageTable:
    """A split's rows. Its patients' other images follow with no label, to be recognised."""
    if not (groups := set(table.split(split).groups)):
        raise InputError(f"{table.name} has no image in the split '{split}'.")
    rows = table.where(lambda row: row.group in groups)
    return table.having(r if split in ("all", r.split) else r._replace(label="") for r in rows)


def run_models(
    models: Mapping[Role, Model],
    table: ImageTable,
    scores_val: bool = False,
    per: Unit | None = None,
) -> Evaluation:
    """Their answers on the images that can be read, and that taught none of them.

    With `per`, the images of each patient, study or lesion get one answer.
    """
    manifests = {role: model.manifest for role, model in models.items()}
    if len({manifest.findings for manifest in manifests.values()}) > 1:
        raise InputError("A model of findings and a model of classes cannot be compared.")
    _check_labels(table, manifests["candidate"])
    groups = zip(table.paths, groups_of(table.rows, per), strict=True) if per else ()
    forms = list(dict.fromkeys(manifest.form for manifest in manifests.values()))

    def attempt(row: Row) -> tuple[Row, list[str], list[tuple[NDArray[np.float32], ...]]] | None:
        try:
            pixels = {form: read_image(row.image, form) for form in forms}
        except ImageError as error:
            log.warning("Left out %s", ImageError(row.path, error.cause))
            return None
        return row, list(map(image_digest, pixels.values())), list(_run(models.values(), pixels))

    read = list(filter(None, track(map_in_order(attempt, table), "Scoring", len(table))))
    if not read:
        raise InputError(f"{table.name} has no readable image to score.")
    answers = {}
    for place, (role, manifest) in enumerate(manifests.items()):
        outputs = zip(*(found[place] for _, _, found in read), strict=True)
        probabilities, distances = map(np.concatenate, outputs)
        answers[role] = Answers.of(
            manifest, probabilities, distances if role == "candidate" else None
        )
    # A model knows an image by its pixels at the model's own size.
    marks = set().union(*(manifest.taught_by(scores_val) for manifest in manifests.values()))
    seen = [image_mark(own[0]) for _, own, _ in read if not marks.isdisjoint(map(image_mark, own))]
    rows = table.having(row._replace(digest=digests[0]) for row, digests, _ in read)
    unreadable = sum(map(bool, table.labels)) - sum(map(bool, rows.labels))
    found = Evaluation.fair(rows, manifests, answers, seen, unreadable)
    if not found.table:
        raise InputError(
            f"No image is left to score. {found.left_out} Give readable images of patients whom "
            "the model has not learned from."
        )
    keys = {path: group.key for path, group in groups if group}
    return found.per(per, keys, manifests) if per else found


def _run(
    models: Iterable[Model], pixels: Mapping[Form, Pixels]
) -> Iterator[tuple[NDArray[np.float32], ...]]:
    """Each model's outputs for one image."""
    activations: dict[object, Any] = {}
    for model in models:
        batch = pixels[model.manifest.form][None]
        if isinstance(model, _SharesTrunk):
            yield model.run_sharing(batch, activations)
        else:
            yield model.run(batch)


def _check_labels(table: ImageTable, manifest: Manifest) -> None:
    if manifest.findings:
        check_findings(table.classes, manifest.classes, table.name)
        return
    classes, foreign = manifest.classes, table.foreign_labels(manifest.classes)
    if set(classes).isdisjoint(match_classes(table.classes, classes)):
        raise InputError(
            f"The labels ({foreign}) are none of the model's classes ({', '.join(classes)}). "
            "Map them with --map LABEL=CLASS."
        )
    if foreign:
        log.warning("The model lacks these classes, whose images count as errors: %s", foreign)
