"""The folder of received images. An image is acknowledged only once it is safe in here."""

import hashlib
import io
import os
import re
import threading
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

from pydicom import Dataset, dcmread

from locum.common.data.dicom import read_header
from locum.common.errors import LocumError
from locum.common.pacs.settings import PacsSettings
from locum.common.system.files import write_file
from locum.common.system.state_folders import remove_leftovers

_NEEDED = ("SOPClassUID", "SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID", "PixelData")


class Failure(IntEnum):
    """C-STORE's statuses, from the standard's part 4, B.2.3, and part 7, C.5."""

    DUPLICATE = 0x0111
    NOT_SUPPORTED = 0x0122
    OUT_OF_RESOURCES = 0xA700
    CANNOT_UNDERSTAND = 0xC000


class RefusedError(LocumError):
    """The sender keeps the image. It is told `comment`, and our log also gets the `cure`."""

    def __init__(self, status: Failure, comment: str, cure: str = "") -> None:
        super().__init__(f"{comment} {cure}".strip())
        self.status, self.comment = status, comment


class Inbox:
    _used: int  # bytes, which is too many once someone has removed images
    _counted_at: int | None  # the folder's time of change at the last count

    def __init__(self, folder: Path, settings: PacsSettings) -> None:
        self.folder = folder
        self._settings = settings
        self._lock = threading.Lock()
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            remove_leftovers(folder)
        except OSError as error:
            raise LocumError(
                f"Cannot keep received images in {folder}: {error.strerror}."
            ) from error
        self._count()

    def take(self, content: bytes) -> None:
        """Keep a DICOM file for good, or raise RefusedError."""
        image = self._screen(content)
        path = self.folder / _file_name(str(image.SOPInstanceUID))
        with self._lock:
            try:
                self.folder.stat()  # Were its share unmounted, a write would land beneath it.
                if not _is_kept(image, path):
                    self._write(path, content)
                _sync(self.folder)
            except RefusedError:
                raise
            except (LocumError, OSError) as error:
                raise RefusedError(
                    Failure.OUT_OF_RESOURCES,
                    "Locum cannot write to its disk.",
                    f"Check that {self.folder} is there, and has room.",
                ) from error

    def _screen(self, content: bytes) -> Dataset:
        try:
            read_header(io.BytesIO(content))  # It bounds what reading the file may cost.
            image = dcmread(io.BytesIO(content))
            missing = [name for name in _NEEDED if not image.get(name)]
            modality = str(image.get("Modality") or "").strip().upper()
            frames = int(image.get("NumberOfFrames") or 1)
        except Exception as error:  # pydicom raises many kinds for a damaged file.
            raise RefusedError(Failure.CANNOT_UNDERSTAND, "The image is damaged.") from error
        if missing:
            raise RefusedError(Failure.CANNOT_UNDERSTAND, f"The image has no {missing[0]}.")
        if modality not in self._settings.modalities:
            shown = re.sub(r"[^A-Z0-9_]", "?", modality[:16]) or "(none)"
            raise RefusedError(
                Failure.NOT_SUPPORTED,
                f"Locum does not take the modality {shown}.",
                f"It takes {', '.join(self._settings.modalities)}: see pacs.modalities.",
            )
        if frames > 1:
            raise RefusedError(Failure.NOT_SUPPORTED, "Locum takes only images of one frame.")
        return image

    def _write(self, path: Path, content: bytes) -> None:
        growth, quota = len(content) - _size(path), self._settings.quota_gb * 1e9
        if self._used + growth > quota and self.folder.stat().st_mtime_ns != self._counted_at:
            self._count()  # Images may have been removed.
        if self._used + growth > quota:
            raise RefusedError(
                Failure.OUT_OF_RESOURCES,
                "Locum's disk quota is full.",
                f"Raise pacs.quota_gb, or remove images from {self.folder}.",
            )
        write_file(path, content, 0o600)
        self._used, self._counted_at = self._used + growth, None

    def _count(self) -> None:
        self._counted_at = self.folder.stat().st_mtime_ns
        self._used = sum(map(_size, self.folder.glob("*.dcm")))


def _file_name(uid: str) -> str:
    """Some cameras write UIDs that the standard forbids, and that a file's name cannot hold."""
    is_plain = re.fullmatch(r"[0-9][0-9.]{0,63}", uid)
    return f"{uid if is_plain else hashlib.sha256(ascii(uid).encode()).hexdigest()}.dcm"


def _is_kept(image: Dataset, path: Path) -> bool:
    """Whether this is a resent image. One whose patient was corrected replaces the first."""
    try:
        kept = dcmread(path)
        pixels, syntax = kept.PixelData, kept.file_meta.TransferSyntaxUID
    except Exception:  # Whether it is missing or damaged, the new copy is the better.
        return False
    # A PACS may compress an image between two sendings, and then the bytes cannot be compared.
    if syntax == image.file_meta.TransferSyntaxUID and pixels != image.PixelData:
        raise RefusedError(Failure.DUPLICATE, "Another picture has the same SOP Instance UID.")
    return bool(kept.get("PatientID") == image.get("PatientID"))


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0


def _sync(folder: Path) -> None:
    """A file's new name survives a power cut only once its folder is on the disk too."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
