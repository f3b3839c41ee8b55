"""Labelled images, from class folders or a label table."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from locum.common.data.errors import DataError
from locum.common.data.folders import image_stem, walk_images
from locum.common.data.layout import Layout
from locum.common.data.locator import Locator
from locum.common.data.sample import Sample
from locum.common.data.splits import (
    DEFAULT_SHARES,
    VAL_FROM_TRAIN,
    Split,
    SplitRule,
    deal_groups,
    hash_group,
    mentioned_splits,
    parse_split,
)
from locum.common.data.tables import Row, read_table, row_splits
from locum.common.data.text import fold, id_key

log = logging.getLogger(__name__)

_OWN_SPLITS = "The splits are the data's own."
_TABLES = ("labels.csv", "labels.xlsx")


@dataclass(frozen=True)
class Dataset:
    """Samples in a fixed order, each with a split and with one spelling of its label."""

    origin: Path
    samples: tuple[Sample, ...]
    splitting: str  # where the splits come from, in words for the user
    split_rule: SplitRule = "hashed"  # of the splits that were drawn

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

    def gaps(self) -> list[str]:
        """A sentence for each class that has no training image, or no validation image.

        Nothing is moved to fill a gap, since it would have to move back when the class grows.
        """
        present = {(sample.label, sample.split) for sample in self.samples}
        return [
            f"The class '{name}' has no {purpose} image. Add images of other patients, or choose "
            "the splits yourself in a column called split."
            for name in self.classes
            for split, purpose in (("train", "training"), ("val", "validation"))
            if (name, split) not in present
        ]


def open_dataset(
    data: Path, layout: Layout | None = None, split_rule: SplitRule = "hashed"
) -> Dataset:
    """Open a label table, a folder with a labels.csv or .xlsx, or a folder of class folders."""
    layout = layout or Layout()
    if not data.exists():
        raise DataError(f"{data} does not exist.")
    if data.suffix.lower() in (".safetensors", ".onnx"):
        raise DataError(f"{data} is a model. Give a label table or a folder of images here.")
    tables = [data] if data.is_file() else [p for p in data.iterdir() if fold(p.name) in _TABLES]
    if len(tables) > 1:
        raise DataError(f"{data} holds both {tables[0].name} and {tables[1].name}. Name one.")
    samples = (
        list(_from_table(tables[0], layout, split_rule))
        if tables
        else _from_folders(data, layout, split_rule)
    )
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
    samples = _with_splits(_with_one_spelling(samples, split_rule), split_rule)
    return Dataset(data, tuple(sorted(samples, key=lambda s: s.path)), splitting, split_rule)


def read_labels(table: Path, images: Path, layout: Layout) -> list[Sample]:
    """A table's labelled images, which may be kept apart from it. Of splits, only `train`."""
    samples = _from_table(
        table, replace(layout, images=layout.images or (images if images.is_dir() else None))
    )
    return [sample for sample in samples if sample.split in (None, "train")]


def _from_folders(root: Path, layout: Layout, rule: SplitRule) -> list[Sample]:
    if replace(layout, classes={}) != Layout():
        raise DataError(f"{root} has no labels.csv whose columns could be named. Give the table.")
    samples = list(_in_folders(root, rule))
    named = {s.label: mentioned_splits(s.label) for s in samples if not s.split}
    if not layout.classes and all(named.values()) and len(set().union(*named.values())) > 1:
        raise DataError(
            f"The folders {', '.join(named)} in {root} seem to be splits, and not classes. "
            "Rename them to train, val and test."
        )
    classes = layout.map_labels((sample.label for sample in samples), root)
    return [replace(s, label=classes[s.label]) for s in samples if classes[s.label]]


def _in_folders(root: Path, rule: SplitRule) -> Iterator[Sample]:
    """ROOT/CLASS/..., ROOT/SPLIT/CLASS/... or ROOT/CLASS/SPLIT/..."""
    for path in walk_images(root):
        *folders, name = path.relative_to(root).parts
        split = parse_split(folders[0]) if folders else None
        inner = folders[1:] if split else folders
        if not inner:
            log.warning("Left out %s: it is in no class folder.", path)
        elif rule == "dealt":
            yield Sample(path, inner[0], fold("/".join(["image", *folders, name])), split)
        else:
            split = split or (parse_split(inner[1]) if inner[1:] else None)
            yield Sample(path, inner[0], _alone(path, root), split)


def _from_table(table: Path, layout: Layout, rule: SplitRule = "hashed") -> Iterator[Sample]:
    rows = read_table(table, layout, doubts_groups=rule != "dealt")
    if blank := [row.line for row in rows if not (row.image and row.label)]:
        log.warning(
            "%s: left out %d rows with no image or no label, the first on line %d.",
            *(table, len(blank), blank[0]),
        )
    for text, count in Counter(row.placeholder for row in rows if row.placeholder).items():
        log.warning(
            "%s: the label '%s' (%d rows) is taken for no label. If it is a class, add "
            "--map='%s=CLASS', and map the other labels too.",
            *(table, text, count, text),
        )
    rows = [row for row in rows if row.image and row.label]
    splits = row_splits(rows, table)
    locator = Locator(table, layout.images)
    seen: dict[Path, Row] = {}
    for row in rows:
        path = locator.locate(row)
        first = seen.setdefault(path, row)
        if first is row:
            if rule == "dealt":
                group = fold(row.group or f"image {image_stem(path.name)}")
            else:
                group = row.group_key or _alone(path, table.parent, layout.images)
            yield Sample(path, row.label, group, splits[row])
        elif (id_key(first.label), splits[first]) != (id_key(row.label), splits[row]):
            raise DataError(
                f"{table}, lines {first.line} and {row.line}: {row.image} has two labels or "
                "two splits. Keep one of the rows."
            )
    if seen and not any(path.exists() for path in seen):
        raise DataError(
            f"None of the images that {table} names was found, such as {rows[0].image}. "
            "Put the table above them, or name their folder with --image-folder."
        )


def _alone(path: Path, *roots: Path | None) -> str:
    """The group of an image with no patient: its path, less what differs between machines."""
    whole = Path(os.path.abspath(path))  # noqa: PTH100 (which leaves links as they are)
    starts = (os.path.abspath(root) for root in roots if root)  # noqa: PTH100
    start = next(filter(whole.is_relative_to, starts), whole.parent.parent)
    return fold(f"image {image_stem(whole.relative_to(start).as_posix())}")


def _with_one_spelling(samples: list[Sample], rule: SplitRule) -> list[Sample]:
    """'MEL' and 'mel' are one class, spelled the commoner way. '1' and '1.0' are '1'."""
    key = fold if rule == "dealt" else id_key  # Merging two classes would deal them anew.
    counts = Counter(" ".join(sample.label.split()) for sample in samples)
    ranked = sorted(counts, key=lambda label: (key(label) == fold(label), counts[label], label))
    spelling = {key(label): label for label in ranked}
    return [replace(sample, label=spelling[key(sample.label)]) for sample in samples]


def _with_splits(samples: list[Sample], rule: SplitRule) -> list[Sample]:
    """Keep the given splits. Draw those that are missing, by group."""

    def draw(chosen: Iterable[Sample], shares: Mapping[Split, float]) -> dict[str, Split]:
        if rule == "dealt":
            return deal_groups(((sample.group, fold(sample.label)) for sample in chosen), shares)
        # Without its kind, which only says what the table's column is called.
        return {s.group: hash_group(s.group.partition(" ")[2], shares) for s in chosen}

    given = {sample.split for sample in samples}
    if given == {None}:
        drawn = draw(samples, DEFAULT_SHARES)
        return [replace(sample, split=drawn[sample.group]) for sample in samples]
    if stray := next((sample for sample in samples if sample.split is None), None):
        raise DataError(f"{stray.path} is outside the train, val and test folders. Move it in.")
    if "val" in given:
        return samples
    drawn = draw((s for s in samples if s.split == "train"), VAL_FROM_TRAIN)
    return [replace(s, split=drawn[s.group]) if s.split == "train" else s for s in samples]
