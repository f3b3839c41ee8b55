"""Training the source model."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from locum.arguments import FilePath, Labels, named_dataset, paths_among
from locum.common.data.datasets import Dataset
from locum.common.data.folders import VOLUME_SUFFIXES, image_suffix
from locum.common.data.form import Form
from locum.common.data.images import Images
from locum.common.data.layout import Layout
from locum.common.data.outputs import check_outputs
from locum.common.data.pairing import listed
from locum.common.model.computing import choose_device
from locum.common.model.shared import SharedModel
from locum.common.scoring.intervals import Estimate
from locum.loading import Config, recipe_from
from locum.server.training.source_data import SourceData, load_source, source_from_images
from locum.server.training.source_model import train_source

_SPLIT_HERE = "About a fifth of the patients, or of the images that name none, were set aside."


@dataclass(frozen=True)
class Training:
    model: SharedModel
    validation: Estimate  # balanced accuracy on the val split, which also calibrated the model
    training_images: int
    validation_images: int
    splitting: str  # how the images were split, in a sentence
    unreadable: int


def train(
    data: Images,
    labels: Labels | None = None,
    *,
    patients: Iterable[object] | None = None,
    layout: Layout | None = None,
    config: Config = None,
    out: FilePath | None = None,
    seed: int | None = None,
    device: str = "auto",
) -> Training:
    """Train the source model, with the guides that let other sites adapt it.

    `data` is a label table or a folder of class folders. With `labels`, it is instead the images
    themselves: paths, arrays or PIL images. `config` is a TOML file, or a dict of its tables.

    With `out` the model is saved there, and the same call resumes an interrupted one.
    """
    path, recipe = Path(out) if out else None, recipe_from(config, seed=seed)
    weights = recipe.train.weights, recipe.train.companion_weights
    check_outputs([path], paths_among(data, labels, config, *weights))
    if dataset := named_dataset(data, labels, patients, layout):
        files = [sample.path for sample in dataset.samples]
    else:
        files = [] if isinstance(data, Iterator) else paths_among(*listed(data))
    if files and all(image_suffix(file.name) in VOLUME_SUFFIXES for file in files):
        recipe = recipe_from(recipe, model={"volumes": True})
    source, unreadable = read_source(dataset, data, labels, patients, recipe.form)

    cache = path and path.with_name(f"{path.name}.unfinished")
    trained = train_source(source, recipe, choose_device(device), cache)
    if path and cache:
        trained.model.save(path)
        shutil.rmtree(cache)
    counts = len(source.train.labels), len(source.val.labels)
    splitting = dataset.splitting if dataset else _SPLIT_HERE
    return Training(trained.model, trained.validation, *counts, splitting, unreadable)


def read_source(
    dataset: Dataset | None,
    images: Images,
    labels: Labels | None,
    patients: Iterable[object] | None,
    form: Form,
    classes: Sequence[str] | None = None,
) -> tuple[SourceData, int]:
    """From the data set if there is one, and else from the lists. It counts unreadable files."""
    if dataset is None:
        names = cast(Iterable[object], labels)
        return source_from_images(images, names, patients, form, classes), 0
    source = load_source(dataset, form, classes)
    given = len(dataset.split("train") + dataset.split("val"))
    return source, given - len(source.train.labels) - len(source.val.labels)
