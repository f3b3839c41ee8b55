"""Predictions as a table."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from locum.common.files import replacing
from locum.export.predictor import Prediction

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_csv(path: Path, classes: Sequence[str], predictions: Iterable[Prediction]) -> None:
    """UTF-8 with the byte-order mark that Excel needs."""
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        table = csv.writer(file)
        shares = [f"p_{name}" for name in classes]
        table.writerow(["path", "prediction", "confidence", *shares, "flag", "error"])
        for row in predictions:
            numbers = [row.confidence, *(row.probabilities.get(name) for name in classes)]
            cells = ["" if number is None else f"{number:.7g}" for number in numbers]
            name = str(row.path)
            # "./" keeps such a path both text and valid.
            name = f"./{name}" if name.startswith(_FORMULA_STARTS) else name
            table.writerow([name, _text(row.prediction), *cells, row.flag, _text(row.error)])


def _text(cell: str | None) -> str | None:
    """Keep a spreadsheet from reading a cell as a formula."""
    return f"'{cell}" if cell and cell.startswith(_FORMULA_STARTS) else cell
