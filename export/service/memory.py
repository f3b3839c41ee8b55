"""A bound on the pixels that the service decodes at once. A file of 1 MB can unpack to 300."""

import ctypes
import io
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

from PIL import Image

from locum.common.data.images import Content, is_dicom
from locum.common.data.limits import MAX_PIXELS
from locum.common.data.pictures import FORMATS
from locum.common.web.access import RefusalError

PIXELS_AT_ONCE = MAX_PIXELS * 5 // 4  # so that ordinary pictures pass beside the largest
WAIT_SECONDS = 2.0

_DEFLATED_DICOM = b"1.2.840.10008.1.2.1.99"
_TILE_WIDTH, _TILE_LENGTH = 322, 323  # TIFF's tags
_M_MMAP_THRESHOLD, _LARGE_BYTES = -3, 2**21  # see mallopt(3)


class PixelBudget:
    """The pixels that are free, for the threads of every route to share."""

    def __init__(self) -> None:
        self._free, self._changed = PIXELS_AT_ONCE, threading.Condition()

    @contextmanager
    def decoding(self, content: Content) -> Iterator[None]:
        """Hold this file's pixels until the block ends. Where they do not fit soon, answer 503."""
        needed = min(_cost(content), MAX_PIXELS)
        with self._changed:
            if not self._changed.wait_for(lambda: needed <= self._free, WAIT_SECONDS):
                raise RefusalError(
                    "The service is busy with other large images. Send this one again.",
                    HTTPStatus.SERVICE_UNAVAILABLE,
                )
            self._free -= needed
        try:
            yield
        finally:
            with self._changed:
                self._free += needed
                self._changed.notify_all()


BUDGET = PixelBudget()  # one for the process, as its memory is


def return_freed_memory() -> None:
    """By default glibc keeps what a thread has freed, and so a whole picture for every thread."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)


def _cost(content: Content) -> int:
    """The pixels that the header states. Outside JPEG they may be 16 bits deep, and count twice.

    A file whose size only unpacking would show, such as a volume, counts as the largest.
    """
    if isinstance(content, list | tuple):
        return MAX_PIXELS
    file = io.BytesIO(content)
    try:
        if not is_dicom(file):
            image = Image.open(file, formats=FORMATS)
            tags = getattr(image, "tag_v2", {})
            tile = int(tags.get(_TILE_WIDTH, 0)) * int(tags.get(_TILE_LENGTH, 0))
            depth = 1 if image.format in ("JPEG", "MPO") else 2
            return depth * max(image.width * image.height, tile)
        if _DEFLATED_DICOM in content:
            return MAX_PIXELS
        from locum.common.data.dicom import frames_in, read_header  # pydicom is slow to import.

        header = read_header(file)
        return 2 * abs(int(header.Rows) * int(header.Columns) * frames_in(header, Path()))
    except Exception:  # The reader will say what is wrong with it.
        return MAX_PIXELS
