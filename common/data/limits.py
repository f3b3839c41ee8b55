"""The sizes past which an image is refused, before it is decoded."""

import zlib
from collections.abc import Iterable
from pathlib import Path

from locum.common.data.errors import ImageError

MAX_PIXELS = 80_000_000
MAX_DEEP_COLOUR_PIXELS = 40_000_000  # Each takes about 20 bytes while it is read.
MAX_SIDE = 65_535  # as in JPEG and DICOM
MAX_SLICES, MAX_VOXELS = 5000, 2**30
MAX_FILE_BYTES = 512 * 2**20
TOO_MANY_PIXELS = f"the image has more than {MAX_PIXELS // 10**6} million pixels"


def check_length(path: Path, length: int) -> None:
    if length == 0:
        raise ImageError(path, "the file is empty")
    if length > MAX_FILE_BYTES:
        raise ImageError(path, f"the file is larger than {MAX_FILE_BYTES // 2**20} MB")


def check_shape(path: Path, width: int, height: int, frames: int) -> None:
    """A result belongs to one picture, and no frame can speak for the others."""
    if width * height > MAX_PIXELS:
        raise ImageError(path, TOO_MANY_PIXELS)
    if max(width, height) > MAX_SIDE:
        raise ImageError(path, f"a side of the image is longer than {MAX_SIDE:,} pixels")
    if frames > 1:
        raise ImageError(path, "the file holds several frames. Save the one to classify by itself")


def check_stack(path: Path, slices: int, rows: int, columns: int) -> None:
    check_shape(path, columns, rows, frames=1)
    if slices > MAX_SLICES:
        raise ImageError(path, f"the volume has more than {MAX_SLICES:,} slices")
    if slices * rows * columns > MAX_VOXELS:
        raise ImageError(path, f"the volume has more than {MAX_VOXELS // 10**6:,} million voxels")


def check_deep_colour(path: Path, width: int, height: int) -> None:
    if width * height > MAX_DEEP_COLOUR_PIXELS:
        raise ImageError(
            path,
            f"deep colour of more than {MAX_DEEP_COLOUR_PIXELS // 10**6} million pixels. "
            "Save it with 8 bits a channel",
        )


def inflated_length(chunks: Iterable[bytes], limit: int, window: int = zlib.MAX_WBITS) -> int:
    """Counted without keeping it, and only until it passes `limit`. Chunks must be small."""
    inflater, length = zlib.decompressobj(window), 0
    for chunk in chunks:
        length += len(inflater.decompress(chunk))
        if inflater.eof or length > limit:
            break
    return length
