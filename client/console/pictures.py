"""The pictures that the console shows. An address names none but those that a page has offered."""

import os
import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from PIL import Image

from locum.client.folder import SiteFolder
from locum.common.data.errors import ImageError
from locum.common.data.images import decode, is_dicom, read_volume
from locum.common.data.series import is_volume
from locum.common.data.volumes import Volume
from locum.common.errors import InputError
from locum.common.record import Record
from locum.common.system.digests import files_stamp
from locum.common.web import viewing
from locum.common.web.viewing import Controls, Window, as_jpeg

if TYPE_CHECKING:
    from locum.common.data.dicom_grey import Grey

SMALL, LARGE, FULL = 320, 1400, 6000  # pixels


class View(viewing.View):
    small: str | None = None
    full: str | None = None

    @property
    def size(self) -> int:
        return SMALL if self.small is not None else LARGE if self.full is None else FULL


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
        """A volume is kept only once it is scrolled or windowed, and not for its thumbnail."""
        path = self.path(key)
        if (view.width or view.slice is not None) and is_volume(path):
            volume = _volume(path, files_stamp(path))
            picture = view.of(volume, len(volume) // 2 if view.slice is None else view.slice)
        elif view.width and (grey := _grey(path, files_stamp(path))):
            picture = Image.fromarray(grey.through(view.level, view.width))
        else:
            picture = decode(path, view.size)
        return as_jpeg(picture, view.size)

    def controls(self, key: str) -> Controls:
        """Of single pictures, only a grey DICOM image has a window."""
        if is_volume(path := self.path(key)):
            return Controls.of(_volume(path, files_stamp(path)))
        if not (grey := _grey(path, files_stamp(path))):
            return Controls()
        window = Window(low=grey.low, high=grey.high, level=grey.level, width=grey.width)
        return Controls(window=window)

    @cached_property
    def _cipher(self) -> AESSIV:
        with self._store.transaction():
            if not (secret := self._store.get("console", _Secret)):
                self._store.put("console", secret := _Secret(key=secrets.token_hex(32)))
        return AESSIV(bytes.fromhex(secret.key))


@lru_cache(3)  # one for each person who scrolls
def _volume(path: Path, state: str) -> Volume:
    return read_volume(path)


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
