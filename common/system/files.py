"""Files that are written whole or not at all."""

import errno
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from locum.common.errors import InputError, LocumError

# Nearly all that Locum writes derives from patients, so only its owner may read it.
_PRIVATE = 0o600


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a scratch file that takes the place of `path` when the block ends without an error."""
    scratch = _new_scratch(path)
    try:
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
        _sync_folder(path.parent)
    except OSError as error:
        raise _unwritable(path, error) from error
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def spooling(path: Path, encoding: str) -> Iterator[IO[str]]:
    """As `replacing`, for text that takes long to write.

    Until it is whole the file has no name, so that a process that is killed leaves nothing.
    """
    check_writable(path)
    try:
        with tempfile.TemporaryFile(
            "w+", encoding=encoding, errors="backslashreplace", newline="", dir=path.parent
        ) as spool:
            yield spool
            spool.seek(0)
            with replacing(path) as scratch, scratch.open("wb") as file:
                while piece := spool.buffer.read(2**20):
                    file.write(piece)
    except OSError as error:
        raise _unwritable(path, error) from error


def write_file(path: Path, content: bytes | str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def check_writable(path: Path) -> None:
    """Fail now, rather than after the work whose result `path` is to hold."""
    _new_scratch(path).unlink()


def tail(path: Path, length: int) -> bytes:
    """The last bytes of a file, or none if there is no such file."""
    if not path.exists():
        return b""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - length))
        return file.read()


def _sync_folder(folder: Path) -> None:
    """Without it a power cut can undo a rename. Windows and some shares cannot, and need not."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _unwritable(path: Path, error: OSError) -> LocumError:
    return LocumError(f"Cannot write {path}: {error.strerror or error}.")


def _new_scratch(path: Path) -> Path:
    if path.exists() and not path.is_file():
        raise InputError(f"Cannot write {path}: it is not a file. Give a file's name.")
    scratch = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch(_PRIVATE, exist_ok=False)
    except OSError as error:
        kind = LocumError if error.errno == errno.ENOSPC else InputError
        raise kind(f"Cannot write {path}: {error.strerror}.") from error
    return scratch
