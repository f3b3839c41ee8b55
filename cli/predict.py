"""`locum predict`."""

import argparse
import logging
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from locum.cli.parsing import Commands, add_command, add_provider
from locum.cli.printing import print_predictions
from locum.common.errors import InputError
from locum.common.system.extras import require

if TYPE_CHECKING:
    from locum.export import Prediction, Predictor

log = logging.getLogger(__name__)


def register(commands: Commands) -> None:
    parser = add_command(commands, "predict", predict)
    parser.add_argument("model", type=Path, metavar="model.onnx", help="the model to run")
    parser.add_argument(
        "paths", type=Path, nargs="+", metavar="PATH", help="images, folders or wildcards"
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="a .csv or .jsonl file, or - for JSON Lines on standard output (default: a table)",
    )
    parser.add_argument("--heat-maps", type=Path, metavar="DIR", help="also write heat maps")
    parser.add_argument(
        "--dicom-out", type=Path, metavar="DIR", help="also write a report for each DICOM image"
    )
    add_provider(parser)


def predict(arguments: argparse.Namespace) -> int:
    """Classify images with an ONNX model."""
    # NumPy has no matrix to multiply here, yet would start a spinning thread on every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    from locum.common.data.folders import expand
    from locum.common.data.outputs import check_outputs
    from locum.common.model.manifest import NOTICE
    from locum.common.system.progress import track
    from locum.export import Predictor, tables

    out = arguments.out
    writers = {".csv": tables.write_csv, ".jsonl": tables.write_json_lines}
    if out and str(out) != "-":
        if out.suffix.lower() not in writers:
            is_input = out.resolve() == arguments.model.resolve()
            problem = f"{out} is also an input" if is_input else f"{out.name} cannot be written"
            raise InputError(f"{problem}. Name the file {out.stem}.csv or {out.stem}.jsonl.")
        folders = [arguments.heat_maps, arguments.dicom_out]
        if any(folder and folder.resolve().is_relative_to(out.resolve()) for folder in folders):
            raise InputError(f"{out} cannot be both a table and a folder. Give each its own name.")
        check_outputs([out], [arguments.model, *arguments.paths])
    if arguments.dicom_out:
        require("dicom")
    predictor, counts = Predictor(arguments.model, arguments.provider), Counter[str]()
    # The folders are walked twice, so that no list of their files is held.
    if not (total := sum(1 for _ in expand(arguments.paths))):
        raise InputError(f"There is no image in {', '.join(map(str, arguments.paths))}.")
    results = predictor.predict(expand(arguments.paths))
    results = _with_extras(results, predictor, arguments, counts)

    if not out:
        print_predictions(predictor.manifest, results)
    elif str(out) == "-":
        sys.stdout.writelines(tables.json_lines(predictor, results))
    else:
        writers[out.suffix.lower()](out, predictor, track(results, "Predicting", total))
        print(f"Wrote {counts['rows']} rows to {out}")
    for kind, folder in (("heat maps", arguments.heat_maps), ("reports", arguments.dicom_out)):
        if folder:
            log.info("Wrote %d %s to %s", counts[kind], kind, folder)
    manifest = predictor.manifest
    log.info("Model %s. %s", predictor.version, manifest.standing)
    for name, alert in manifest.alerts.items():
        log.info("Alert for %s. %s", manifest.title(name), alert)
    log.info(NOTICE)
    return 1 if counts["failures"] else 0


def _with_extras(
    results: Iterable["Prediction"],
    predictor: "Predictor",
    arguments: argparse.Namespace,
    counts: Counter[str],
) -> Iterator["Prediction"]:
    """Write what goes with each result, and count."""
    from dataclasses import replace

    from locum.common.data.errors import ImageError
    from locum.export.heat_maps import write_heat_maps

    for result in results:
        try:
            if arguments.heat_maps and not result.error:
                counts["heat maps"] += write_heat_maps(arguments.heat_maps, predictor, result)
            if arguments.dicom_out and not result.error:
                from locum.export.structured_report import write_report

                counts["reports"] += bool(write_report(arguments.dicom_out, predictor, result))
        except ImageError as error:
            result = replace(result, error=error.cause)
        if result.error and arguments.out:
            log.warning("%s: %s", result.path, result.error)
        counts.update(rows=1, failures=bool(result.error))
        yield result
