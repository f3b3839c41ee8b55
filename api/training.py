"""Training the source model."""

import logging
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from locum.arguments import FilePath, Labels, paths_among, table_of
from locum.common.data.images import Images
from locum.common.data.layout import Layout
from locum.common.data.outputs import check_outputs
from locum.common.model.computing import choose_device
from locum.common.model.shared import SharedModel
from locum.common.scoring.intervals import Estimate
from locum.common.unused_settings import warn_of_unused
from locum.loading import Config, recipe_from
from locum.server.training.pretrained import source_form
from locum.server.training.slicing_choice import with_slicing
from locum.server.training.source_data import load_source
from locum.server.training.source_model import train_source

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Training:
    """What `train` gives."""

    model: SharedModel
    validation: Estimate  # balanced accuracy or mean AUROC on the val split, out of fold
    training_images: int
    validation_images: int
    splitting: str  # how the images were split, in a sentence
    unreadable: int
    augmentation: str  # which was used and why, in a sentence


def train(
    data: Images,
    labels: Labels | None = None,
    *,
    patients: Iterable[object] | None = None,
    layout: Layout | None = None,
    config: Config = None,
    out: FilePath | None = None,
    cache: FilePath | None = None,
    seed: int | None = None,
    device: str = "auto",
) -> Training:
    """Train the source model, with the guides that let other sites adapt it.

    Args:
        data: A label table or a folder of class folders. With `labels`, it is instead the images
            themselves: paths, arrays or PIL images.
        labels: One label for each image, or a label table for a folder. Where they mark findings,
            of which an image may have several, the model gives each its own probability.
        patients: Each image's patient, beside a list of `labels`.
        layout: How to read a label table, where its header does not say.
        config: The settings: a TOML file, or a dict of its tables.
        out: Where to save the model. The same call then resumes an interrupted one.
        cache: A folder in which the images' features stay, for a run with other settings.
        seed: Takes the place of the settings' seed.
        device: "auto", "cpu", or a GPU such as "cuda".

    Returns:
        The `model`, with its `validation` figure and how the images were split.
    """
    path, recipe = Path(out) if out else None, recipe_from(config, seed=seed)
    check_outputs([path], paths_among(data, labels, config, recipe.train.weights))
    warn_of_unused("train", recipe)
    table = table_of(data, labels, patients, layout, volumes=recipe.model.volumes)
    recipe = with_slicing(recipe, table)
    source = load_source(table, source_form(recipe))

    scratch = path and path.with_name(f"{path.name}.unfinished")
    if cache and recipe.fine_tunes:
        log.warning("The cache is not used, since fine-tuning changes the encoder's features.")
    kept = Path(cache) if cache and not recipe.fine_tunes else scratch
    trained = train_source(source, recipe, choose_device(device), kept)
    if path:
        trained.model.save(path)
    if scratch and scratch.exists():
        shutil.rmtree(scratch)
    return Training(
        trained.model,
        trained.validation,
        len(source.train.labels),
        len(source.val.labels),
        table.splitting,
        source.unreadable,
        str(trained.augmentation),
    )
