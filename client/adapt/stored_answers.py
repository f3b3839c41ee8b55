"""What each model says of the site's images, kept so that it need not see any of them twice."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from locum.client.adapt.cross_validation import Refits
from locum.client.adapt.inputs import Inputs
from locum.client.data.feature_cache import FeatureCache
from locum.client.folder import SiteFolder
from locum.client.store.models import ModelStore
from locum.common.data.images import read_image
from locum.common.data.table import ImageTable
from locum.common.data.threads import map_in_order
from locum.common.model.bundle import Bundle
from locum.common.model.network import outputs_of
from locum.common.model.shared import SharedModel
from locum.common.record import Record
from locum.common.scoring.learned_from import image_mark
from locum.common.scoring.scores import Answers
from locum.common.system.progress import track

Outputs = tuple[NDArray[np.floating], NDArray[np.floating]]  # probabilities, and distances


class _Header(Record):
    format_version: int = 1


def keep_outputs(folder: SiteFolder, number: int, model: Bundle, inputs: Inputs) -> None:
    """Of a new model, on all the site's images. The cached features spare it the pictures."""
    images, scored = inputs.images, inputs.scored
    pieces: list[Iterable[Tensor]] = [images.pieces(), [scored.values] if scored else []]
    digests, blanks = (
        [*images.digests, *scored.table.digests],
        FeatureCache(folder.cache).blanks(),
    )
    features = (piece for some in pieces for piece in some)
    outputs = outputs_of(model, features, [digest in blanks for digest in digests])
    _keep(folder, f"model {number} answers", as_numbers(digests), outputs)
    folder.store.put(f"model {number} saw", _Header(), {"images": as_numbers(images.digests)})


def keep_refits(folder: SiteFolder, number: int, refits: Refits) -> None:
    said, keys = refits.answers, as_numbers(refits.table.digests)
    arrays = {"images": keys, "probabilities": said.probabilities, "chosen": said.chosen}
    folder.store.put(f"model {number} refits", _Header(), arrays)


def recall_refits(
    folder: SiteFolder, number: int, table: ImageTable, classes: Sequence[str]
) -> Refits:
    """On those of these images on which the model was cross-validated."""
    kept = folder.store.arrays(f"model {number} refits")
    if not kept:
        return Refits.none(classes)
    places = {key: place for place, key in enumerate(kept["images"].tolist())}
    known = table.where(lambda row: int(image_mark(row.digest), 16) in places)
    rows = [places[key] for key in as_numbers(known.digests).tolist()]
    return Refits(known, Answers(classes, kept["probabilities"][rows], kept["chosen"][rows]))


def model_outputs(folder: SiteFolder, number: int, table: ImageTable, inputs: Inputs) -> Outputs:
    """A stored model's. Its file runs only on images that came after it."""

    def run(new: ImageTable) -> Outputs:
        model = ModelStore(folder).open(number)

        def one(path: Path) -> Outputs:
            return model.run(read_image(path, model.manifest.form)[None])

        found = list(track(map_in_order(one, new.paths), "Scoring", len(new)))
        return np.concatenate([p for p, _ in found]), np.concatenate([d for _, d in found])

    return _remembered(folder, f"model {number} answers", table, inputs, run)


def source_outputs(
    folder: SiteFolder, source: SharedModel, table: ImageTable, inputs: Inputs
) -> Outputs:
    def run(new: ImageTable) -> Outputs:
        return shared_outputs(folder, source, new, inputs)

    return _remembered(folder, "source answers", table, inputs, run)


def shared_outputs(
    folder: SiteFolder, model: SharedModel, table: ImageTable, inputs: Inputs
) -> Outputs:
    """The cache spares the encoder, if it is that of the site's model."""
    found = FeatureCache(folder.cache).look_up(table.paths, model.extractor)
    return outputs_of(model, [found.values[[found.rows[path] for path in table.paths]]])


def adapted_on(folder: SiteFolder, number: int) -> set[str]:
    """The marks of the unlabelled images that a model saw."""
    numbers = folder.store.arrays(f"model {number} saw").get("images", np.empty(0))
    return {f"{number:016x}" for number in numbers.tolist()}


def as_numbers(digests: Iterable[str]) -> NDArray[np.uint64]:
    return np.array([int(image_mark(digest), 16) for digest in digests], np.uint64)


def _remembered(
    folder: SiteFolder,
    name: str,
    table: ImageTable,
    inputs: Inputs,
    run: Callable[[ImageTable], Outputs],
) -> Outputs:
    kept, wanted = folder.store.arrays(name), as_numbers(table.digests)
    keys = kept["images"] if kept else wanted[:0]
    parts = [(kept["probabilities"], kept["distances"])] if kept else []
    if len(new := np.flatnonzero(~np.isin(wanted, keys))):
        keys, parts = np.concatenate([keys, wanted[new]]), [*parts, run(table.at(new))]
    probabilities, distances = map(np.concatenate, zip(*parts, strict=True))
    if len(new):
        stay = np.isin(keys, as_numbers([*inputs.images.digests, *inputs.scored.table.digests]))
        _keep(folder, name, keys[stay], (probabilities[stay], distances[stay]))
    order = np.argsort(keys)
    rows = order[np.searchsorted(keys, wanted, sorter=order)]
    return probabilities[rows], distances[rows]


def _keep(folder: SiteFolder, name: str, keys: NDArray[np.uint64], outputs: Outputs) -> None:
    arrays = {"images": keys, "probabilities": outputs[0], "distances": outputs[1]}
    folder.store.put(name, _Header(), arrays)
