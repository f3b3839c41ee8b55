"""Scoring a model on labelled images."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

from pydantic import JsonValue

from locum.arguments import (
    By,
    FilePath,
    Labels,
    attributes_given,
    attributes_named,
    is_path,
    open_bundle,
    table_of,
)
from locum.common.data.images import Images
from locum.common.data.layout import Layout
from locum.common.data.table import ImageTable
from locum.common.errors import InputError
from locum.common.model.manifest import Manifest
from locum.common.scoring.comparison import TITLES, Comparison, Role
from locum.common.system.digests import sha256_of
from locum.export import Predictor
from locum.export.evaluation import Model, is_bundle, run_models, to_score

if TYPE_CHECKING:
    from locum.common.model.bundle import Bundle

AnyModel: TypeAlias = "FilePath | Predictor | Bundle"
Per = Literal["image", "patient", "study", "lesion"]


def evaluate(
    model: AnyModel,
    data: Images,
    labels: Labels | None = None,
    *,
    patients: Iterable[object] | None = None,
    split: str = "all",
    layout: Layout | None = None,
    source: "AnyModel | None" = None,
    in_use: "AnyModel | None" = None,
    by: By = (),
    per: Per = "image",
) -> Comparison:
    """Score a model, and say whether it is better or worse than `source` and `in_use`.

    Images that a model learned from are left out, with their patients.

    Args:
        model: A bundle, a `Predictor`, or the path of a bundle or an ONNX file.
        data: A label table or a folder of class folders. With `labels`, it is instead the images
            themselves: paths, arrays or PIL images.
        labels: One label for each image, or a label table for a folder.
        patients: Each image's patient, beside a list of `labels`. Give them if one can have
            several images.
        split: The part of `data` to score. With "val", the images that only calibrated the source
            model are scored too.
        layout: How to read a label table, where its header does not say.
        source: A model to compare with. For a site's bundle, by default the shared model in it.
        in_use: The model that this one would replace.
        by: Subgroups, as columns of the table or DICOM tags, such as "sex" or "age:40,65". With
            `labels` it may also be a column, a dict of columns or a DataFrame, in their order.
        per: Gives the images of a patient, a study or a lesion one result, like `predict_groups`.

    Returns:
        The figures, with their intervals. It draws itself in a notebook, and has `save_report`,
        `save_scores` and `curves`.
    """
    if per not in get_args(Per):
        raise InputError(f"`per` is one of {', '.join(get_args(Per))}, and not '{per}'.")
    candidate, (data, attributes) = open_model(model), attributes_given(by, data)
    labelled = open_labelled(data, labels, patients, split, layout, candidate.manifest)
    attributes = attributes or attributes_named(by, labelled, layout)
    models = {"candidate": runner(candidate), **rivals(candidate, source, in_use)}
    unit = None if per == "image" else per
    found = titled(run_models(models, labelled, split == "val", unit).comparison(), source)
    files = hashes({"candidate": model, "source": source, "in_use": in_use})
    found = found.by(attributes).recorded("evaluate", files, **reading(split, layout, unit))
    return found.model_copy(update={"name": Path(model).name if is_path(model) else None})


def hashes(models: "Mapping[Role, AnyModel | None]") -> dict[Role, str | None]:
    """Of their files. A bundle in memory has none."""
    return {
        role: sha256_of(Path(model)) if is_path(model) else getattr(model, "digest", None)
        for role, model in models.items()
    }


def reading(
    split: str | None, layout: Layout | None, per: str | None = None
) -> dict[str, JsonValue]:
    """The settings that chose and labelled the images, without their folder."""
    given = {"split": split, "per": per, **asdict(layout or Layout()), "images": None}
    return {k: list(v) if isinstance(v, tuple) else v for k, v in given.items() if v or v is False}


def titled(comparison: Comparison, source: "AnyModel | None") -> Comparison:
    """The head inside a site's bundle has been trained there, so that is not quite the source."""
    if source is not None:
        return comparison
    return comparison.model_copy(update={"titles": {**TITLES, "source": TITLES["shared"]}})


def open_labelled(
    data: Images,
    labels: Labels | None,
    patients: Iterable[object] | None,
    split: str | None,
    layout: Layout | None,
    manifest: Manifest,
) -> ImageTable:
    """With no `split`, the test split of data that has splits of its own, and else all of it."""
    table = table_of(data, labels, patients, layout, manifest.split_rule, manifest)
    if not table.origin and split not in (None, "all"):
        raise InputError("`split` chooses among a label table's rows, and `labels` is a list.")
    return to_score(table, split or ("test" if table.has_own_splits else "all"))


def open_model(model: AnyModel) -> "Predictor | Bundle":
    """An ONNX file is scored without torch."""
    if isinstance(model, Predictor):
        return model
    return Predictor(model) if is_path(model) and not is_bundle(Path(model)) else open_bundle(model)


def runner(model: "Predictor | Bundle") -> Model:
    if isinstance(model, Predictor):
        return model
    from locum.common.model.network import BundleRunner

    return BundleRunner(model)


def rivals(
    candidate: "Predictor | Bundle", source: "AnyModel | None", in_use: "AnyModel | None"
) -> dict[Role, Model]:
    if source is None and not isinstance(candidate, Predictor) and candidate.manifest.adapted_to:
        source = candidate.travelling()
    given: dict[Role, AnyModel | None] = {"source": source, "in_use": in_use}
    return {role: runner(open_model(model)) for role, model in given.items() if model is not None}
