"""Labelled images, from class folders or a label table."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from locum.common.data.errors import DataError
from locum.common.data.folders import image_stem, walk_images
from locum.common.data.layout import Layout
from locum.common.data.locator import Locator
from locum.common.data.splits import VAL_FROM_TRAIN, Split, parse_split, split_groups
from locum.common.data.tables import Row, read_table, row_splits
from locum.common.data.text import fold

log = logging.getLogger(__name__)

_OWN_SPLITS = "The splits are the data's own."
_TABLES = ("labels.csv", "labels.xlsx")


@dataclass(frozen=True)
class Sample:
    path: Path
    label: str
    group: str
    split: Split | None = None


@dataclass(frozen=True)
class Dataset:
    """Samples in a fixed order, each with a split and with one spelling of its label."""

    origin: Path
    samples: tuple[Sample, ...]
    splitting: str  # where the splits come from, in words for the user

    @property
    def has_own_splits(self) -> bool:
        return self.splitting == _OWN_SPLITS

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted({sample.label for sample in self.samples}, key=fold))

    def split(self, name: str) -> list[Sample]:
        """The samples of 'train', 'val', 'test' or 'all'."""
        return [sample for sample in self.samples if name in ("all", sample.split)]

    def without(self, classes: Iterable[str]) -> "Dataset":
        dropped = set(map(fold, classes))
        if odd := dropped - set(map(fold, self.classes)):
            raise DataError(f"{self.origin} has no class '{min(odd)}' to withhold.")
        return replace(self, samples=tuple(s for s in self.samples if fold(s.label) not in dropped))

    def straddling_groups(self) -> list[str]:
        """Patients or lesions with images in more than one split."""
        pairs = Counter(group for group, _ in {(s.group, s.split) for s in self.samples})
        return sorted(group for group, splits in pairs.items() if splits > 1)


def open_dataset(data: Path, layout: Layout | None = None) -> Dataset:
    """Open a label table, a folder with a labels.csv or .xlsx, or a folder of class folders."""
    layout = layout or Layout()
    if not data.exists():
        raise DataError(f"{data} does not exist.")
    tables = [data] if data.is_file() else [p for p in data.iterdir() if fold(p.name) in _TABLES]
    if len(tables) > 1:
        raise DataError(f"{data} holds both {tables[0].name} and {tables[1].name}. Name one.")
    samples = list(_from_table(tables[0], layout)) if tables else _from_folders(data, layout)
    if not samples:
        raise DataError(
            f"{tables[0]} has no row with both an image and a label."
            if tables
            else f"{data} holds no labelled images. "
            "Give a folder of class folders, a folder with a labels.csv, or a label table."
        )
    if any(sample.split for sample in samples):
        splitting = _OWN_SPLITS
    elif all(sample.group.startswith("image") for sample in samples):
        splitting = "The splits are drawn by image, since no patient or lesion is named."
    else:
        splitting = "The splits are drawn by patient or lesion."
    samples = _with_splits(_with_one_spelling(samples))
    return Dataset(data, tuple(sorted(samples, key=lambda sample: sample.path)), splitting)


def read_labels(table: Path, images: Path, layout: Layout) -> list[Sample]:
    """A table's labelled images, which may be kept apart from it. Of splits, only `train`."""
    samples = _from_table(
        table, replace(layout, images=layout.images or (images if images.is_dir() else None))
    )
    return [sample for sample in samples if sample.split in (None, "train")]


def _from_folders(root: Path, layout: Layout) -> list[Sample]:
    if replace(layout, classes={}) != Layout():
        raise DataError(f"{root} has no labels.csv whose columns could be named. Give the table.")
    samples = list(_in_folders(root))
    classes = layout.map_labels((sample.label for sample in samples), root)
    return [replace(s, label=classes[s.label]) for s in samples if classes[s.label]]


def _in_folders(root: Path) -> Iterator[Sample]:
    """ROOT/CLASS/..., or ROOT/SPLIT/CLASS/..."""
    for path in walk_images(root):
        *folders, name = path.relative_to(root).parts
        split = parse_split(folders[0]) if folders else None
        inner = folders[1:] if split else folders
        if inner:
            yield Sample(path, inner[0], fold("/".join(["image", *folders, name])), split)
        else:
            log.warning("Left out %s: it is in no class folder.", path)


def _from_table(table: Path, layout: Layout) -> Iterator[Sample]:
    rows = read_table(table, layout)
    if blank := [row.line for row in rows if not (row.image and row.label)]:
        log.warning(
            "%s: left out %d rows with no image or no label, the first on line %d.",
            *(table, len(blank), blank[0]),
        )
    rows = [row for row in rows if row.image and row.label]
    splits = row_splits(rows, table)
    locator = Locator(table, layout.images)
    seen: dict[Path, Row] = {}
    for row in rows:
        path = locator.locate(row)
        first = seen.setdefault(path, row)
        if first is row:
            yield Sample(
                path, row.label, fold(row.group or f"image {image_stem(path.name)}"), splits[row]
            )
        elif (fold(first.label), splits[first]) != (fold(row.label), splits[row]):
            raise DataError(
                f"{table}, lines {first.line} and {row.line}: {row.image} has two labels or "
                "two splits. Keep one of the rows."
            )
    if seen and not any(path.exists() for path in seen):
        raise DataError(
            f"None of the images that {table} names was found, such as {rows[0].image}. "
            "Put the table above them, or name their folder with --image-folder."
        )


def _with_one_spelling(samples: list[Sample]) -> list[Sample]:
    """'MEL' and 'mel' are one class, spelled the commoner way."""
    counts = Counter(" ".join(sample.label.split()) for sample in samples)
    spelling = {fold(label): label for label in sorted(counts, key=lambda s: (counts[s], s))}
    return [replace(sample, label=spelling[fold(sample.label)]) for sample in samples]


def _with_splits(samples: list[Sample]) -> list[Sample]:
    """Keep the given splits. Draw those that are missing, by group."""

    def members(chosen: Iterable[Sample]) -> Iterator[tuple[str, str]]:
        return ((sample.group, fold(sample.label)) for sample in chosen)

    given = {sample.split for sample in samples}
    if given == {None}:
        drawn = split_groups(members(samples))
        return [replace(sample, split=drawn[sample.group]) for sample in samples]
    if stray := next((sample for sample in samples if sample.split is None), None):
        raise DataError(f"{stray.path} is outside the train, val and test folders. Move it in.")
    if "val" in given:
        return samples
    drawn = split_groups(members(s for s in samples if s.split == "train"), VAL_FROM_TRAIN)
    return [replace(s, split=drawn[s.group]) if s.split == "train" else s for s in samples]
