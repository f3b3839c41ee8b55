"""Label tables, as spreadsheets and people save them."""

import csv
import io
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from locum.common.data.errors import DataError
from locum.common.data.splits import Split, parse_split
from locum.common.data.text import fold, read_text

# The names that each column goes by, the preferred one first.
COLUMN_NAMES = {
    "image": ("image", "imageid", "imgid", "isicid", "imagename", "path", "file", "filename"),
    "label": ("label", "dx", "diagnosis", "diagnostic", "class"),
    "group": ("group", "groupid"),
    "patient": ("patientid", "patient", "patientno", "patientnumber", "subjectid", "subject"),
    "lesion": ("lesionid", "lesion", "caseid"),
    "split": ("split", "set", "subset", "partition"),
}
_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 30
_BLANKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "-"})


@dataclass(frozen=True)
class Row:
    """One line of a table. A cell that is blank, or has no column, is the empty string."""

    line: int
    image: str
    label: str
    group: str
    split: str


def read_table(path: Path) -> list[Row]:
    """The rows below the first line that names an image column and a label column."""
    text = read_text(path)
    try:
        for separator in _SEPARATORS:
            lines = csv.reader(
                io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True
            )
            for header in islice(lines, _MAX_TITLE_ROWS):
                if columns := _find_columns(header, path):
                    rows = (_row(cells, lines.line_num, header, columns, path) for cells in lines)
                    return [row for row in rows if row]
    except csv.Error as error:
        raise DataError(f"{path} is not a valid table: {error}.") from error
    raise DataError(
        f"{path} has no header with an image column and a label column. "
        "Name the two columns 'image' and 'label'."
    )


def row_splits(rows: list[Row], path: Path) -> dict[Row, Split | None]:
    """Either every row has a split, or none has."""
    splits = {row: parse_split(row.split) for row in rows}
    if any(row.split for row in rows) and (odd := next((r for r in rows if not splits[r]), None)):
        raise DataError(
            f"{path}, line {odd.line}: the split is '{odd.split}'. Write train, val or test."
        )
    return splits


def _find_columns(header: list[str], path: Path) -> dict[str, int] | None:
    names = [re.sub(r"[\W_]", "", fold(cell)) for cell in header]
    found = {
        role: next((alias for alias in aliases if alias in names), None)
        for role, aliases in COLUMN_NAMES.items()
    }
    if not (found["image"] and found["label"]):
        return None
    for name in found.values():
        if name and names.count(name) > 1:
            raise DataError(f"{path} has two columns named '{name}'. Rename or remove one.")
    return {role: names.index(name) for role, name in found.items() if name}


def _row(
    cells: list[str], line: int, header: list[str], columns: dict[str, int], path: Path
) -> Row | None:
    cells = [cell.strip() for cell in cells]
    if not any(cells) or cells == [cell.strip() for cell in header]:
        return None
    if any(cells[len(header) :]):
        raise DataError(
            f"{path}, line {line}: more cells than the header has. "
            "Put quotes around a value that holds the separator."
        )

    def cell(role: str) -> str:
        value = cells[columns[role]] if columns.get(role, len(cells)) < len(cells) else ""
        if "\n" in value:
            raise DataError(f"{path}, line {line}: the {role} spans lines. Is a quote unclosed?")
        return "" if fold(value) in _BLANKS else value

    roles = ("group", "patient", "lesion")
    group = next((f"{role} {cell(role)}" for role in roles if cell(role)), "")
    return Row(line, cell("image"), cell("label"), group, cell("split"))
