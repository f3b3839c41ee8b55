"""Finding the images in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from locum.common.data.errors import DataError
from locum.common.data.text import read_text

# Wider than the formats that the reader takes, so that the others are named and not passed over.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".dcm", ".gif", ".heic"}
)


def is_hidden(name: str) -> bool:
    """Whether a file or folder is a desktop's or a file server's own."""
    return name.startswith(".") or name in {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}


def walk_images(folder: Path) -> Iterator[Path]:
    """Every image below a folder, in a fixed order. Links are followed, each folder once."""

    def refuse(error: OSError) -> None:
        raise DataError(f"Cannot read the folder {error.filename}: {error.strerror}.") from error

    seen: set[Path] = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        if (real := here.resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        for name in sorted(files):
            if not is_hidden(name) and Path(name).suffix.lower() in IMAGE_SUFFIXES:
                yield here / name


def list_images(images: Path) -> list[Path]:
    """The images below a folder, or those that a .txt file lists, one to a line."""
    if images.is_dir():
        return list(walk_images(images))
    if not images.exists():
        raise DataError(f"{images} does not exist.")
    if images.suffix.lower() != ".txt":
        raise DataError(f"{images} is neither a folder of images nor a .txt list of them.")
    lines = (line.strip().strip('"') for line in read_text(images).splitlines())
    return [images.parent / line for line in lines if line]
