"""The pictures that the console shows. An address names none but those that a page has offered."""

import io
import os
import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from PIL import Image
from pydantic import PositiveFloat

from locum.client.folder import SiteFolder
from locum.common.data.errors import ImageError
from locum.common.data.images import decode, is_dicom
from locum.common.errors import InputError
from locum.common.record import Record
from locum.common.system.digests import files_stamp

if TYPE_CHECKING:
    from locum.common.data.dicom_grey import Grey

SMALL, LARGE, FULL = 320, 1400, 6000  # pixels


class View(Record):
    """How a picture is asked for. Without a window, it is shown as the model sees it."""

    small: str | None = None
    full: str | None = None
    level: float = 0
    width: PositiveFloat | None = None

    @property
    def size(self) -> int:
        return SMALL if self.small is not None else LARGE if self.full is None else FULL


class Window(Record):
    """The range of a picture's values, and the part of it that is shown at first."""

    low: float
    high: float
    level: float
    width: float


class _Secret(Record):
    format_version: int = 1
    key: str


class Pictures:
    """A picture's key is its path, encrypted. It names no patient, and outlasts a restart."""

    def __init__(self, folder: SiteFolder) -> None:
        self._store = folder.store

    def offer(self, image: Path | str) -> str:
        return urlsafe_b64encode(self._cipher.encrypt(os.fsencode(image), None)).decode()

    def path(self, key: str) -> Path:
        try:
            return Path(os.fsdecode(self._cipher.decrypt(urlsafe_b64decode(key), None)))
        except (InvalidTag, ValueError) as error:
            raise InputError("This console has not offered that image. Reload the page.") from error

    def jpeg(self, key: str, view: View) -> bytes:
        """With none of the file's tags."""
        path, out = self.path(key), io.BytesIO()
        if view.width and (grey := _grey(path, files_stamp(path))):
            picture = Image.fromarray(grey.through(view.level, view.width))
        else:
            picture = decode(path, view.size)
        picture.thumbnail((view.size, view.size))
        picture.info.clear()
        picture.save(out, "JPEG", quality=95, subsampling=0)
        return out.getvalue()

    def window(self, key: str) -> Window | None:
        """Only a grey DICOM image has one."""
        if not (grey := _grey(path := self.path(key), files_stamp(path))):
            return None
        return Window(low=grey.low, high=grey.high, level=grey.level, width=grey.width)

    @cached_property
    def _cipher(self) -> AESSIV:
        with self._store.transaction():
            if not (secret := self._store.get("console", _Secret)):
                self._store.put("console", secret := _Secret(key=secrets.token_hex(32)))
        return AESSIV(bytes.fromhex(secret.key))


@lru_cache(2)  # Someone who drags the window asks for the same picture many times a second.
def _grey(path: Path, state: str) -> "Grey | None":
    from locum.common.data.dicom import read_dicom, read_values  # pydicom is slow to import.
    from locum.common.data.dicom_grey import Grey

    try:
        with path.open("rb") as file:
            if not is_dicom(file):
                return None
            dataset = read_dicom(file, path)
    except OSError as error:
        raise ImageError(path, error.strerror or "it cannot be read") from error
    stored = read_values(dataset, path)
    return Grey.of(stored, dataset, path) if stored.ndim == 2 else None
