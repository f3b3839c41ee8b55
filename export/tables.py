"""Predictions as a table."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from locum.common.sheets import Cell, write_sheet
from locum.export.predictor import Prediction


def write_csv(path: Path, classes: Sequence[str], predictions: Iterable[Prediction]) -> None:
    def cells(row: Prediction) -> list[Cell]:
        shares = map(row.probabilities.get, classes)
        return [row.path, row.prediction, row.confidence, *shares, row.flag, row.error]

    header = ["path", "prediction", "confidence", *(f"p_{c}" for c in classes), "flag", "error"]
    write_sheet(path, header, map(cells, predictions))
