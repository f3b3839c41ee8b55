"""What the API's functions do alike with their arguments. It needs no torch."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

from locum.common.data.images import Images
from locum.common.data.layout import Layout
from locum.common.data.opening import from_lists, open_table
from locum.common.data.splits import SplitRule
from locum.common.data.table import ImageTable
from locum.common.errors import InputError
from locum.common.system.extras import require

if TYPE_CHECKING:
    from locum.common.model.bundle import Bundle

FilePath: TypeAlias = str | os.PathLike[str]
Labels: TypeAlias = FilePath | Iterable[object]  # a label table, or one label for each image


def is_path(given: object) -> TypeGuard[FilePath]:
    return isinstance(given, str | os.PathLike)


def paths_among(*given: object) -> list[Path]:
    return [Path(each) for each in given if is_path(each)]


def mix_of(given: Mapping[str, float] | None) -> dict[str, float] | None:
    """Class shares from a dict, or from a pandas Series such as `value_counts()` gives."""
    if given is None:
        return None
    try:
        mix = {str(name): float(share) for name, share in given.items()}
    except (AttributeError, TypeError, ValueError):
        mix = {}
    if not (mix and all(share >= 0 for share in mix.values())):
        raise InputError("Give a case mix as {'nv': 80, 'mel': 20}, with no share below zero.")
    return mix


def open_bundle(model: object) -> "Bundle":
    require("train")
    from locum.common.model.bundle import Bundle
    from locum.common.model.loading import load_bundle

    if is_path(model):
        return load_bundle(Path(model))
    if not isinstance(model, Bundle):
        hint = " Pass its `.model`." if isinstance(getattr(model, "model", 0), Bundle) else ""
        raise InputError(f"This needs a bundle or its path, and got {type(model).__name__}.{hint}")
    return model


def check_pairing(labels: Labels | None, patients: object, layout: Layout | None) -> None:
    """Refuse what would otherwise be passed over."""
    is_listed = labels is not None and not is_path(labels)
    if patients is not None and not is_listed:
        raise InputError("`patients` goes with a list of `labels`. A table names its own.")
    if is_listed and layout not in (None, Layout()):
        raise InputError("`layout` says how to read a label table, and `labels` is a list.")


def table_of(
    data: Images,
    labels: Labels | None,
    patients: Iterable[object] | None,
    layout: Layout | None,
    rule: SplitRule = "by patient",
) -> ImageTable:
    """The labelled images that these arguments name, on disk or in lists."""
    check_pairing(labels, patients, layout)
    if not (labels is None or isinstance(labels, str | os.PathLike)):
        return from_lists(data, labels, patients)
    if not is_path(data):
        raise InputError(
            "Give the images and their `labels` as two lists or columns, or else the path of a "
            "label table."
        )
    if labels is None:
        return open_table(Path(data), layout, rule)
    if not Path(data).is_dir():
        raise InputError(f"{data} is not a folder, in which to find the images of {labels}.")
    layout = layout or Layout()
    return open_table(Path(labels), replace(layout, images=layout.images or Path(data)), rule)
