"""NIfTI files, packed or not."""

import gzip
import math
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from locum.common.data.depth import Values
from locum.common.data.errors import ImageError
from locum.common.data.volumes import Volume
from locum.common.system.extras import install_command

_LABEL_MAPS = (1002, 1003)  # NIfTI's intent codes
_MILLIMETRES = {1: 1000, 3: 0.001}  # in a metre and a micron, by their codes
_GZIP, _HEADER_BYTES = b"\x1f\x8b", 540


def is_nifti(file: BinaryIO) -> bool:
    """By the mark of NIfTI-1 or NIfTI-2."""
    start = unpacked(file).read(_HEADER_BYTES)
    file.seek(0)
    return start[344:348] == b"n+1\0" or start[4:8] == b"n+2\0"


def read_nifti(file: BinaryIO, path: Path) -> Volume:
    """The volume, which is unpacked a slice at a time."""
    header = read_header(file, path)
    columns, rows, count = header.get_data_shape()[:3]
    number, (slope, intercept) = header.get_data_dtype(), header.get_slope_inter()

    def slices() -> Iterator[Values]:
        stream, length = unpacked(file), rows * columns * number.itemsize
        stream.seek(header.get_data_offset())
        for _ in range(count):
            if len(content := stream.read(length)) < length:
                raise ImageError(path, "the volume is cut short")
            stored = np.frombuffer(content, number).reshape(rows, columns)
            yield stored.astype(np.float32) * (slope or 1) + (intercept or 0)
        stream.read(1)  # At its end, gzip checks what it has unpacked.

    # NIfTI's axes run to the right and to the front, and its first index changes fastest.
    steps = header.get_best_affine()[:3, :3].T[::-1] * (-1, -1, 1)
    unit = _MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1)
    return Volume.of_slices(slices(), (count, rows, columns), unit * steps, path)


def read_header(file: BinaryIO, path: Path) -> Any:
    """nibabel's header, if it is that of one grey scan with an orientation."""
    if find_spec("nibabel") is None:
        raise ImageError(path, f"NIfTI needs nibabel. Run: {install_command('volumes')}")
    import nibabel

    start = unpacked(file).read(_HEADER_BYTES)
    kind = nibabel.Nifti2Header if start[4:8] == b"n+2\0" else nibabel.Nifti1Header
    header = kind(start[: kind.sizeof_hdr], check=False)
    shape, number = header.get_data_shape(), header.get_data_dtype()
    if (
        min(shape[:3]) < 2
        or len(shape) < 3
        or math.prod(shape[3:]) != 1
        or number.kind not in "iuf"
    ):
        raise ImageError(path, f"not one grey 3-D volume, but {number} of the shape {shape}")
    if header["intent_code"] in _LABEL_MAPS:
        raise ImageError(path, "the volume is a segmentation, and not a scan")
    if not (header["sform_code"] or header["qform_code"]):
        raise ImageError(path, "the volume does not state its orientation. Set its sform or qform")
    # The standard reads a lower offset as the header's end. nibabel reads the header as voxels.
    header.set_data_offset(max(header.get_data_offset(), header.single_vox_offset))
    header.check_fix()
    return header


def unpacked(file: BinaryIO) -> BinaryIO | gzip.GzipFile:
    """The file's content, from its start."""
    file.seek(0)
    is_packed = file.read(2) == _GZIP
    file.seek(0)
    return gzip.GzipFile(fileobj=file) if is_packed else file
