"""`locum predict`."""

import argparse
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from locum.cli.parsing import Commands, add_command
from locum.cli.printing import print_table
from locum.common.errors import InputError

if TYPE_CHECKING:
    from locum.export import Prediction

log = logging.getLogger(__name__)


def register(commands: Commands) -> None:
    parser = add_command(commands, "predict", predict)
    parser.add_argument("model", type=Path, metavar="model.onnx")
    parser.add_argument(
        "paths", type=Path, nargs="+", metavar="PATH", help="images, or folders of them"
    )
    parser.add_argument("--out", type=Path, metavar="FILE.csv", help="default: print a table")


def predict(arguments: argparse.Namespace) -> int:
    """Classify images with an ONNX model."""
    from locum.common.data.folders import walk_images
    from locum.common.files import check_writable
    from locum.common.manifest import NOTICE
    from locum.common.progress import track
    from locum.export import Predictor
    from locum.export.tables import write_csv

    if arguments.out and arguments.out.suffix.lower() in (".json", ".jsonl", ".xlsx"):
        raise InputError(f"Predictions are written as CSV. Name the file {arguments.out.stem}.csv.")
    predictor = Predictor(arguments.model)
    files = [
        f for path in arguments.paths for f in (walk_images(path) if path.is_dir() else [path])
    ]
    if not files:
        raise InputError(f"There is no image in {', '.join(map(str, arguments.paths))}.")
    failures = 0

    def noting_failures(rows: Iterable["Prediction"]) -> Iterator["Prediction"]:
        nonlocal failures
        for row in rows:
            if row.error:
                failures += 1
                log.warning("%s: %s", row.path, row.error)
            yield row

    rows = noting_failures(track(predictor.predict(files), "Predicting", len(files)))
    if arguments.out:
        check_writable(arguments.out, arguments.model, *files)
        write_csv(arguments.out, predictor.classes, rows)
        print(f"Wrote {len(files)} rows to {arguments.out}")
    else:
        print_table(
            ["path", "prediction", "note", "confidence"],
            [
                [
                    r.path,
                    r.prediction,
                    r.error or r.flag or "",
                    r.confidence and f"{r.confidence:.2f}",
                ]
                for r in rows
            ],
            text_columns=3,
        )
    log.info(NOTICE)
    return 1 if failures else 0
