"""CSV files that open correctly in a spreadsheet, with their text kept as text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from locum.common.data.mangling import would_be_changed
from locum.common.system.files import spooling

Cell = str | Path | float | bool | list[str] | None

# No locale takes a DICOM UID for a number or a date, so it needs no apostrophe.
_UID = re.compile(r"[012]\.\d\d?\.(\d+(\.\d+)+|\d{5,})")


def write_sheet(path: Path, header: Sequence[str], rows: Iterable[Iterable[Cell]]) -> None:
    """Row by row, in UTF-8 with the byte-order mark that Excel needs."""
    with spooling(path, "utf-8-sig") as file:
        file.write(as_line(header))
        file.writelines(map(as_line, rows))


def as_line(cells: Iterable[Cell]) -> str:
    csv.writer(line := io.StringIO()).writerow(map(_text, cells))
    return line.getvalue()


def _text(cell: Cell) -> str:
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, int | float):
        return f"{cell:.7g}"
    if isinstance(cell, Path):  # "./" keeps such a path both text and valid.
        name = str(cell)
        return f"./{name}" if would_be_changed(name) and not cell.is_absolute() else name
    text = "; ".join(cell) if isinstance(cell, list) else cell or ""
    return f"'{text}" if would_be_changed(text) and not _UID.fullmatch(text) else text
