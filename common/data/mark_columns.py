"""Labels from a table that has a column of marks for each class, or for each finding."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache

from locum.common.data.columns import NO_FINDING_NAMES, NOT_FINDINGS, column_advice, column_key
from locum.common.data.errors import DataError
from locum.common.data.label_lists import RARELY, check_takes_findings, wants_findings
from locum.common.data.layout import Layout
from locum.common.data.mangling import BLANKS
from locum.common.data.marks import HasTask, as_label, finding_key
from locum.common.data.text import fold

log = logging.getLogger(__name__)

Cells = tuple[str, ...]

_KINDS = {
    "1": re.compile(r"1([.,]0*)?(e\+?0+)?|true|y|yes|x|present|pos|positive"),
    "0": re.compile(r"0([.,]0*)?(e[+-]?\d+)?|false|n|no|absent|neg|negative"),
    "-1": re.compile(r"'?[-\N{MINUS SIGN}\N{EN DASH}]1([.,]0*)?(e\+?0+)?"),
    "?": re.compile(r"\?|unknown|uncertain"),
}


def mark_reader(
    names: Sequence[str],
    rows: Iterable[Cells],
    layout: Layout,
    model: HasTask | None,
    origin: object,
) -> Callable[[Cells], str]:
    """What turns a row's cells under `names` into its label, and raises a ValueError at a fault.

    The model, the layout or else all the `rows` decide whether the columns are classes or findings.
    """
    rows, wanted = list(rows), wants_findings(layout, model)
    columns = _mark_columns(names, rows, layout, model)
    kinds = Counter(tuple(_kind(row[place]) for place in columns) for row in rows)
    if not (_seem_findings(kinds, layout) if wanted is None else wanted):
        # Where zeros are written out, a row with nothing in it has yet to be labelled.
        has_zeros = any("0" in row for row in kinds)
        return cache(lambda row: _class(dict(zip(names, row, strict=True)), has_zeros, layout))
    check_takes_findings(model, origin)
    if not columns:
        raise DataError(f"{origin} has no column of marks. {column_advice(names)}")
    others = [n for p, n in enumerate(names) if p not in columns and any(row[p] for row in rows)]
    if wanted is None and (others := [n for n in others if column_key(n) not in NOT_FINDINGS]):
        log.warning(
            "%s: its columns of marks are read as findings, without %s. If one of those holds the "
            "labels, name it with --label-column.",
            *(origin, ", ".join(others[:40])),
        )
    return _findings_reader({place: names[place] for place in columns}, kinds, layout, origin)


def are_marks(cells: Iterable[str]) -> bool:
    """Whether most of a column's filled cells are. The others are then slips, and get named."""
    kinds = Counter(filter(None, map(_kind, cells)))
    return kinds.total() > 2 * kinds["other"] + kinds["?"]


@lru_cache(2**10)
def _kind(cell: str) -> str:
    """'1', '0', '-1', '?', 'other', or '' for a blank."""
    if (value := fold(cell)) in BLANKS:
        return ""
    return next((kind for kind, form in _KINDS.items() if form.fullmatch(value)), "other")


def _mark_columns(
    names: Sequence[str], rows: Sequence[Cells], layout: Layout, model: HasTask | None
) -> list[int]:
    """The places of the columns that could each be a finding."""
    known = set(map(finding_key, (*layout.label_columns, *(model.classes if model else ()))))
    return [
        place
        for place, name in enumerate(names)
        if finding_key(name) in known
        or (column_key(name) not in NOT_FINDINGS and are_marks(row[place] for row in rows))
    ]


def _seem_findings(kinds: Mapping[Cells, int], layout: Layout) -> bool:
    """Whether rows with several marks, or with an unknown one, are too many to be slips."""
    if layout.unmarked and column_key(layout.unmarked) not in NO_FINDING_NAMES:
        return False
    marked = {row: count for row, count in kinds.items() if {"1", "-1", "?"} & set(row)}
    telling = sum(n for row, n in marked.items() if row.count("1") > 1 or {"-1", "?"} & set(row))
    has_empty = any("0" in row or layout.unmarked for row in kinds if row not in marked)
    if telling < max(RARELY * sum(marked.values()), 1 if has_empty else 2):
        return False
    # Classes beside one more column of marks, such as `biopsied`, have several to a row too.
    width, has_unknown = len(next(iter(marked))), any("-1" in row for row in marked)
    return (has_empty or has_unknown or width < 3) or not any(
        all(row.count("1") - (row[extra] == "1") == 1 for row in marked) for extra in range(width)
    )


def _findings_reader(
    columns: Mapping[int, str], kinds: Iterable[Cells], layout: Layout, origin: object
) -> Callable[[Cells], str]:
    """A blank is absent where a table marks only what was mentioned, and otherwise unknown."""
    seen = {place: {row[n] for row in kinds} for n, place in enumerate(columns)}
    used = set().union(*seen.values())
    if "-1" in used and used.isdisjoint({"0", ""}):
        raise DataError(
            f"{origin} marks with 1 and -1 alone, so -1 could mean absent or unknown. Write 0 for "
            "absent, and ? for unknown."
        )
    normal = [place for place, name in columns.items() if column_key(name) in NO_FINDING_NAMES]
    omits_absent = "-1" in used or "0" not in used or any("" in seen[place] for place in normal)
    named = {p: layout.finding_of(name, origin) for p, name in columns.items() if p not in normal}
    spelling = {finding_key(name): name for name in named.values()}

    @cache
    def label(row: Cells) -> str:
        found = {place: _kind(row[place]) for place in columns}
        for place in (place for place in columns if found[place] == "other"):
            raise ValueError(
                f"'{columns[place]}' holds '{row[place][:40]}', which is no mark. Write 1, 0, or ? "
                "for unknown. If it is no finding, name each finding's column with --label-column."
            )
        if not any(found.values()) and (not layout.unmarked or not omits_absent):
            return ""
        blank = "0" if omits_absent or any(found[place] == "1" for place in normal) else "?"
        given: dict[str, set[str]] = {}  # A map may join several columns in one finding.
        for place in filter(named.get, named):
            given.setdefault(spelling[finding_key(named[place])], set()).add(found[place] or blank)
        return as_label({name: "1" in s for name, s in given.items() if "1" in s or s == {"0"}})

    return label


def _class(cells: Mapping[str, str], has_zeros: bool, layout: Layout) -> str:
    """The name of the one column that has a mark."""
    for name, cell in cells.items():
        if cell and _kind(cell) not in ("0", "1"):
            raise ValueError(
                f"there is no label column, and '{name}' holds '{cell[:40]}', not 0 or 1. If the "
                "marks are findings, add --findings. --label-column may be repeated, for each "
                f"class's column. {column_advice(list(cells))}"
            )
    marked = [name for name, cell in cells.items() if _kind(cell) == "1"]
    if len(marked) > 1:
        raise ValueError(
            f"both {marked[0]} and {marked[1]} are marked. If an image can have several findings, "
            "add --findings. If one is not a class, name each class's column with --label-column."
        )
    if marked:
        return marked[0]
    if not any(cells.values()) and (has_zeros or not layout.unmarked):
        return ""
    if layout.unmarked and has_zeros and not all(cells.values()):
        raise ValueError("no class is marked, and a cell is empty. Fill it in.")
    if layout.unmarked:
        return layout.unmarked
    raise ValueError(
        f"none of {', '.join(cells)} is marked. Name the class of such rows with --unmarked, or "
        "`unmarked` in the study file. If they are images with no finding, add --findings."
    )
