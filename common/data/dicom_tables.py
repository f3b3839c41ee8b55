"""DICOM's look-up tables and palettes. Sections are those of the standard's part 3."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset

from locum.common.data.depth import Values
from locum.common.data.errors import ImageError

_WORD = 2**16
_DISCRETE, _LINEAR, _INDIRECT = range(3)  # the kinds of segment


@dataclass(frozen=True)
class LookUpTable:
    entries: Values
    first: int  # the value that the first entry is for, as an unsigned word
    bits: int  # as declared

    @property
    def white(self) -> int:
        """The declared depth's, unless the entries overflow it or fill less than its quarter."""
        used = int(self.entries.max()).bit_length()
        return 2 ** (self.bits if self.bits - 1 <= used <= self.bits else max(8, used)) - 1

    def for_values(self, low: float, high: float) -> Callable[[Values], Values]:
        """Implicit VR does not say whether `first` is signed, so the image's values decide."""
        starts = [self.first, self.first - _WORD] if self.first >= _WORD // 2 else [self.first]
        start = min(starts, key=lambda s: abs(2 * s + len(self.entries) - low - high))

        def look_up(values: Values) -> Values:
            places = np.rint(np.nan_to_num(values.astype(np.float64))) - start
            return self.entries[places.clip(0, len(self.entries) - 1).astype(np.intp)]

        return look_up


def read_table(module: Dataset, name: str, little_endian: bool, path: Path) -> LookUpTable | None:
    """The first table of the sequence `name` (C.11.1.1 and C.11.2.1.1). An empty one is none."""
    if not (items := module.get(name)) or not items[0].get("LUTDescriptor"):
        return None
    if (data := items[0].get("LUTData")) is None or data == b"":
        return None
    return _table(items[0].LUTDescriptor, _words(data, little_endian), name, path)


def read_palette(dataset: Dataset, path: Path) -> list[LookUpTable]:
    """The red, green and blue tables (C.7.6.3.1.5), with entries from 0 to 1."""
    little_endian, tables = dataset.file_meta.TransferSyntaxUID.is_little_endian, []
    for colour in ("Red", "Green", "Blue"):
        name = f"{colour}PaletteColorLookupTable"
        plain, segments = dataset.get(f"{name}Data"), dataset.get(f"Segmented{name}Data")
        if not plain and not segments:
            raise ImageError(path, f"the DICOM file has no {name}Data")
        words = _words(plain or segments, little_endian)
        try:
            entries = words if plain else _expand(words)
        except (ValueError, IndexError, KeyError) as error:
            raise ImageError(path, f"its Segmented{name}Data is damaged") from error
        tables.append(_table(dataset.get(f"{name}Descriptor"), entries, name, path, bool(plain)))
    # Writers put 8 bits in either half of a word, and 8 or 12 bits where they declare 16.
    entries = np.concatenate([table.entries for table in tables]).astype(np.uint16)
    white = next(white for white in (255, 4095, _WORD - 1) if entries.max() <= white)
    if tables[0].bits == 8 and not (entries % 256).any():
        white = 255 * 256
    return [replace(table, entries=table.entries / np.float32(white)) for table in tables]


def _words(data: Any, little_endian: bool) -> Values:
    if isinstance(data, bytes):
        data = np.frombuffer(data, "<u2" if little_endian else ">u2", len(data) // 2)
    return np.ravel(data).astype("<u2")


def _table(
    descriptor: Any, entries: Values, name: str, path: Path, may_be_packed: bool = True
) -> LookUpTable:
    if len(descriptor := np.ravel(descriptor)) != 3:
        raise ImageError(path, f"the descriptor of its {name} does not have three numbers")
    count, first, bits = (int(value) % _WORD for value in descriptor)
    count = count or _WORD
    if may_be_packed and len(entries) < count and (bits <= 8 or 2 * len(entries) == count):
        entries = entries.view(np.uint8)  # Two entries share a word.
    if len(entries) < count:
        raise ImageError(path, f"its {name} is shorter than its descriptor says")
    return LookUpTable(entries[:count], first, bits)


def _expand(words: Values) -> Values:
    """A segmented table's entries (C.7.9.2). pydicom takes its offsets in bytes for words."""
    # The first opcode is 0, so a first word that is not holds two values of 8 bits.
    data = (words.view(np.uint8) if words[0] else words)[: 4 * _WORD]
    entries: list[int] = []

    def add_segment(at: int, is_copy: bool = False) -> int:
        opcode, length = int(data[at]), int(data[at + 1])
        end = at + 2 + {_DISCRETE: length, _LINEAR: 1, _INDIRECT: 4 // data.itemsize}[opcode]
        if end > len(data) or len(entries) > _WORD or (is_copy and not length):
            raise ValueError
        if opcode == _DISCRETE:
            entries.extend(data[at + 2 : end].tolist())
        elif opcode == _LINEAR:
            line = np.linspace(entries[-1], int(data[at + 2]), length + 1)[1:]
            entries.extend(np.rint(line).astype(int).tolist())
        elif is_copy:
            raise ValueError
        else:
            source = int.from_bytes(data[at + 2 : end].tobytes(), "little") // data.itemsize
            for _ in range(length):
                source = add_segment(source, is_copy=True)
        return end

    at = 0
    while at + 1 < len(data):  # A last value by itself is padding.
        at = add_segment(at)
    return np.array(entries, np.uint16)
