"""The one reader and the one resize, shared by training, adaptation and prediction."""

import io
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from locum.common.data.errors import ImageError
from locum.common.data.form import Form
from locum.common.data.grey import stretch, to_bytes
from locum.common.data.limits import TOO_MANY_PIXELS, check_length, check_shape
from locum.common.data.threads import map_in_order
from locum.common.data.volumes import is_volume, read_sheet

Pixels = NDArray[np.uint8]

FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
_SUBFILE_TYPE, _PHOTOMETRIC, _WHITE_IS_ZERO = 254, 262, 0  # of TIFF 6.0
_MAX_PREVIEWS = 32

# Pillow's warning comes above our own limit, where the file gets an error of its own.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


def read_image(path: Path, form: Form, content: bytes | None = None) -> Pixels:
    """Upright RGB pixels of shape (size, size, 3): the whole image, stretched to a square."""
    image = decode(path, form.size, content, form.volumes)
    return np.asarray(image.resize((form.size, form.size), Image.Resampling.BILINEAR))


def read_images(paths: Iterable[Path], form: Form) -> Iterator[Pixels | ImageError]:
    """Read in threads and in order, giving the error in place of an unreadable image."""

    def attempt(path: Path) -> Pixels | ImageError:
        try:
            return read_image(path, form)
        except ImageError as error:
            return error

    return map_in_order(attempt, paths)


def decode(
    path: Path,
    at_least: int | None = None,
    content: bytes | None = None,
    volumes: bool | None = None,
) -> Image.Image:
    """An upright 8-bit RGB image. A JPEG is decoded at reduced size, down to `at_least`.

    With `content`, the path is only a name. `volumes` demands a volume, or a 2-D picture.
    """
    try:
        check_length(path, path.stat().st_size if content is None else len(content))
        with path.open("rb") if content is None else io.BytesIO(content) as file:
            if is_volume(file):
                if volumes is False:
                    raise ImageError(path, "a 3-D volume, and model.volumes is false")
                return Image.fromarray(read_sheet(file, path))
            if volumes:
                raise ImageError(path, "not a NIfTI volume, which this model needs")
            if not is_dicom(file):
                return _decode_picture(file, path, at_least)
            from locum.common.data.dicom import read_pixels  # pydicom is slow to import.

            return Image.fromarray(read_pixels(file, path)).convert("RGB")
    except ImageError:
        raise
    except Image.DecompressionBombError as error:
        raise ImageError(path, TOO_MANY_PIXELS) from error
    except UnidentifiedImageError as error:
        raise ImageError(path, "not a JPEG, PNG, BMP, TIFF, WebP, DICOM or NIfTI image") from error
    except Exception as error:  # Pillow and pydicom raise many kinds for a damaged file.
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise ImageError(path, cause or "the file is damaged") from error


def is_dicom(file: BinaryIO) -> bool:
    """By its mark, or without a preamble by its first tag, which is of group 2 or 8."""
    start = file.read(132)
    file.seek(0)
    return start[128:] == b"DICM" or (start[:2] in (b"\2\0", b"\x08\0") and start[3:4] == b"\0")


def _decode_picture(file: BinaryIO, path: Path, at_least: int | None) -> Image.Image:
    with Image.open(file, formats=FORMATS) as image:
        check_shape(path, *image.size, _frames(image))
        if at_least:
            image.draft("RGB", (at_least, at_least))
        is_negative = getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode[0] not in "IF":
            return image.convert("RGB")
        # Pillow clips deep grey to white, and a file does not say how many of its bits are used.
        values = np.asarray(image, dtype=np.float32)
        shares = stretch(-values if is_negative else values, ~np.isfinite(values))
        return Image.fromarray(to_bytes(shares)).convert("RGB")


def _frames(image: Image.Image) -> int:
    """One, or more than one. The previews in a camera's JPEG or TIFF do not count."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return 1
    if image.format != "TIFF":
        return 2
    try:
        for page in range(1, _MAX_PREVIEWS):
            image.seek(page)
            if not image.tag_v2.get(_SUBFILE_TYPE, 0) & 1:  # type: ignore[attr-defined]
                break
    except EOFError:
        image.seek(0)
        return 1
    return 2
