"""The one reader and the one resize, shared by training, adaptation and prediction."""

import os
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from locum.common.data.errors import ImageError

Pixels = NDArray[np.uint8]

FORMATS = ("JPEG", "PNG")
MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 512 * 2**20
_TOO_LARGE = f"the image has more than {MAX_PIXELS // 10**6} million pixels"
_READ_AHEAD = 64

# Pillow's warning comes above our own limit, where the file gets an error of its own.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


def read_image(path: Path, size: int) -> Pixels:
    """Upright RGB pixels of shape (size, size, 3): the whole image, stretched to a square."""
    return np.asarray(decode(path, size).resize((size, size), Image.Resampling.BILINEAR))


def read_images(paths: Iterable[Path], size: int) -> Iterator[Pixels | ImageError]:
    """Read in threads and in order, giving the error in place of an unreadable image."""

    def attempt(path: Path) -> Pixels | ImageError:
        try:
            return read_image(path, size)
        except ImageError as error:
            return error

    remaining = iter(paths)
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        while chunk := list(islice(remaining, _READ_AHEAD)):
            yield from pool.map(attempt, chunk)


def decode(path: Path, at_least: int | None = None) -> Image.Image:
    """An upright 8-bit RGB image. A JPEG is decoded at reduced size, down to `at_least`."""
    try:
        length = path.stat().st_size
        if length == 0:
            raise ImageError(path, "the file is empty")
        if length > MAX_FILE_BYTES:
            raise ImageError(path, f"the file is larger than {MAX_FILE_BYTES // 2**20} MB")
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ImageError(path, _TOO_LARGE)
            if at_least:
                image.draft("RGB", (at_least, at_least))
            return _to_rgb(ImageOps.exif_transpose(image))
    except ImageError:
        raise
    except Image.DecompressionBombError as error:
        raise ImageError(path, _TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise ImageError(path, f"not a {' or '.join(FORMATS)} image") from error
    except Exception as error:  # Pillow raises many kinds for a damaged file.
        raise ImageError(path, getattr(error, "strerror", None) or str(error)) from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow clips deep grey to white, and a PNG does not say how many of its bits are used.
        grey = np.asarray(image, dtype=np.float32)
        grey = (grey - grey.min()) * (255 / max(float(np.ptp(grey)), 1.0))
        image = Image.fromarray(grey.round().astype(np.uint8))
    return image.convert("RGB")
