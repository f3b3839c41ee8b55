"""A table's cells as text, from a CSV file or a workbook."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path

from locum.common.data.errors import DataError
from locum.common.data.text import MAX_TEXT_BYTES, read_text

# Each line's number and its cells.
Lines = Iterator[tuple[int, list[str]]]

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
            sheets = []
            for sheet in load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some programs state a wrong size.
                rows = enumerate(sheet.iter_rows(values_only=True), 1)
                lines = [
                    (n, list(map(_text, row))) for n, row in rows if any(c is not None for c in row)
                ]
                if sheet.sheet_state == "visible":
                    sheets.append((sheet.title, iter(lines)))
            return list(sheets)
    except DataError:
        raise
    except Exception as error:  # openpyxl raises many kinds for a damaged file.
        cause = getattr(error, "strerror", None) or "it is damaged, or has a password"
        raise DataError(f"Cannot read the workbook {path}: {cause}.") from error


def _text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell).strip()
