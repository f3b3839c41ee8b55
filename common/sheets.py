"""CSV files that open correctly in a spreadsheet, with their text kept as text."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from locum.common.files import replacing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")

Cell = str | Path | float | None


def write_sheet(path: Path, header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Row by row, in UTF-8 with the byte-order mark that Excel needs."""
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        table = csv.writer(file)
        table.writerow(map(_text, header))
        table.writerows(map(_text, row) for row in rows)


def _text(cell: Cell) -> str:
    if isinstance(cell, int | float):
        return f"{cell:.7g}"
    text = "" if cell is None else str(cell)
    # "./" keeps such a path both text and valid.
    escape = "./" if isinstance(cell, Path) else "'"
    return escape + text if text.startswith(_FORMULA_STARTS) else text
