"""What an image file holds. The answer is remembered until the file changes."""

import hashlib
from functools import lru_cache
from pathlib import Path

from locum.common.data.series import slices_in
from locum.common.system.digests import sha256_of, stamp


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's bytes, or nothing if there is no such file.

    That of a series' folder is of its slices, whatever their names.
    """
    try:
        if path.is_dir():
            slices = "".join(sorted(map(file_digest, slices_in(path))))
            return slices and hashlib.sha256(slices.encode()).hexdigest()
        return _digest(path, stamp(path.stat()))
    except FileNotFoundError:
        return ""


@lru_cache(2**17)
def _digest(path: Path, state: object) -> str:
    return sha256_of(path)
