"""The sizes past which an image is refused, before it is decoded."""

from pathlib import Path

from locum.common.data.errors import ImageError

MAX_PIXELS = 80_000_000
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
    if frames > 1:
        raise ImageError(path, "the file holds several frames. Save the one to classify by itself")
