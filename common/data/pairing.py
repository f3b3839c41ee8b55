"""Images, labels and patients as Python callers give them: lists, arrays and pandas columns."""

import os
from collections.abc import Iterable, Iterator, Mapping, Set
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from locum.common.data.errors import DataError
from locum.common.data.folders import list_images
from locum.common.data.images import ImageLike, Images, each_image
from locum.common.data.label_lists import read_labels
from locum.common.data.layout import Layout
from locum.common.data.mark_columns import mark_reader
from locum.common.data.marks import NO_FINDING, SEPARATOR, HasTask, as_label


def unpacked(images: Images) -> Iterable[ImageLike]:
    """The images of a folder, of a .txt list, or of anything that holds them in memory."""
    if isinstance(images, str | os.PathLike):
        return list_images(Path(images))
    if not isinstance(images, Image.Image):
        _check_column(images, "images")
    if hasattr(images, "detach"):
        raise DataError(
            "A tensor is usually normalised already. Give the images as paths, PIL images, or "
            "NumPy arrays with their channels last."
        )
    if isinstance(images, Iterator):  # A generator may close or reuse what it has given.
        return (i.copy() if isinstance(i, Image.Image | np.ndarray) else i for i in images)
    return each_image(images)


def listed(images: Images) -> Iterable[ImageLike]:
    """The same, where labels go with them by their place."""
    check_ordered(images)
    return unpacked(images)


def check_ordered(images: Images) -> None:
    """A caller does not know in which order Locum walks a folder."""
    if isinstance(images, Set) or (
        isinstance(images, str | os.PathLike) and Path(images).suffix.lower() != ".txt"
    ):
        raise DataError("A list of labels needs a list of the images, in the same order.")


def one_for_each(
    count: int, labels: Iterable[object], patients: Iterable[object] | None, may_lack: bool = False
) -> tuple[list[str], list[str]]:
    """The labels and the patients of `count` images. Unknown ones are ''."""
    names = texts(labels, "labels")
    people = [""] * count if patients is None else texts(patients, "patients")
    hint = " A stack of grey images needs a last axis: images[..., None]." if count == 1 else ""
    for kind, given in {"labels": names, "patients": people}.items():
        if len(given) != count:
            raise DataError(f"There are {count} images and {len(given)} {kind}.{hint}")
    if "" in names and not may_lack:
        raise DataError(f"Image {names.index('')} has no label. Leave it out.")
    return names, people


def labels_of(given: Any, model: HasTask | None = None) -> list[str]:
    """A label for each image, from a list of classes or from findings.

    Those are a list such as ["edema|mass", "no finding"], a list of lists of names or of dicts of
    marks, or columns of marks: a DataFrame, or an array whose columns are the model's findings.
    """
    layout, origin = Layout(), "`labels`"
    if getattr(given, "ndim", 1) == 2 and (names := _column_names(given, model)):
        rows = [tuple(_text(cell, "marks") for cell in row) for row in np.asarray(given, object)]
        try:
            return list(map(mark_reader(names, rows, layout, model, origin), rows))
        except DataError:
            raise
        except ValueError as error:
            raise DataError(f"In the columns of {origin}, {error}") from error
    if not isinstance(given, str | bytes | os.PathLike | Set):
        _check_column(given, "labels")
        given = [_from_marks(v) if isinstance(v, Mapping) else v for v in given]
        lists = list(filter(_is_names, given))
        if any(len(names) != 1 for names in lists) or (lists and model and model.findings):
            layout = Layout(findings=True)
            given = [SEPARATOR.join(v) or NO_FINDING if _is_names(v) else v for v in given]
    written = texts(given, "labels")
    found = read_labels(written, layout, model, origin)
    return [found.get(label, "") for label in written]


def _column_names(marks: Any, model: HasTask | None) -> list[str]:
    if hasattr(marks, "columns"):
        names = list(map(str, marks.columns))
        return names if len(names) > 1 or (model and model.findings) else []
    is_theirs = model and model.findings and marks.shape[1] == len(model.classes)
    return list(model.classes) if model and is_theirs else []


def _from_marks(marks: Mapping[object, object]) -> str:
    cells = {str(name): _text(mark, "marks") for name, mark in marks.items()}
    if odd := set(cells.values()) - {"1", "True", "0", "False", "-1", ""}:
        raise DataError(f"A mark is 1 or 0, or None for unknown, and not '{min(odd)}'.")
    return as_label(
        {n: cell in ("1", "True") for n, cell in cells.items() if cell not in ("", "-1")}
    )


def _is_names(value: object) -> bool:
    return isinstance(value, list | tuple | Set) and all(isinstance(name, str) for name in value)


def texts(values: Iterable[object], kind: str) -> list[str]:
    """Names or numbers, in their order. A missing one is ''."""
    if isinstance(values, str | bytes | os.PathLike | Set):
        raise DataError(f"Give the {kind} as a list, in their order.")
    _check_column(values, kind)
    return [_text(value, kind) for value in values]


def _check_column(values: object, kind: str) -> None:
    """Python would go through a dict's keys and a DataFrame's column names without a word."""
    if isinstance(values, Mapping) or hasattr(values, "columns") or not np.iterable(values):
        raise DataError(
            f"Give the {kind} as a list, an array or one column of a table, and not as "
            f"{type(values).__name__}."
        )


def _text(value: Any, kind: str) -> str:
    if hasattr(value, "tolist"):  # of NumPy or PyTorch
        value = value.tolist()
    if isinstance(value, list | tuple):
        if len(value) != 1:
            raise DataError(f"Each of the {kind} must be one name or number, and not a row.")
        return _text(value[0], kind)
    if value is None or (value == value) is not True:  # NaN, or the NA of pandas
        return ""
    if isinstance(value, float) and value.is_integer():  # as in a column with missing values
        value = int(value)
    return " ".join((value.decode() if isinstance(value, bytes) else str(value)).split())
