"""A table's cells as text, from a CSV file or a workbook."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from locum.common.data.errors import DataError
from locum.common.data.text import read_text

# Each line's number and its cells.
Lines = Iterator[tuple[int, list[str]]]

UNREAD_WORKBOOKS = (".xls", ".ods", ".numbers")
_SEPARATORS = ",;\t|"


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def readings(path: Path) -> Iterator[tuple[str, Lines]]:
    """Each sheet of a workbook by name, or a text file as each separator would split it."""
    if path.suffix.lower() in UNREAD_WORKBOOKS:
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


def _sheets(path: Path) -> Iterator[tuple[str, Lines]]:
    from locum.common.data.workbooks import read_sheets  # openpyxl is slow to import.

    return ((name, iter(lines.items())) for name, lines in read_sheets(path).items())
