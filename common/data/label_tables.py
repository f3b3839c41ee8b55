"""Label tables, as publishers, spreadsheets and people save them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

from locum.common.data.cells import Lines, is_workbook, readings
from locum.common.data.columns import COLUMN_NAMES, MAX_TITLE_ROWS, column_advice, column_key
from locum.common.data.errors import DataError
from locum.common.data.label_lists import read_labels, wants_findings
from locum.common.data.layout import Layout
from locum.common.data.mangling import BLANKS, restored
from locum.common.data.mark_columns import Cells, are_marks, mark_reader
from locum.common.data.marks import HasTask, combined, finding_key, is_marks, names_in
from locum.common.data.table import Line
from locum.common.data.text import MAX_CELLS, fold, id_key

_IDS = Line._fields[4:]


@dataclass(frozen=True)
class _Header:
    cells: list[str]
    columns: dict[str, int]  # by role
    marks: list[int]  # one column for each class or finding, where there is no label column
    wanted: dict[int, str]  # the values that a row must have

    @cached_property
    def width(self) -> int:
        """Up to the last column that is read."""
        return 1 + max([*self.columns.values(), *self.marks, *self.wanted])

    def padded(self, cells: list[str]) -> list[str]:
        return cells + [""] * (self.width - len(cells))

    def marks_in(self, cells: list[str]) -> Cells:
        return tuple(cells[column] for column in self.marks)


def read_lines(
    path: Path, layout: Layout | None = None, model: HasTask | None = None
) -> list[Line]:
    """Those below the header, with their labels mapped. A label that is left out is blank.

    With a `model`, that decides whether the labels are classes or findings.
    """
    layout = layout or Layout()
    header, lines = _find_header(path, layout, model)
    body = _body(header, lines)
    if len(header.marks) * len(body) > MAX_CELLS:
        raise DataError(f"{path} has more than {MAX_CELLS // 10**6} million cells of marks.")
    if layout.label_columns and not header.marks and wants_findings(layout, model):
        column = header.columns["label"]
        if are_marks(header.padded(cells)[column] for _, cells in body):  # of one finding
            header = replace(header, marks=[column])
    marked = None
    if header.marks:
        rows = (header.padded(cells) for _, cells in body)
        named = (header.marks_in(cells) for cells in rows if cells[header.columns["image"]])
        marked = mark_reader(header.marks_in(header.cells), named, layout, model, path)
    found = list(_parsed(body, header, layout, marked, path))
    if header.wanted and not found:
        raise DataError(f"{path} has no row with the values {dict(layout.where)}.")
    labels = read_labels((line.label for line in found if line.image), layout, model, path)
    found = [
        line if (name := labels.get(line.label, "")) == line.label else line._replace(label=name)
        for line in found
    ]
    return found if marked or not any(map(is_marks, labels.values())) else _gathered(found)


def _gathered(lines: list[Line]) -> list[Line]:
    """Where each line names one finding, as for a box, an image has those of all its lines."""
    labels = defaultdict[str, list[str]](list)
    for line in lines:
        if len(names := names_in(line.label)) > 1:
            return lines
        labels[line.image] += [line.label] if names else []
    return [
        line._replace(label=combined(labels[line.image])) if names_in(line.label) else line
        for line in lines
    ]


def read_identities(path: Path, layout: Layout) -> list[Line]:
    """The lines of a table that need hold no label, without any that it does hold."""
    header, lines = _find_header(path, layout, None, labelled=False)
    columns = {role: column for role, column in header.columns.items() if role != "label"}
    return list(_parsed(_body(header, lines), replace(header, columns=columns), layout, None, path))


def read_columns(path: Path, layout: Layout | None = None) -> dict[str, dict[int, str]]:
    """Every column's cells as they are written, by the number of their line."""
    header, lines = _find_header(path, layout or Layout(), None, labelled=False)
    body = list(lines)
    return {
        name: {number: cells[column] for number, cells in body if column < len(cells)}
        for column, name in enumerate(header.cells)
        if name
    }


def _body(header: _Header, lines: Lines) -> list[tuple[int, list[str]]]:
    return [(number, cells) for number, cells in lines if any(cells) and cells != header.cells]


def _find_header(
    path: Path, layout: Layout, model: HasTask | None, labelled: bool = True
) -> tuple[_Header, Lines]:
    """The first line that names an image column and a label column, or else columns of marks."""
    widest: list[str] = []
    # The fewest columns of marks that can stand in for a label column.
    for least in (math.inf, 1 if wants_findings(layout, model) else 2, *([] if labelled else [0])):
        found = {}
        for name, lines in readings(path):
            for _, cells in islice(lines, MAX_TITLE_ROWS):
                widest = max(widest, [cell for cell in cells if cell], key=len)
                if header := _as_header(cells, layout, model, least, path):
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
    raise DataError(f"{path} has no {problem}. {column_advice(widest)}")


def _as_header(
    cells: list[str], layout: Layout, model: HasTask | None, least: float, path: Path
) -> _Header | None:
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
        findings = set(map(finding_key, model.classes)) if model and model.findings else set()
        if not layout.label_columns and findings & {finding_key(cells[i]) for i in others}:
            found["label"], least = "", 1
        marks = [] if found["label"] else others
        if not found["label"] and len(marks) < least:
            return None
    counts = Counter(names)
    for name in filter(None, (*found.values(), *named, *(names[i] for i in marks))):
        if counts[name] > 1:
            raise DataError(f"{path} has two columns named '{name}'. Rename or remove one.")
    columns = {role: names.index(name) for role, name in found.items() if name}
    wanted = {names.index(column_key(name)): id_key(value) for name, value in layout.where.items()}
    return _Header(cells, columns, marks, wanted)


def _parsed(
    body: Iterable[tuple[int, list[str]]],
    header: _Header,
    layout: Layout,
    marked: Callable[[Cells], str] | None,
    path: Path,
) -> Iterator[Line]:
    image_of, label_of, *ids = (_reader(role, header, layout) for role in ("image", "label", *_IDS))
    wanted = header.wanted.items()
    for number, cells in body:
        try:
            if any(cells[len(header.cells) :]) and not is_workbook(path):
                raise ValueError(
                    "more cells than the header has. "
                    "Put quotes around a value that holds the separator."
                )
            cells = header.padded(cells)
            if wanted and any(id_key(cells[column]) != value for column, value in wanted):
                continue
            image, label = image_of(cells), label_of(cells)
            written = cells[header.columns["label"]] if "label" in header.columns else ""
            if marked:
                label, written = marked(header.marks_in(cells)) if image else "", ""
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
        if role == "study":
            return written
        if "\n" in written:
            raise ValueError(f"the {role} spans lines. Is a quote unclosed?")
        if role == "label" and layout.names(written):
            return written
        try:
            return "" if fold(written) in BLANKS else restored(written, is_label=role == "label")
        except ValueError as error:
            raise ValueError(f"'{header.cells[column]}' holds '{written}', {error}.") from error

    return lambda cells: value(cells[column])
