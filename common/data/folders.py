"""Finding the images in a folder."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path, PureWindowsPath

from locum.common.data.errors import DataError
from locum.common.data.images import is_dicom
from locum.common.data.text import read_text

_ABSOLUTE = re.compile(r"([A-Za-z]:)?[/\\]")
HEAT_MAP_SUFFIX = ".heat-map.png"
DICOM_SUFFIXES = frozenset({".dcm", ".dicom"})
VOLUME_SUFFIXES = frozenset({".nii", ".nii.gz"})
# Wider than the formats that the reader takes, so that the others are named and not passed over.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp"}
    | {".gif", ".heic", ".heif", ".avif", ".jp2", ".dng"}
    | DICOM_SUFFIXES
    | VOLUME_SUFFIXES
)


def image_suffix(name: str) -> str:
    """In lower case. A DICOM file's name may be a UID, whose last part is no suffix."""
    name = name.lower()
    suffix = ".nii.gz" if name.endswith(".nii.gz") else name[name.rfind(".") :]
    return suffix if suffix in IMAGE_SUFFIXES else ""


def may_be_dicom(name: str) -> bool:
    return image_suffix(name) in ("", *DICOM_SUFFIXES)


def image_stem(name: str) -> str:
    return name[: len(name) - len(image_suffix(name))]


def is_hidden(name: str) -> bool:
    """Whether a file or folder is a desktop's or a file server's own."""
    return name.startswith(".") or name in {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}


def is_image(path: Path) -> bool:
    """By its suffix, except for DICOM, which often has none and often holds no image."""
    if is_hidden(path.name) or path.name.endswith(HEAT_MAP_SUFFIX):
        return False
    if not may_be_dicom(path.name):
        return True
    try:
        return path.is_file() and _is_dicom_image(path, path.stat().st_ctime_ns)
    except OSError:
        return True  # The reader names the cause.


@lru_cache(2**17)  # An edge client looks at its whole folder again and again.
def _is_dicom_image(path: Path, changed: int) -> bool:
    with path.open("rb") as file:
        if not is_dicom(file):
            return path.suffix.lower() in DICOM_SUFFIXES
        from locum.common.data.dicom import holds_no_image, read_header

        try:
            return not holds_no_image(read_header(file))
        except Exception:  # The reader names the damage.
            return True


def walk_images(folder: Path) -> Iterator[Path]:
    """Every image below a folder, in a fixed order."""
    for parent, files in _walk(folder):
        yield from filter(is_image, (parent / name for name in sorted(files)))


def _walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files. Links are followed, and each folder comes once."""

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
        yield here, files


def expand(paths: Iterable[Path]) -> Iterator[Path]:
    """The images that files, folders and wildcards name, less Locum's own heat maps.

    A file that is named outright is given even if it is missing, so that it gets its error.
    """
    for path in paths:
        if path.is_dir():
            yield from walk_images(path)
        elif path.exists() or not (matches := _matches(path)):
            yield path
        else:
            for match in matches:
                if not match.is_dir():
                    yield from filter(is_image, [match])
                elif "**" not in path.parts:  # That has already matched the files inside.
                    yield from walk_images(match)


def _matches(pattern: Path) -> list[Path]:
    """Each file once, however many links to folders lead to it."""
    start = Path(pattern.anchor)
    found = _below(start, pattern.relative_to(start).parts)
    first: dict[Path, Path] = {}
    for path in sorted(found, key=lambda path: (len(path.parts), path)):
        first.setdefault(
            path.resolve() if path.is_dir() else path.parent.resolve() / path.name, path
        )
    return sorted(first.values())


def _below(folder: Path, parts: tuple[str, ...]) -> Iterator[Path]:
    """Only '*' and '?' are wild, as on Windows. Brackets are common in real names."""
    if not parts:
        yield folder
    elif parts[0] == "**":  # glob's own would go round a loop of links.
        for parent, _ in _walk(folder) if folder.is_dir() else ():
            yield from _below(parent, parts[1:] or ("*",))
    else:
        for name in glob.glob(parts[0].replace("[", "[[]"), root_dir=folder):  # noqa: PTH207
            yield from _below(folder / name, parts[1:])


def is_absolute(written: str) -> bool:
    """On Windows or elsewhere, whichever this machine is."""
    return bool(_ABSOLUTE.match(written))


def list_images(images: Path) -> list[Path]:
    """The images below a folder, or those that a .txt file lists, one to a line."""
    if images.is_dir():
        return list(walk_images(images))
    if not images.exists():
        raise DataError(f"{images} does not exist.")
    if images.suffix.lower() != ".txt":
        raise DataError(f"{images} is neither a folder of images nor a .txt list of them.")
    lines = (line.strip().strip('"') for line in read_text(images).splitlines())
    listed = [(_listed(line, images.parent), line) for line in lines if line]
    first: dict[Path, str] = {}
    for path, line in listed:
        if is_absolute(line) and first.setdefault(path, line).lower() != line.lower():
            raise DataError(
                f"{images}: both {first[path]} and {line} could be {path}. "
                "Write their paths from the list's folder."
            )
    return [path for path, _ in listed]


def _listed(line: str, folder: Path) -> Path:
    """A list may come from Windows, or from a machine that kept the folder elsewhere."""
    if os.path.exists(exact := folder / line):  # noqa: PTH110 (which takes any name)
        return exact
    parts = PureWindowsPath(line).parts
    # A path of this machine whose folder exists has lost its file, and no other may stand in.
    is_foreign = is_absolute(line) and not (Path(line).is_absolute() and exact.parent.exists())
    starts = range(1, len(parts)) if is_foreign else [] if is_absolute(line) else [0]
    return next(filter(os.path.isfile, (folder.joinpath(*parts[n:]) for n in starts)), exact)
