"""Making a source model of a classifier that was trained elsewhere."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from locum.arguments import FilePath, Labels, is_path, mix_of, paths_among, table_of
from locum.client.data.case_mix import class_shares, prevalences
from locum.common.config import validate
from locum.common.data.images import Images
from locum.common.data.layout import Layout
from locum.common.data.marks import Task
from locum.common.data.outputs import check_outputs
from locum.common.data.pairing import texts
from locum.common.data.text import class_key, read_text
from locum.common.errors import InputError
from locum.common.method.settings import Library
from locum.common.model.computing import choose_device
from locum.common.model.manifest import MAX_CLASSES
from locum.common.model.shared import SharedModel
from locum.common.scoring.intervals import Estimate
from locum.common.unused_settings import warn_of_unused
from locum.loading import Config, recipe_from
from locum.server.training.foreign_weights import read_weights, unwrap
from locum.server.training.imported_model import ForeignClassifier, import_source
from locum.server.training.preprocessing import Preprocessing, published
from locum.server.training.source_data import load_source


@dataclass(frozen=True)
class Import:
    """What `import_model` gives."""

    model: SharedModel
    preprocessing: Preprocessing
    accuracy: Estimate  # balanced, or the mean AUROC of findings, on the guides' own images
    images: int
    unreadable: int
    estimated_mix: dict[str, Estimate] | None = None  # by class, unless `trained_mix` was given


def import_model(
    checkpoint: FilePath | Mapping[str, Any],
    data: Images,
    labels: Labels | None = None,
    *,
    network: str,
    classes: FilePath | Iterable[object],
    preprocessing: Mapping[str, Any] | None = None,
    trained_mix: Mapping[str, float] | None = None,
    patients: Iterable[object] | None = None,
    layout: Layout | None = None,
    config: Config = None,
    out: FilePath | None = None,
    seed: int | None = None,
    device: str = "auto",
) -> Import:
    """Make a bundle that predicts as a timm or torchvision classifier does. Nothing is retrained.

    Args:
        checkpoint: A file of weights, or a `state_dict()`.
        data: A few labelled images, as `train` takes them, which give the guides. Where they mark
            findings, each output is taken for the log odds of one.
        labels: As for `train`.
        network: Its name, such as 'timm/resnet50' or 'torchvision/densenet121'.
        classes: In the order of its outputs: a list, or a text file with one to a line.
        preprocessing: It has the keys size, mean and std, and may have resize, stretch and
            interpolation. Without it, a network of timm gets what timm publishes for it.
        trained_mix: The rough shares in which its training saw the classes. Without it they are
            estimated from `data`.
        patients: Each image's patient, beside a list of `labels`.
        layout: How to read a label table, where its header does not say.
        config: The settings: a TOML file, or a dict of its tables.
        out: Where to save the model.
        seed: Takes the place of the settings' seed.
        device: "auto", "cpu", or a GPU such as "cuda".

    Returns:
        The `model`, with its `accuracy` on `data` and the `preprocessing` that it uses.
    """
    path = Path(out) if out else None
    check_outputs([path], paths_among(checkpoint, data, labels, classes, config))
    recipe, names = recipe_from(config, seed=seed), _class_names(classes)
    warn_of_unused("import", recipe)
    library, name = _split_name(network)
    if preprocessing is None:
        prepared = published(library, name)
    else:
        prepared = validate(Preprocessing, preprocessing, "the preprocessing")
    table = table_of(data, labels, patients, layout, volumes=False)
    task = Task(names, table.findings)
    if len(names) < 2 and not task.findings:
        raise InputError("Name two classes or more. In a file, each has a line of its own.")
    shares = _trained_shares(mix, task) if (mix := mix_of(trained_mix)) else None
    if is_path(checkpoint):
        weights = read_weights(Path(checkpoint))
    elif isinstance(checkpoint, Mapping):
        weights = unwrap(checkpoint, "The checkpoint")
    else:
        raise InputError("Give the checkpoint as a file's path, or as `model.state_dict()`.")

    foreign = ForeignClassifier.build(library, name, weights, prepared, task)
    form = foreign.architecture.form
    source = load_source(table, form, names)
    model, accuracy, estimated = import_source(
        foreign, source, recipe, choose_device(device), shares
    )
    if path:
        model.save(path)
    images = len(source.train.labels) + len(source.val.labels)
    return Import(model, prepared, accuracy, images, source.unreadable, estimated)


def _trained_shares(mix: Mapping[str, float], task: Task) -> list[float]:
    if task.findings:
        named = prevalences(mix, task.classes)
        shares = [named.get(name, 0) for name in task.classes]
    else:
        shares = class_shares(mix, task.classes)
    if not all(shares):
        raise InputError(f"The trained mix gives no share to '{task.classes[shares.index(0)]}'.")
    return shares


def _split_name(network: str) -> tuple[Library, str]:
    library, _, name = str(network).partition("/")
    if library not in ("timm", "torchvision") or not name:
        raise InputError(
            "Name the network with its library, as in timm/resnet50 or torchvision/resnet50."
        )
    return cast(Library, library), name


def _class_names(classes: FilePath | Iterable[object]) -> tuple[str, ...]:
    if isinstance(classes, str | os.PathLike):
        classes = read_text(Path(classes)).strip().splitlines()
    names = texts(classes, "classes")
    keys = [class_key(name) for name in names]
    if not 1 <= len(names) <= MAX_CLASSES:
        raise InputError(f"Name 1 to {MAX_CLASSES} classes. In a file, each has a line of its own.")
    if odd := [n for n, key in zip(names, keys, strict=True) if not n or keys.count(key) > 1]:
        raise InputError(f"The class '{odd[0]}' is blank, or is named twice.")
    return tuple(names)
