"""What an image file holds. The answer is remembered until the file changes."""

from functools import lru_cache
from pathlib import Path

from locum.common.system.digests import sha256_of, stamp


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's bytes, or nothing if there is no such file."""
    try:
        return _digest(path, stamp(path.stat()))
    except FileNotFoundError:
        return ""


@lru_cache(2**17)
def _digest(path: Path, state: object) -> str:
    return sha256_of(path)
