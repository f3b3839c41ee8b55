"""The names by which a site's own files and pages refer to its images."""

import os
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes


def stored_name(image: Path, root: Path) -> str:
    """It stays the same when the image folder is mounted elsewhere, and is text in any locale."""
    whole, start = str(image), f"{root}{os.sep}"
    inside = whole.removeprefix(start) if whole.startswith(start) else os.path.relpath(image, root)
    return quote(os.fsencode(inside), safe="/ ")


def image_at(name: str, root: Path) -> Path:
    return normalised(root / os.fsdecode(unquote_to_bytes(name)))


def normalised(path: Path) -> Path:
    """With no '..' in it, so that two tables' paths of one file are equal. Links stay."""
    return Path(os.path.normpath(path))
