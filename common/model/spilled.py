"""Tensors that wait in a temporary file, so that memory does not grow with their number."""

import os
import tempfile
import weakref
from collections.abc import Sequence

import torch
from torch import Tensor

from locum.common.data.form import Form
from locum.common.data.table import ImageTable
from locum.common.errors import LocumError


class Spilled:
    """Rows of one shape, which are read as a tensor's are. The file has no name on the disk."""

    def __init__(self, shape: Sequence[int], dtype: torch.dtype) -> None:
        self._row, self._count = torch.empty(*shape, dtype=dtype), 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as its rows)
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, rows: Sequence[int] | Tensor | slice) -> Tensor:
        rows = range(self._count)[rows] if isinstance(rows, slice) else rows
        values, length = self._row.new_empty(len(rows), *self._row.shape), self._row.nbytes
        for value, row in zip(values, rows, strict=True):
            content = bytearray(os.pread(self._file.fileno(), length, int(row) * length))
            value.view(-1)[:] = torch.frombuffer(content, dtype=value.dtype)
        return values

    def append(self, row: Tensor) -> None:
        try:
            self._file.write(self._row.copy_(row).numpy().data)
            self._file.flush()
        except OSError as error:
            raise LocumError(
                f"Cannot write to {tempfile.gettempdir()}: {error.strerror}. Make room there, or "
                "name another folder in the variable TMPDIR."
            ) from error
        self._count += 1


def read_spilled(table: ImageTable, form: Form, title: str) -> tuple[ImageTable, Spilled]:
    """As `table.read`, with the pixels in a file."""
    pixels, rows = Spilled(form.shape, torch.uint8), []
    for row, image in table.each_read(form, title):
        pixels.append(torch.tensor(image))
        rows.append(row)
    return table.having(rows), pixels
