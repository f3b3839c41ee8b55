"""Writing a model for workstations."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from locum.arguments import (
    By,
    FilePath,
    Labels,
    attributes_given,
    attributes_named,
    is_path,
    open_bundle,
    paths_among,
)
from locum.common.data.images import Images
from locum.common.data.layout import Layout
from locum.common.data.outputs import check_outputs
from locum.common.data.pairing import unpacked
from locum.common.data.series import as_cases
from locum.common.errors import InputError
from locum.common.model.bundle import Bundle
from locum.common.scoring.alerts import checked_choices, with_choices
from locum.common.scoring.comparison import Comparison
from locum.common.system.files import write_file
from locum.evaluation import AnyModel, hashes, open_labelled, reading, rivals, titled
from locum.export import Predictor
from locum.export.writing import onnx_file
from locum.export.writing.card import card_path, model_card
from locum.export.writing.int8 import read_sample
from locum.export.writing.validation import Validator


@dataclass(frozen=True)
class Export:
    """What `export_onnx` gives."""

    path: Path
    card: Path
    predictor: Predictor  # the file, as a workstation loads it
    difference: float  # the largest, of an fp32 probability from PyTorch's
    comparison: Comparison | None  # on the images that validated it
    unreadable: int  # images

    def _repr_html_(self) -> str | None:
        return self.comparison._repr_html_() if self.comparison else None


def export_onnx(
    model: FilePath | Bundle,
    out: FilePath,
    *,
    int8: Images | None = None,
    validate: Images | None = None,
    labels: Labels | None = None,
    patients: Iterable[object] | None = None,
    split: str | None = None,
    layout: Layout | None = None,
    source: "AnyModel | None" = None,
    in_use: "AnyModel | None" = None,
    by: By = (),
    site: str | None = None,
    alerts: Mapping[str, float] | None = None,
    recalibrate: bool = True,
    intended_use: str | None = None,
) -> Export:
    """Write a bundle as one ONNX file, checked against PyTorch, with a model card beside it.

    Args:
        model: A bundle, or its path.
        out: The ONNX file.
        int8: A folder or a list of the site's images, with which to quantise it.
        validate: Labelled data, as `evaluate` takes it. It gives the model its figure, sets its
            alerts and recalibrates its probabilities.
        labels: As for `evaluate`.
        patients: As for `evaluate`.
        split: By default the test split of data that has splits of its own, and else all of it.
        layout: As for `evaluate`.
        source: As for `evaluate`.
        in_use: As for `evaluate`.
        by: As for `evaluate`.
        site: Whose data `validate` is, by default the site that the model was adapted to.
        alerts: The site's choice of sensitivity, by class. 0 switches an alert off.
        recalibrate: Turn it off where the classes are not as common in the data as among the
            site's patients.
        intended_use: A text for the model card.

    Returns:
        The files' paths, a `predictor` that runs the model, and with `validate` a `comparison`.
    """
    path, card = Path(out), card_path(Path(out))
    given = (model, int8, validate, labels, source, in_use, layout and layout.images)
    check_outputs([path, card], paths_among(*given))
    bundle = open_bundle(model)
    choices = checked_choices(alerts or {}, bundle.classes)

    validator = None
    if validate is None:
        _refuse_unused(
            labels=labels is not None,
            patients=patients is not None,
            split=split,
            layout=layout not in (None, Layout()),
            source=source,
            in_use=in_use,
            by=hasattr(by, "items") or by,
            site=site,
            alerts=any(choices.values()),
            recalibrate=not recalibrate,
        )
        bundle = bundle.described(alerts=with_choices(bundle.manifest, choices).alerts)
    else:
        validate, attributes = attributes_given(by, validate)
        labelled = open_labelled(validate, labels, patients, split, layout, bundle.manifest)
        attributes = attributes or attributes_named(by, labelled, layout)
        name = site or bundle.manifest.adapted_to or _folder_name(validate)
        validator = Validator(labelled, rivals(bundle, source, in_use), name, choices, recalibrate)
    sample, unreadable = None, 0
    if int8 is not None:
        cases = as_cases(unpacked(int8), bundle.manifest.volumes)
        sample, errors = read_sample(list(cases), bundle.manifest.form)
        unreadable = len(errors)

    bundle = bundle.described(intended_use=intended_use)
    written, difference = onnx_file.export_onnx(bundle, path, sample, validator)
    if comparison := validator.comparison if validator else None:
        files = hashes({"candidate": written, "source": source, "in_use": in_use})
        comparison = (
            titled(comparison, source).by(attributes).model_copy(update={"name": path.name})
        )
        comparison = comparison.recorded("this report", files, **reading(split, layout))
    write_file(card, model_card(written.manifest, path.name, written.digest, comparison))
    unreadable += comparison.left_out.unreadable if comparison else 0
    return Export(path, card, written, difference, comparison, unreadable)


def _refuse_unused(**given: object) -> None:
    if names := [name for name, value in given.items() if value]:
        raise InputError(
            f"Without labelled data to validate on, nothing would use {', '.join(names)}. "
            "Give it with --validate."
        )


def _folder_name(data: Images) -> str:
    if not is_path(data):
        raise InputError("Name the `site` whose images these are. It is shown with the figure.")
    path = Path(data).resolve()
    return (path if path.is_dir() else path.parent).name
