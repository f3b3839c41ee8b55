"""The folder of received images. An image is acknowledged only once it is safe in here."""

import hashlib
import io
import logging
import os
import re
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

from pydicom import Dataset

from locum.common.data.dicom import frames_in, holds_no_image, is_raw, is_slice, read_dicom
from locum.common.data.errors import ImageError
from locum.common.data.series import series_of
from locum.common.errors import LocumError
from locum.common.pacs.arrivals import Arrivals
from locum.common.pacs.fingerprint import Fingerprint
from locum.common.pacs.settings import PacsSettings
from locum.common.system.files import write_file
from locum.common.system.state_folders import remove_leftovers

log = logging.getLogger(__name__)

_NEEDED = ("SOPClassUID", "SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID")
# Between two questions whether the model takes volumes, and two searches for slices left behind.
_LOOK_SECONDS, _SEARCH_SECONDS = 10, 600


class Failure(IntEnum):
    """C-STORE's statuses, from the standard's part 4, B.2.3, and part 7, 9.1.1.1.9."""

    NOT_SUPPORTED = 0x0122
    OUT_OF_RESOURCES = 0xA700
    MISMATCH = 0xA900
    CANNOT_UNDERSTAND = 0xC000
    UID_IN_USE = 0xC001  # All of 0xCxxx is the receiver's to define.


class RefusedError(LocumError):
    """The sender keeps the image. It is told `comment`, and our log also gets the `cure`."""

    def __init__(self, status: Failure, comment: str, cure: str = "") -> None:
        super().__init__(f"{comment} {cure}".strip())
        self.status, self.comment = status, comment


class Inbox:
    """`check` raises unless `folder` is the right one, as it is not while a share is unmounted.

    With a folder `memory`, an image's UID stays known after the image is discarded.

    `volumes` says whether the model takes them, or None while there is no model. Slices arrive as
    any image does, and `gather` moves each series that is whole into a folder of its own.
    """

    def __init__(
        self,
        folder: Path,
        settings: PacsSettings,
        check: Callable[[], object] | None = None,
        memory: Path | None = None,
        volumes: Callable[[], bool | None] = lambda: False,
    ) -> None:
        self.folder, self._settings, self._memory = folder, settings, memory
        self._check = check or folder.stat
        self._volumes, self._arrivals = volumes, Arrivals(settings.series_seconds)
        self._next_look = 0.0  # for slices that came before a restart, or before the model
        self._lock = threading.Lock()
        self._decoding = threading.Semaphore(2)  # which bounds the memory
        self._used: int | None = None  # bytes, which is too many once someone has removed images
        self._counted_at: int | None = None  # the folder's time of change at the last count

    def take(self, content: bytes, sender: object = None) -> None:
        """Keep a DICOM file for good, or raise RefusedError. `sender` stands for a connection."""
        with self._decoding:
            path, image, series = self._screen(content)
        with self._lock:
            try:
                self._check()
                if series and (gathered := self._folder_of(series) / path.name).exists():
                    path = gathered
                elif series:
                    self._arrivals.note(series, sender)
                self._store(path, content, image)
                _sync(path.parent)
                self._check()
                path.stat()  # A share may have gone, or gone and come back, during the write.
            except RefusedError:
                raise
            except (LocumError, OSError) as error:
                cure = f"Check that {self.folder} is there, and has room."
                raise RefusedError(
                    Failure.OUT_OF_RESOURCES,
                    "Locum cannot write to its disk.",
                    str(error) if isinstance(error, LocumError) else cure,
                ) from error

    def release(self, sender: object) -> None:
        """A sender has ended its connection in good order."""
        with self._lock:
            self._arrivals.release(sender)

    def gather(self) -> None:
        """Move each series that has finished arriving into its folder. Call it often."""
        with self._lock:
            if time.monotonic() < min(self._next_look, self._arrivals.next_due):
                return
            due, self._next_look = self._arrivals.take_due(), time.monotonic() + _LOOK_SECONDS
            if self._volumes() is False:
                return
            loose = defaultdict(list)
            for path in [*self.folder.glob("*.dcm"), *self.folder.glob(".*/*.dcm")]:
                loose[series_of(path)].append(path)
            for series in filter(None, loose):
                if series in due:
                    self._move(loose[series], self._folder_of(series))
                elif series not in self._arrivals:
                    self._arrivals.note(series)
            self._next_look = time.monotonic() + _SEARCH_SECONDS

    def cases(self) -> list[Path]:
        """The images and the gathered series, oldest first."""
        with self._lock:
            files, volumes = list(self.folder.glob("*.dcm")), self._volumes()
            found = [path for path in files if not (volumes and series_of(path))]
            found += self.folder.glob("[!.]*/")
            return sorted(found, key=lambda path: path.stat().st_mtime_ns)

    def read(self, case: Path) -> dict[str, bytes]:
        """The files of an image or a series by their names, as they are at one moment."""
        with self._lock:
            return _content_of(case)

    def discard(self, case: Path, files: dict[str, bytes]) -> None:
        """Delete an image or a series, unless it has been corrected or has grown since `read`."""
        with self._lock:
            if _content_of(case) != files:
                return
            if case.is_dir():  # Hidden first, so that no kill leaves a part of it.
                shutil.rmtree(discarded := self.folder / ".discarded", ignore_errors=True)
                discarded.mkdir(mode=0o700)
                shutil.rmtree(case.rename(discarded / case.name).parent)
            else:
                case.unlink()

    def _folder_of(self, series: str) -> Path:
        return self.folder / _file_name(series)

    def _move(self, slices: list[Path], folder: Path) -> None:
        """A new folder appears whole. Slices that were filed under another series leave it."""
        self._check()
        hidden = folder if folder.exists() else folder.with_name(f".{folder.name}")
        hidden.mkdir(mode=0o700, exist_ok=True)
        copies = self.folder.glob(f"[!.]*/{slices[0].name}")
        for other in {copy.parent for copy in copies} - {folder}:
            for path in slices:
                (other / path.name).unlink(missing_ok=True)
            with suppress(OSError):  # It holds other slices.
                other.rmdir()
        for path in slices:
            path.replace(hidden / path.name)
        hidden.replace(folder)
        _sync(folder)
        _sync(self.folder)

    def _screen(self, content: bytes) -> tuple[Path, Fingerprint, str]:
        """Only a picture that decodes is taken, so that the sender keeps any other.

        Gives its path, its fingerprint, and the UID of its series if it is a slice.
        """
        path = Path("The file")
        try:
            image = read_dicom(io.BytesIO(content), path)
            path = Path(f"{_file_name(str(image.get('SOPInstanceUID')))}.dcm")
            self._check_tags(image)
            series = str(image.SeriesInstanceUID) if is_slice(image) else ""
            return self.folder / path, Fingerprint.of(image, path), series
        except RefusedError:
            raise
        except (MemoryError, OSError) as error:
            raise RefusedError(Failure.OUT_OF_RESOURCES, "Locum is short of memory.") from error
        except (
            Exception
        ) as error:  # pydicom raises many kinds, which can quote a patient's details.
            cause = (
                error if isinstance(error, ImageError) else f"{path}: it is damaged or cut short"
            )
            comment = "Locum cannot read the image."
            raise RefusedError(Failure.CANNOT_UNDERSTAND, comment, f"{cause}.") from error

    def _check_tags(self, image: Dataset) -> None:
        if missing := [name for name in _NEEDED if not image.get(name)]:
            raise RefusedError(Failure.CANNOT_UNDERSTAND, f"The image has no {missing[0]}.")
        for name in ("SOPClassUID", "SOPInstanceUID"):
            if image.get(name) != image.file_meta.get(f"MediaStorage{name}"):
                raise RefusedError(Failure.MISMATCH, f"The image's {name} is not the request's.")
        modality = str(image.get("Modality") or "").strip().upper()
        if modality not in self._settings.modalities:
            shown = re.sub(r"[^A-Z0-9_]", "?", modality[:16]) or "(none)"
            raise RefusedError(
                Failure.NOT_SUPPORTED,
                f"Locum does not take the modality {shown}.",
                f"It takes {', '.join(self._settings.modalities)}: see pacs.modalities.",
            )
        if holds_no_image(image):
            raise RefusedError(Failure.NOT_SUPPORTED, "It holds no picture.")
        if is_raw(image):
            comment = 'Locum takes no raw "For Processing" image.'
            raise RefusedError(Failure.NOT_SUPPORTED, comment, 'Send those "For Presentation".')
        has_frames, volumes = frames_in(image, Path()) > 1, self._volumes()
        if has_frames and volumes is False:
            raise RefusedError(Failure.NOT_SUPPORTED, "The model takes only images of one frame.")
        if volumes and not (has_frames or is_slice(image)):
            comment = "The model takes volumes, and this is no slice of one."
            raise RefusedError(Failure.NOT_SUPPORTED, comment, "A scout view is none.")

    def _store(self, path: Path, content: bytes, image: Fingerprint) -> None:
        kept = _fingerprint_of(path)
        known = kept or self._recall(path)
        if known and not image.has_picture_of(known):
            raise RefusedError(
                Failure.UID_IN_USE,
                "Another picture has the same SOP Instance UID.",
                f"The UID is {path.stem}. Have the sender give it a new one.",
            )
        if not kept or image.corrects(kept):
            self._write(path, content)
        if known and image.filing != known.filing:
            log.warning(
                "The image %s came again with a corrected patient, study or series, and takes "
                "the place of its first copy.",
                path.stem,
            )
        if self._memory:
            write_file(self._memory / f"{path.stem}.json", image.model_dump_json())

    def _recall(self, path: Path) -> Fingerprint | None:
        if self._memory:
            with suppress(FileNotFoundError, ValueError):
                text = (self._memory / f"{path.stem}.json").read_bytes()
                return Fingerprint.model_validate_json(text)
        return None

    def _write(self, path: Path, content: bytes) -> None:
        growth, quota = len(content) - _size(path), self._settings.quota_gb * 1e9
        changed = self.folder.stat().st_mtime_ns
        # Images may have been removed.
        if self._used is None or (self._used + growth > quota and changed != self._counted_at):
            remove_leftovers(self.folder)
            self._used, self._counted_at = sum(map(_size, self.folder.rglob("*.dcm"))), changed
        if self._used + growth > quota:
            raise RefusedError(
                Failure.OUT_OF_RESOURCES,
                "Locum's disk quota is full.",
                f"Raise pacs.quota_gb, or remove images from {self.folder}.",
            )
        write_file(path, content)
        self._used, self._counted_at = self._used + growth, None


def _file_name(uid: str) -> str:
    """Some cameras write UIDs that the standard forbids, and that a file's name cannot hold."""
    is_plain = re.fullmatch(r"[0-9][0-9.]{0,63}", uid)
    return uid if is_plain else hashlib.sha256(ascii(uid).encode()).hexdigest()


def _content_of(case: Path) -> dict[str, bytes]:
    files = sorted(case.glob("*.dcm")) if case.is_dir() else [case]
    return {path.name: path.read_bytes() for path in files}


def _fingerprint_of(path: Path) -> Fingerprint | None:
    """None if the file is missing or damaged, and a new copy is thus the better."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    try:
        return Fingerprint.of(read_dicom(io.BytesIO(content), path), path)
    except MemoryError as error:
        raise LocumError("It is short of memory.") from error
    except Exception:
        return None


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
