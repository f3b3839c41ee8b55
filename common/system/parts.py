"""Files that share their large arrays, so that a site stores its encoder once for all its models.

Such a file holds a list of its parts, and the bytes between them. Each part is a file of its own
in one folder, named by its SHA-256. Reading gives back the very bytes that were written.
"""

import hashlib
import io
import json
import os
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from locum.common.errors import InputError
from locum.common.system.digests import files_stamp
from locum.common.system.files import write_file

_MARK = b"Locum parts 1\n"
_SMALLEST = 2**18  # bytes. Smaller arrays stay in the file.
_GRACE = 600  # seconds for which an unused part is kept, since another process may be writing


class _Part(NamedTuple):
    gap: int  # the file's own bytes before it
    digest: str
    rows: int  # If not 0, it is stored as a matrix of so many rows of 4 bytes, and is transposed.
    is_deflated: bool  # as a triangular matrix is, which then takes half the room


def write_in_parts(
    path: Path, content: bytes, arrays: Iterable[NDArray[Any]], folder: Path
) -> None:
    """Write `content`, less those of these `arrays` within it that are large, which go to `folder`.

    A matrix that is there already, but transposed, is not stored again. Without a large array the
    file is an ordinary one.
    """
    parts, between, end = [], [], 0
    for array in arrays:
        if (
            array.nbytes >= _SMALLEST
            and (start := _find(content, own := array.tobytes(), end)) >= 0
        ):
            parts.append(_Part(start - end, *_keep(array, own, folder)))
            between.append(content[end:start])
            end = start + len(own)
    place = Path(os.path.relpath(folder, path.parent)).as_posix()
    header = _MARK + json.dumps([place, parts]).encode() + b"\n" if parts else b""
    write_file(path, b"".join([header, *between, content[end:]]))


def read_whole(path: Path) -> bytes:
    """The bytes of any file, in parts or not."""
    if not is_in_parts(path):
        return path.read_bytes()
    whole = io.BytesIO()  # It hands its bytes over with no copy, so they are in memory once.
    whole.writelines(_pieces(path))
    return whole.getvalue()


def _pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as opened:
        parts, content = _listed(opened, path), opened.read()
    start = 0
    for file, part in parts:
        try:
            own = zlib.decompress(file.read_bytes()) if part.is_deflated else file.read_bytes()
            matrix = np.frombuffer(own, "f4").reshape(part.rows, -1) if part.rows else None
        except (OSError, ValueError, zlib.error) as error:
            raise InputError(
                f"{path} shares its weights with a site's other models, and {file} is missing or "
                "damaged. It works only within the site's folder, where model.onnx alone is whole."
            ) from error
        yield content[start : start + part.gap]
        yield own if matrix is None else matrix.T.tobytes()
        start += part.gap
    yield content[start:]


@contextmanager
def own_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open any file to read its start, which is whole up to its first part."""
    with path.open("rb") as opened:
        _listed(opened, path)
        yield opened


def is_in_parts(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MARK)) == _MARK


def whole_digest(path: Path) -> str:
    """The SHA-256 of what `read_whole` gives, or nothing if the file or a part of it is missing."""
    try:
        return _digest(path, files_stamp(path, *(file for file, _ in _parts_of(path))))
    except (FileNotFoundError, InputError):
        return ""


def drop_unused_parts(folder: Path, files: Iterable[Path]) -> None:
    """Delete the parts that none of these `files` has."""
    used = set[str]()
    for path in files:
        with suppress(FileNotFoundError, InputError):
            used |= {part.digest for _, part in _parts_of(path)}
    for part in folder.glob("*"):
        with suppress(FileNotFoundError):
            if part.name not in used and part.stat().st_mtime < time.time() - _GRACE:
                part.unlink()


@lru_cache(64)
def _digest(path: Path, state: str) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(path):
        digest.update(piece)
    return digest.hexdigest()


def _find(content: bytes, own: bytes, start: int) -> int:
    """By its first bytes, since a search for megabytes is slow to set up."""
    while (start := content.find(own[:64], start)) >= 0 and not content.startswith(own, start):
        start += 1
    return start


def _keep(array: NDArray[Any], own: bytes, folder: Path) -> tuple[str, int, bool]:
    """Store an array unless it is there and whole. Gives the rest of its `_Part`."""
    digest, rows = hashlib.sha256(own).hexdigest(), 0
    if not (folder / digest).exists() and array.ndim == 2 and array.itemsize == 4:
        turned = array.T.tobytes()
        if (folder / (other := hashlib.sha256(turned).hexdigest())).exists():
            own, digest, rows = turned, other, array.shape[1]
    if is_deflated := bool(np.count_nonzero(array) < 0.6 * array.size):
        own = zlib.compress(own, level=1)
    if (file := folder / digest).exists() and file.read_bytes() == own:
        file.touch()
    else:
        write_file(file, own)
    return digest, rows, is_deflated


def _parts_of(path: Path) -> list[tuple[Path, _Part]]:
    with path.open("rb") as opened:
        return _listed(opened, path)


def _listed(opened: BinaryIO, path: Path) -> list[tuple[Path, _Part]]:
    """Each part with its file. What is left to read are the file's own bytes."""
    if opened.read(len(_MARK)) != _MARK:
        opened.seek(0)
        return []
    try:
        place, listed = json.loads(opened.readline())
        parts = [_Part(int(g), bytes.fromhex(d).hex(), int(r), bool(z)) for g, d, r, z in listed]
        return [(path.parent / place / part.digest, part) for part in parts]
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged.") from error
