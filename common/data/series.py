"""Which files make one case for a model of volumes. A DICOM series is named by its folder."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

from locum.common.data.errors import ImageError
from locum.common.data.folders import VOLUME_SUFFIXES, image_suffix, is_image, may_be_dicom
from locum.common.data.images import is_dicom
from locum.common.system.digests import stamp

T = TypeVar("T")

_TRIED, _FEWEST_SLICES = 15, 3  # cases, and slices in each, by which data are known as volumes


class Kind(NamedTuple):
    series: str = ""  # its UID, if the file is one slice
    has_frames: bool = False
    is_damaged: bool = False


def series_of(path: Path) -> str:
    """The Series Instance UID of a slice, and nothing for any other file.

    A slice states its place in the patient. A radiograph, a photograph or a scout view is none.
    """
    return _kind(path).series


def as_cases(paths: Iterable[T], volumes: bool | None) -> Iterator[T | Path]:
    """The paths, with each series' folder in place of its slices if `volumes` is true.

    With None the files decide. They are volumes if most folders of slices hold one whole series.
    """
    if volumes is None:
        paths = list(paths)
        volumes = _are_series([path for path in paths if isinstance(path, Path)])
    if not volumes:
        yield from paths
        return
    seen: set[Path] = set()
    for given in paths:
        path = Path(given) if isinstance(given, str | os.PathLike) else Path()
        kind = _kind(path)
        if not (kind.series or (kind.is_damaged and slices_in(path.parent))):
            yield given
        elif path.parent not in seen:
            seen.add(path.parent)
            yield path.parent


def slices_in(folder: Path) -> list[Path]:
    """A series' files by name. A damaged file counts, so that no slice is lost without a word."""
    kinds = {path: _kind(path) for path in sorted(folder.iterdir()) if is_image(path)}
    if not any(kind.series for kind in kinds.values()):
        return []
    return [path for path, kind in kinds.items() if kind.series or kind.is_damaged]


def first_file(path: Path) -> Path:
    """The file that holds a case's tags: itself, or a slice of its series."""
    if not path.is_dir():
        return path
    return next((file for file in sorted(path.iterdir()) if _kind(file).series), path)


def is_volume(path: Path) -> bool:
    """Whether a case is a series' folder, NIfTI or a file of several frames. It reads no pixel."""
    return image_suffix(path.name) in VOLUME_SUFFIXES or path.is_dir() or _kind(path).has_frames


def are_volumes(cases: Sequence[Path]) -> bool:
    """Whether most of these cases are."""
    tried = some_of(cases)
    return 2 * sum(map(is_volume, tried)) > len(tried)


def some_of(paths: Sequence[Path]) -> Sequence[Path]:
    """A few from all over the list, which speak for the rest."""
    return paths[:: len(paths) // _TRIED + 1]


def _are_series(paths: Sequence[Path]) -> bool:
    if not any(_kind(path).series for path in some_of(paths)):
        return False
    from locum.common.data.dicom_stacks import check_series  # pydicom is slow to import.

    def is_whole(case: Path) -> bool:
        if not case.is_dir():
            return is_volume(case)
        try:
            check_series(files := slices_in(case), case)
        except ImageError:
            return False
        return len(files) >= _FEWEST_SLICES

    tried = some_of(list(as_cases(paths, volumes=True)))
    return 2 * sum(map(is_whole, tried)) > len(tried)


def _kind(path: Path) -> Kind:
    try:
        is_read = may_be_dicom(path.name) and path.is_file()
        return _kind_at(path, stamp(path.stat())) if is_read else Kind()
    except OSError:
        return Kind(is_damaged=True)


@lru_cache(2**17)  # An edge client looks at its whole folder again and again.
def _kind_at(path: Path, state: object) -> Kind:
    with path.open("rb") as file:
        return kind_of(file)


def kind_of(file: BinaryIO) -> Kind:
    """What a file's header says of it. A file that is no DICOM counts as damaged."""
    if not is_dicom(file):
        return Kind(is_damaged=True)
    from locum.common.data.dicom import frames_in, is_slice, read_header

    try:
        header = read_header(file)
        series = str(header.get("SeriesInstanceUID")) if is_slice(header) else ""
        return Kind(series, frames_in(header, Path()) > 1, "Rows" not in header)
    except Exception:  # The reader names the damage.
        return Kind(is_damaged=True)
