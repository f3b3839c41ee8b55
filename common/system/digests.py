"""Telling whether files have changed, without reading them again."""

import hashlib
import os
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from stat import S_ISDIR


class RememberedDigest:
    """A file's SHA-256, which is computed anew only when the file has changed."""

    def __init__(self) -> None:
        self._known: tuple[tuple[int, ...], str] = (), ""

    def of(self, file: BufferedReader) -> str:
        """It takes an open file, so that the digest is of the bytes that the caller then reads."""
        now, (then, digest) = stamp(os.fstat(file.fileno())), self._known
        if now != then:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            self._known = now, digest
            file.seek(0)
        return digest


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp(status: os.stat_result) -> tuple[int, ...]:
    """What differs once a file has been changed or replaced."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def status_of(path: Path) -> tuple[int, int, int]:
    """A file's size, and its times of change. A folder's are those of its files together."""
    found = [path.stat()]
    if S_ISDIR(found[0].st_mode):
        found = [entry.stat() for entry in path.iterdir() if entry.is_file()] + found
    return (
        sum(status.st_size for status in found if not S_ISDIR(status.st_mode)),
        max(status.st_mtime_ns for status in found),
        max(status.st_ctime_ns for status in found),
    )


def files_stamp(*paths: Path | None) -> str:
    """It changes when one of these files does, and reads none. It is empty while none exists."""
    stamps = []
    for path in filter(None, paths):
        with suppress(OSError):
            status = path.stat()
            own = status_of(path) if S_ISDIR(status.st_mode) else stamp(status)
            stamps.append((str(path), own))
    return hashlib.sha256(ascii(stamps).encode()).hexdigest() if stamps else ""
