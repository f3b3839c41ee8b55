"""What a spreadsheet does to a cell, undone where nothing was lost and named where it was."""

import re
from decimal import Decimal

# A cell with no value, as people, pandas and Excel in several languages write it.
BLANKS = frozenset({"", "na", "n/a", "<na>", "nan", "null", "-", "#n/a", "#nv", "#n/d", "#n/b"})

_ERROR = re.compile(r"#[¡¿]?[^\W\d][\w/ ]*[!?]|#{3,}|Err:\d+")
_SCIENTIFIC = re.compile(r"\d(?:[.,](\d+))?[eE]\+(\d{1,3})")
_DATE = re.compile(r"\d{4}-\d\d-\d\d 00:00:00")  # as a workbook's dates are read
_EXACT_DIGITS = 15
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")

# A spreadsheet would turn these into a number, a date, a time or a truth value.
_NOT_TEXT = re.compile(r"[\d\s.,:/%eE+-]*\d[\d\s.,:/%-]*|true|false", re.IGNORECASE)
_SHOWN_AS_TYPED = re.compile(r"0|[1-9]\d{0,8}")


def would_be_changed(text: str) -> bool:
    """Whether a spreadsheet would take this text for a value, unless an apostrophe leads it."""
    is_changed = _NOT_TEXT.fullmatch(text) and not _SHOWN_AS_TYPED.fullmatch(text)
    return text.startswith(_FORMULA_STARTS) or bool(is_changed)


def restored(cell: str, is_label: bool) -> str:
    """The cell's own value. A ValueError says what became of it, and how to mend that."""
    if cell.startswith("'") and would_be_changed(cell[1:]):
        return cell[1:]
    if _ERROR.fullmatch(cell):
        raise ValueError("which is a spreadsheet's error. Mend its formula, or empty the cell")
    if is_label and _DATE.fullmatch(cell):
        raise ValueError("which a spreadsheet made a date. Format the column as text, and retype")
    if number := _SCIENTIFIC.fullmatch(cell):
        if min(len(number[1] or ""), _EXACT_DIGITS - 1) < int(number[2]):
            raise ValueError(
                "a number that has lost its last digits. Take the column from the original "
                "again, formatted as text"
            )
        return f"{Decimal(cell.replace(',', '.')).normalize():f}"
    return cell
