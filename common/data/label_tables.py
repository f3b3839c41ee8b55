"""Label tables, as publishers, spreadsheets and people save them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

from locum.common.data.cells import Lines, is_workbook, readings
from locum.common.data.columns import COLUMN_NAMES, MAX_TITLE_ROWS, column_key
from locum.common.data.errors import DataError
from locum.common.data.layout import Layout
from locum.common.data.mangling import BLANKS, restored
from locum.common.data.table import Line
from locum.common.data.text import MAX_CELLS, fold, id_key

_MARKED = re.compile(r"1([.,]0*)?(e\+?0+)?|true|yes|x")
_UNMARKED = re.compile(r"0([.,]0*)?(e[+-]?\d+)?|false|no|")
_IDS = Line._fields[4:]


@dataclass(frozen=True)
class _Header:
    cells: list[str]
    columns: dict[str, int]  # by role
    marks: list[int]  # one column for each class, where there is no label column
    wanted: dict[int, str]  # the values that a row must have
    has_zeros: bool = False

    @cached_property
    def width(self) -> int:
        """Up to the last column that is read."""
        return 1 + max([*self.columns.values(), *self.marks, *self.wanted])


def read_lines(path: Path, layout: Layout | None = None) -> list[Line]:
    """Those below the header, with their labels mapped. A label that is left out is blank."""
    layout = layout or Layout()
    header, lines = _find_header(path, layout)
    body = list(lines)
    if len(header.marks) * len(body) > MAX_CELLS:
        raise DataError(f"{path} has more than {MAX_CELLS // 10**6} million cells of marks.")
    # Where zeros are written out, a row with nothing in it has yet to be labelled.
    marks = (fold(cells[i]) for _, cells in body for i in header.marks if i < len(cells))
    if any(mark and _UNMARKED.fullmatch(mark) for mark in marks):
        header = replace(header, has_zeros=True)
    found = list(_parsed(body, header, layout, path))
    if header.wanted and not found:
        raise DataError(f"{path} has no row with the values {dict(layout.where)}.")
    classes = layout.map_labels((line.label for line in found if line.image and line.label), path)
    return [
        line if (name := classes.get(line.label, "")) == line.label else line._replace(label=name)
        for line in found
    ]


def read_columns(path: Path, layout: Layout | None = None) -> dict[str, dict[int, str]]:
    """Every column's cells as they are written, by the number of their line."""
    header, lines = _find_header(path, layout or Layout())
    body = list(lines)
    return {
        name: {number: cells[column] for number, cells in body if column < len(cells)}
        for column, name in enumerate(header.cells)
        if name
    }


def _find_header(path: Path, layout: Layout) -> tuple[_Header, Lines]:
    """The first line that names an image column and a label column, or else columns of marks."""
    widest: list[str] = []
    for by_marks in (False, True):
        found = {}
        for name, lines in readings(path):
            for _, cells in islice(lines, MAX_TITLE_ROWS):
                widest = max(widest, [cell for cell in cells if cell], key=len)
                if header := _as_header(cells, layout, by_marks, path):
                    found[name] = header, lines
                    break
            if found and not is_workbook(path):
                break
        if len(found) > 1:
            raise DataError(
                f"{path} has labels on the sheets {', '.join(found)}. Keep or show one."
            )
        if found:
            return found.popitem()[1]
    if not widest:
        raise DataError(f"{path} is empty.")
    given = [layout.image_column, *layout.label_columns, layout.group_column, *layout.where]
    missing = [name for name in given if name and column_key(name) not in map(column_key, widest)]
    problem = f"column '{missing[0]}'" if missing else "header with an image and a label column"
    raise DataError(f"{path} has no {problem}. {_advice(widest)}")


def _advice(columns: Sequence[str]) -> str:
    return (
        f"Its columns seem to be: {', '.join(columns[:40])[:800]}. Name the right ones with "
        "--image-column and --label-column, or in the study file."
    )


def _as_header(cells: list[str], layout: Layout, by_marks: bool, path: Path) -> _Header | None:
    names = list(map(column_key, cells))
    given = {"image": layout.image_column, "group": layout.group_column}
    given["label"] = layout.label_columns[0] if len(layout.label_columns) == 1 else None
    named = [
        column_key(name) for name in (*given.values(), *layout.label_columns, *layout.where) if name
    ]
    aliases = {
        role: [column_key(name)]
        if (name := given.get(role))
        else [n for n in usual if n not in named]
        for role, usual in COLUMN_NAMES.items()
    }
    found = {role: next((n for n in known if n in names), "") for role, known in aliases.items()}
    if not (found["image"] and set(named) <= set(names)):
        return None
    marks = [names.index(column_key(name)) for name in layout.label_columns]
    if len(marks) < 2:
        others = [
            i for i, name in enumerate(names) if name and name not in (*found.values(), *named)
        ]
        marks = others if by_marks and not found["label"] else []
        if not found["label"] and len(marks) < 2:
            return None
    counts = Counter(names)
    for name in filter(None, (*found.values(), *named, *(names[i] for i in marks))):
        if counts[name] > 1:
            raise DataError(f"{path} has two columns named '{name}'. Rename or remove one.")
    columns = {role: names.index(name) for role, name in found.items() if name}
    wanted = {names.index(column_key(name)): id_key(value) for name, value in layout.where.items()}
    return _Header(cells, columns, marks, wanted)


def _parsed(
    body: Iterable[tuple[int, list[str]]], header: _Header, layout: Layout, path: Path
) -> Iterator[Line]:
    image_of, label_of, *ids = (_reader(role, header, layout) for role in ("image", "label", *_IDS))
    wanted = header.wanted.items()
    for number, cells in body:
        if not any(cells) or cells == header.cells:
            continue
        try:
            if any(cells[len(header.cells) :]) and not is_workbook(path):
                raise ValueError(
                    "more cells than the header has. "
                    "Put quotes around a value that holds the separator."
                )
            cells = cells + [""] * (header.width - len(cells))
            if wanted and any(id_key(cells[column]) != value for column, value in wanted):
                continue
            image, label = image_of(cells), label_of(cells)
            written = cells[header.columns["label"]] if "label" in header.columns else ""
            if header.marks:
                label = _marked(cells, header, layout) if image else ""
            elif not written:
                label = layout.unmarked or ""
            yield Line(number, label, "" if label else written, image, *[of(cells) for of in ids])
        except ValueError as error:
            raise DataError(f"{path}, line {number}: {error}") from error


def _reader(role: str, header: _Header, layout: Layout) -> Callable[[list[str]], str]:
    """From a line's cells to the value of one column. Most values repeat, and are checked once."""
    if (column := header.columns.get(role)) is None:
        return lambda _: ""

    @cache
    def value(written: str) -> str:
        if "\n" in written:
            raise ValueError(f"the {role} spans lines. Is a quote unclosed?")
        if role == "label" and layout.names(written):
            return written
        try:
            return "" if fold(written) in BLANKS else restored(written, is_label=role == "label")
        except ValueError as error:
            raise ValueError(f"'{header.cells[column]}' holds '{written}', {error}.") from error

    return lambda cells: value(cells[column])


def _marked(cells: list[str], header: _Header, layout: Layout) -> str:
    """The name of the one column that has a mark."""
    values = {header.cells[column]: fold(cells[column]) for column in header.marks}
    marked = [name for name, value in values.items() if _MARKED.fullmatch(value)]
    for name, value in values.items():
        if name not in marked and not _UNMARKED.fullmatch(value):
            raise ValueError(
                f"there is no label column, and '{name}' holds '{value[:40]}', not 0 or "
                "1. --label-column may be repeated, for each class's column. "
                + _advice([cell for cell in header.cells if cell])
            )
    if len(marked) > 1:
        raise ValueError(
            f"both {marked[0]} and {marked[1]} are marked. If one is not a class, name "
            "each class's column with --label-column."
        )
    if marked:
        return marked[0]
    if not any(values.values()) and (header.has_zeros or not layout.unmarked):
        return ""
    if layout.unmarked and header.has_zeros and not all(values.values()):
        raise ValueError("no class is marked, and a cell is empty. Fill it in.")
    if layout.unmarked:
        return layout.unmarked
    raise ValueError(
        f"none of {', '.join(values)} is marked. Name the class of such rows with "
        "--unmarked, or `unmarked` in the study file."
    )
