"""A table's cells as text, from a CSV file or a workbook."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from locum.common.data.errors import DataError
from locum.common.data.text import MAX_TEXT_BYTES, read_text

# Each line's number and its cells.
Lines = Iterator[tuple[int, list[str]]]

_MERGE = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_SEPARATORS = ",;\t|"


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def readings(path: Path) -> Iterator[tuple[str, Lines]]:
    """Each sheet of a workbook by name, or a text file as each separator would split it."""
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise DataError(f"{path} is in a format that Locum does not read. Save it as xlsx or CSV.")
    if is_workbook(path):
        yield from _sheets(path)
        return
    text = read_text(path)
    for separator in _SEPARATORS:
        yield separator, _split(text, separator, path)


def _split(text: str, separator: str, path: Path) -> Lines:
    lines = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        for cells in lines:
            inner = (part for cell in cells for part in cell.split("\n")[1:])
            if any(part.count(separator) >= len(cells) - 1 > 0 for part in inner):
                raise DataError(
                    f"{path}: the cell that ends on line {lines.line_num} spans lines that look "
                    "like rows. Is a quote unclosed?"
                )
            yield lines.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise DataError(f"{path} is not a valid table: {error}.") from error


def _sheets(path: Path) -> list[tuple[str, Lines]]:
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_TEXT_BYTES:
                raise DataError(f"{path} unpacks to more than {MAX_TEXT_BYTES // 2**20} MB.")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # of styles
            sheets = load_workbook(file, read_only=True, data_only=True).worksheets
            return [(s.title, _lines(s)) for s in sheets if s.sheet_state == "visible"]
    except DataError:
        raise
    except Exception as error:  # openpyxl raises many kinds for a damaged file.
        cause = getattr(error, "strerror", None) or "it is damaged, or has a password"
        raise DataError(f"Cannot read the workbook {path}: {cause}.") from error


def _lines(sheet: Any) -> Lines:
    """A cell that is merged over several rows stands in each."""
    from openpyxl.utils import range_boundaries

    sheet.reset_dimensions()  # Some programs state a wrong size.
    rows = enumerate(sheet.iter_rows(values_only=True), 1)
    lines = {n: list(map(_text, row)) for n, row in rows if any(cell is not None for cell in row)}
    # openpyxl reads merges only where it loads every cell, which takes far more memory.
    with sheet._get_source() as source:
        merges = _MERGE.findall(source.read())
    for merge in merges:
        column, top, _, bottom = (bound or 1 for bound in range_boundaries(merge.decode()))
        value = "".join(lines.get(top, [])[column - 1 : column])
        for number in range(top + 1, min(bottom, top + len(lines)) + 1):
            if value and (cells := lines.get(number)):
                cells += [""] * (column - len(cells))
                cells[column - 1] = value
    return iter(lines.items())


def _text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell).strip()
