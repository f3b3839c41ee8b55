"""From a table's cell to an image file."""

from collections import defaultdict
from pathlib import Path, PurePosixPath

from locum.common.data.errors import DataError
from locum.common.data.folders import image_stem, image_suffix, walk_images
from locum.common.data.tables import Row
from locum.common.data.text import fold


class Locator:
    """Finds the file that a cell means: a path from the table, or a name anywhere below it."""

    def __init__(self, table: Path, root: Path | None = None) -> None:
        """`root` is a second folder to look in, for a table that is kept apart from its images."""
        self._table = table
        self._root = root or table.parent
        self._by_stem: dict[str, list[Path]] | None = None

    def locate(self, row: Row) -> Path:
        written = PurePosixPath(row.image.replace("\\", "/"))
        exact = self._table.parent / written
        for candidate in (self._root / written, exact):
            if candidate.is_file():
                return candidate
        stem, suffix = image_stem(written.name), image_suffix(written.name)
        folders = [fold(part) for part in written.parent.parts]
        matches = [
            path
            for path in self._index().get(_loosely(stem), [])
            if suffix in ("", image_suffix(path.name))
            and (not folders or list(map(fold, path.parent.parts[-len(folders) :])) == folders)
        ]
        same = [path for path in matches if fold(image_stem(path.name)) == fold(stem)]
        # Only a bare number can have lost its zeros.
        matches = same if same or (stem.isdecimal() and (suffix or stem[0] == "0")) else matches
        if len(matches) > 1:
            raise DataError(
                f"{self._table}, line {row.line}: {row.image} could be {matches[0]} or "
                f"{matches[1]}. Write its path from the table's folder."
            )
        # A missing file stays in the data set, to be named when it is read.
        return matches[0] if matches else exact

    def _index(self) -> dict[str, list[Path]]:
        if self._by_stem is None:
            self._by_stem = defaultdict(list)
            for path in walk_images(self._root):
                self._by_stem[_loosely(image_stem(path.name))].append(path)
        return self._by_stem


def _loosely(stem: str) -> str:
    """A spreadsheet drops a number's leading zeros, and ISIC 2019 renamed the images it shrank."""
    stem = fold(stem).removesuffix("_downsampled")
    return stem.lstrip("0") if stem.isdecimal() else stem
