"""What the API's functions do alike with their arguments. It needs no torch."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

from locum.common.data.attributes import read_attributes
from locum.common.data.images import Images, image_name
from locum.common.data.layout import Layout
from locum.common.data.marks import HasTask
from locum.common.data.opening import from_lists, open_table
from locum.common.data.pairing import listed, texts
from locum.common.data.splits import SplitRule
from locum.common.data.subgroups import Attributes
from locum.common.data.table import ImageTable
from locum.common.errors import InputError
from locum.common.system.extras import require

if TYPE_CHECKING:
    from locum.common.model.bundle import Bundle

FilePath: TypeAlias = str | os.PathLike[str]
Labels: TypeAlias = FilePath | Iterable[object]  # a label table, or one label for each image
# Columns or DICOM tags by name, or else a value for each image under each name.
By: TypeAlias = str | Iterable[str] | Mapping[str, Iterable[object]]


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


def attributes_given(by: Any, data: Images) -> tuple[Images, Attributes]:
    """The values that `by` itself holds, as a dict, a DataFrame or one column. They go by place.

    The images are given back, since a generator can be read only once.
    """
    if not hasattr(by, "items"):
        return data, {}
    images = list(listed(data))
    names, found = [image_name(image, place) for place, image in enumerate(images)], {}
    for column, given in [(by.name or "group", by)] if hasattr(by, "dtype") else by.items():
        if len(values := texts(given, f"values of {column}")) != len(names):
            raise InputError(f"There are {len(names)} images and {len(values)} values of {column}.")
        found[str(column)] = dict(zip(names, values, strict=True))
    return images, found


def attributes_named(by: By, table: ImageTable, layout: Layout | None) -> Attributes:
    """The values of the columns or DICOM tags that `by` names."""
    names = [] if hasattr(by, "items") else [by] if isinstance(by, str) else list(map(str, by))
    return read_attributes(table, names, layout)


def table_of(
    data: Images,
    labels: Labels | None,
    patients: Iterable[object] | None,
    layout: Layout | None,
    rule: SplitRule = "by patient",
    model: HasTask | None = None,
    volumes: bool | None = None,
) -> ImageTable:
    """The labelled images that these arguments name, on disk or in lists."""
    check_pairing(labels, patients, layout)
    if not (labels is None or isinstance(labels, str | os.PathLike)):
        return from_lists(data, labels, patients, model=model)
    if not is_path(data):
        raise InputError(
            "Give the images and their `labels` as two lists or columns, or else the path of a "
            "label table."
        )
    if labels is None:
        return open_table(Path(data), layout, rule, model, volumes)
    if not Path(data).is_dir():
        raise InputError(f"{data} is not a folder, in which to find the images of {labels}.")
    layout = layout or Layout()
    layout = replace(layout, images=layout.images or Path(data))
    return open_table(Path(labels), layout, rule, model)
