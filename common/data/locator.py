"""From a table's cell to an image file."""

import os
import re
from collections import defaultdict
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import unquote

from locum.common.data.errors import DataError
from locum.common.data.folders import image_stem, image_suffix, is_absolute, walk_images
from locum.common.data.series import first_file
from locum.common.data.table import Line
from locum.common.data.text import fold

_MAX_NAME = 255
# Label Studio exports an address. To an uploaded file's name it adds a prefix.
_LOCAL = re.compile(r"(?:https?://[^/]+)?/data/local-files/?\?d=(.+)")
_UPLOADED = re.compile(r"(?:https?://[^/]+)?/?(?:data/)?upload/\d+/((?:[0-9a-f]{8}-)?(.+))")


class Locator:
    """Finds the file that a cell means: a path from the table, or a name anywhere below it.

    A DICOM series is named by its folder.
    """

    def __init__(self, table: Path, root: Path | None = None) -> None:
        """`root` is a second folder to look in, for a table that is kept apart from its images."""
        self._table, self._folder, self._root = table, table.parent, root or table.parent
        self._starts = {f"{start}/": start for start in (self._root, self._folder)}
        self._origins: dict[Path, tuple[list[str], Line]] = {}
        self._way = cache(self._folders_from_root)

    def locate(self, line: Line) -> Path:
        """A missing file gets a path too, and is named when it is read."""
        written = line.image.replace("\\", "/")
        if len(written) > _MAX_NAME and any(len(part) > _MAX_NAME for part in written.split("/")):
            raise DataError(f"{self._table}, line {line.number}: no file has so long a name.")
        matches = self._matches(written, line)
        if not matches and (local := _LOCAL.fullmatch(written)):
            inner = unquote(local[1])  # It starts at a folder that may lie above ours.
            matches = self._matches(inner, line) or self._matches(f"/{inner}", line)
        elif not matches and (upload := _UPLOADED.fullmatch(unquote(written))):
            matches = self._matches(upload[1], line) or self._uploads.get(_as_upload(upload[2]), [])
        if len(matches) > 1:
            raise DataError(
                f"{self._table}, line {line.number}: {line.image} could be {matches[0]} or "
                f"{matches[1]}. Write its path from the table's folder."
            )
        return matches[0] if matches else self._folder / written

    def _matches(self, written: str, line: Line) -> list[Path]:
        for spelled, start in self._starts.items():
            if os.path.isfile(spelled + written) and not written.startswith("/"):  # noqa: PTH113
                return [start / written]
        if (is_whole := is_absolute(written)) and os.path.isfile(written):  # noqa: PTH113
            return [Path(written)]
        if series := [s / written for s in self._starts.values() if _is_series(s / written)]:
            return series[:1]
        *folders, name = [part for part in written.split("/") if part not in ("", ".")] or [""]
        folders, stem, suffix = list(map(fold, folders)), image_stem(name), image_suffix(name)
        if not (named := self._by_stem.get(_loosely(stem), [])):
            stem = re.sub(r"^(\d+)[.,]0+$", r"\1", stem)  # pandas writes 101 as 101.0.
            named = self._by_stem.get(_loosely(stem)) or sorted(
                self._series.get(_loosely(stem), [])
            )
        matches = [path for path in named if not suffix or suffix == image_suffix(path.name)]
        if is_whole:
            matches = self._moved(matches, folders, line)
        elif folders:
            ends = (list(map(fold, path.parts[-len(folders) - 1 : -1])) for path in matches)
            matches = [path for path, end in zip(matches, ends, strict=True) if end == folders]
        if len(matches) == 1 and not stem.isdecimal():
            return matches
        same = [path for path in matches if fold(image_stem(path.name)) == fold(stem)]
        # Only a bare number can have lost its zeros.
        return same if same or (stem.isdecimal() and (suffix or stem[0] == "0")) else matches

    def _moved(self, candidates: list[Path], folders: list[str], line: Line) -> list[Path]:
        """For another machine's path: the files whose whole way from the root is its end."""
        ways = {path: self._way(path.parent) for path in candidates}
        ends = {p: len(way) for p, way in ways.items() if not way or folders[-len(way) :] == way}
        found = [path for path, depth in ends.items() if depth == max(ends.values())]
        for path in found:
            earlier, first = self._origins.setdefault(path, (folders, line))
            if earlier != folders:
                raise DataError(
                    f"{self._table}, lines {first.number} and {line.number}: both {first.image} "
                    f"and {line.image} could be {path}. Write their paths from the table's folder."
                )
        return found

    def _folders_from_root(self, folder: Path) -> list[str]:
        return list(map(fold, folder.relative_to(self._root).parts))

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in walk_images(self._root):
            found[_loosely(image_stem(path.name))].append(path)
        return found

    @cached_property
    def _series(self) -> dict[str, list[Path]]:
        """The folders that hold slices, by their own names."""
        found = defaultdict(list)
        for folder in {path.parent for paths in self._by_stem.values() for path in paths}:
            if _is_series(folder):
                found[_loosely(folder.name)].append(folder)
        return found

    @cached_property
    def _uploads(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in (path for paths in self._by_stem.values() for path in paths):
            found[_as_upload(path.name)].append(path)
        return found


def _is_series(folder: Path) -> bool:
    return os.path.isdir(folder) and first_file(folder) != folder  # noqa: PTH112 (takes any name)


def _loosely(stem: str) -> str:
    """A spreadsheet drops a number's leading zeros, and ISIC 2019 renamed the images it shrank."""
    stem = fold(stem).removesuffix("_downsampled")
    return stem.lstrip("0") if stem.isdecimal() else stem


def _as_upload(name: str) -> str:
    """Label Studio stores a file with underscores for its spaces, and without its punctuation."""
    return re.sub(r"[^\w.-]", "", fold(name).replace(" ", "_"))
