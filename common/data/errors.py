"""What can be wrong with a user's files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from locum.common.errors import InputError


class DataError(InputError, ValueError):
    """A folder or table cannot be used. The message gives the cause and the cure."""


class ImageError(DataError):
    """One image cannot be read. Callers name it and go on with the rest."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: {cause}")
        self.path = path
        self.cause = cause


@contextmanager
def naming_faults(path: Path) -> Iterator[None]:
    """Turn whatever a reader raises into an ImageError. Each has many kinds for a damaged file."""
    try:
        yield
    except ImageError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise ImageError(path, cause or "the file is damaged") from error
