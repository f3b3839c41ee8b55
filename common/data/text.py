"""Text as people save and type it."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from locum.common.data.errors import DataError

MAX_TEXT_BYTES = 256 * 2**20
MAX_CELLS = 20_000_000  # of a table
_WHOLE_NUMBER = re.compile(r"(-?)(\d+)([.,]00?)?")


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """Read a file saved as UTF-8, UTF-16 or Windows-1252."""
    from bs4.dammit import UnicodeDammit  # A prediction reads no text, and starts sooner without.

    try:
        if path.stat().st_size > limit:
            raise DataError(f"{path} is larger than the limit of {limit // 2**20} MB.")
        content = path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    # A byte-order mark, then these in order. A statistical guess misreads short files.
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or "\0" in text:
        raise DataError(f"{path} is not a text file. Save it as UTF-8 text.")
    return text


def fold(name: str) -> str:
    """The form in which names are compared: case and spacing do not count."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def id_key(name: str) -> str:
    """The same, for what a spreadsheet may have taken for a number: '007' and '7.0' are '7'."""
    number = _WHOLE_NUMBER.fullmatch(name := fold(name))
    return number[1] + (number[2].lstrip("0") or "0") if number else name


def class_key(name: str) -> str:
    """The same, with no spaces and no full stop: 'Basal cell.' and 'basalcell' are one class."""
    return id_key(name.rstrip(". ") or name).replace(" ", "")


def match_classes(labels: Iterable[str], classes: Sequence[str]) -> list[str]:
    """Spell each label as the model does. A label that the model lacks stays as it is."""
    spelling = {key(name): name for key in (class_key, fold) for name in classes}

    @cache
    def matched(label: str) -> str:
        return spelling.get(fold(label)) or spelling.get(class_key(label), label)

    return list(map(matched, labels))
