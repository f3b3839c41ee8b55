"""`locum predict`."""

import logging
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from locum.cli.flags import Provider
from locum.common.errors import InputError
from locum.common.system.extras import require

if TYPE_CHECKING:
    from locum.common.data.grouping import Unit
    from locum.export import Prediction, Predictor

log = logging.getLogger(__name__)


def predict(
    model: Path,
    paths: list[Path],
    /,
    *,
    out: Path | None = None,
    per: Literal["image", "patient", "study", "lesion", "folder"] = "image",
    table: Path | None = None,
    heat_maps: Path | None = None,
    dicom_out: Path | None = None,
    provider: Provider = None,
) -> int:
    """Classify images with an ONNX model.

    Args:
        model: The ONNX model to run.
        paths: Images, folders or wildcards.
        out: A .csv or .jsonl file, or - for JSON Lines on standard output (default: a table).
        per: What gets one result, from all its images.
        table: It says whose each image is (default: a folder's labels.csv, or else DICOM).
        heat_maps: Also write heat maps, to this folder.
        dicom_out: Also write a report for each DICOM image, to this folder.
    """
    # NumPy has no matrix to multiply here, yet would start a spinning thread on every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    from locum.common.data.folders import expand
    from locum.common.data.outputs import check_outputs
    from locum.common.data.series import as_cases
    from locum.common.model.manifest import NOTICE
    from locum.common.system.progress import track
    from locum.export import Predictor, tables

    writers = {".csv": tables.write_csv, ".jsonl": tables.write_json_lines}
    if out and str(out) != "-":
        if out.suffix.lower() not in writers:
            is_input = out.resolve() == model.resolve()
            problem = f"{out} is also an input" if is_input else f"{out.name} cannot be written"
            raise InputError(f"{problem}. Name the file {out.stem}.csv or {out.stem}.jsonl.")
        folders = [heat_maps, dicom_out]
        if any(folder and folder.resolve().is_relative_to(out.resolve()) for folder in folders):
            raise InputError(f"{out} cannot be both a table and a folder. Give each its own name.")
        check_outputs([out], [model, table, *paths])
    unit = None if per == "image" else per
    if table and unit in (None, "folder"):
        raise InputError("--table goes with --per patient, --per study or --per lesion.")
    if unit and (heat_maps or dicom_out):
        raise InputError("Heat maps and reports are of single images. Write them without --per.")
    if dicom_out:
        require("dicom")
    predictor, counts = Predictor(model, provider), Counter[str]()
    volumes = predictor.manifest.volumes
    # The folders are walked twice, so that no list of their files is held.
    if not (total := sum(1 for _ in as_cases(expand(paths), volumes))):
        raise InputError(f"There is no image in {', '.join(map(str, paths))}.")
    images = as_cases(expand(paths), volumes)
    results = _per(unit, predictor, images, paths, table) if unit else predictor.predict(images)
    results = _with_extras(results, predictor, heat_maps, dicom_out, counts, warns=bool(out))

    if not out:
        sys.stdout.writelines(tables.text_lines(predictor, results, unit))
    elif str(out) == "-":
        sys.stdout.writelines(tables.json_lines(predictor, results, unit))
    else:
        results = results if unit else track(results, "Predicting", total)
        writers[out.suffix.lower()](out, predictor, results, unit)
        print(f"Wrote {counts['rows']} rows to {out}")
    for kind, folder in (("heat maps", heat_maps), ("reports", dicom_out)):
        if folder:
            log.info("Wrote %d %s to %s", counts[kind], kind, folder)
    if counts["foreign"]:
        log.warning(
            "Not classified, and in need of review: %d of %d %s. They seem to be of another "
            "kind than the model knows, which does not mean that they are normal.",
            counts["foreign"],
            counts["rows"],
            "results" if unit else "images",
        )
        if not predictor.manifest.adapted_to:
            log.warning("If only their camera is new to it, adapt the model with `locum adapt`.")
    manifest = predictor.manifest
    log.info("Model %s. %s", predictor.version, manifest.standing)
    for name, alert in manifest.alerts.items():
        log.info("Alert for %s. %s", manifest.title(name), alert)
    log.info(NOTICE)
    return 1 if counts["failures"] else 0


def _per(
    unit: "Unit",
    predictor: "Predictor",
    images: Iterable[Path],
    paths: list[Path],
    table: Path | None,
) -> Iterator["Prediction"]:
    from locum.common.data.opening import label_table_of
    from locum.export import predict_groups

    folders = [path for path in paths if path.is_dir() and unit != "folder"]
    tables = [table] if table else list(filter(None, map(label_table_of, folders)))
    folder = folders[0] if table and len(folders) == 1 else None
    return iter(predict_groups(predictor, list(dict.fromkeys(images)), unit, tables, folder))


def _with_extras(
    results: Iterable["Prediction"],
    predictor: "Predictor",
    heat_maps: Path | None,
    dicom_out: Path | None,
    counts: Counter[str],
    warns: bool,
) -> Iterator["Prediction"]:
    """Write what goes with each result, and count."""
    from dataclasses import replace

    from locum.common.data.errors import ImageError
    from locum.export.heat_maps import write_heat_maps

    for result in results:
        try:
            if heat_maps and not result.error:
                counts["heat maps"] += write_heat_maps(heat_maps, predictor, result)
            if dicom_out and not result.error:
                from locum.export.structured_report import write_report

                counts["reports"] += bool(write_report(dicom_out, predictor, result))
        except ImageError as error:
            result = replace(result, error=error.cause)
        if result.error and warns:
            log.warning("%s: %s", result.path, result.error)
        counts.update(rows=1, failures=bool(result.error), foreign=result.foreign)
        yield result
