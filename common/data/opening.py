"""An `ImageTable` from class folders, a label table, or a Python caller's lists."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from locum.common.data.errors import DataError
from locum.common.data.folders import walk_images
from locum.common.data.images import Images, image_name
from locum.common.data.label_lists import read_labels
from locum.common.data.label_tables import read_identities, read_lines
from locum.common.data.layout import Layout
from locum.common.data.locator import Locator
from locum.common.data.marks import HasTask, is_marks
from locum.common.data.pairing import labels_of, listed, one_for_each
from locum.common.data.patients import check_groups, with_patients
from locum.common.data.series import as_cases
from locum.common.data.splits import VAL_FROM_TRAIN, SplitRule, mentioned_splits, parse_split
from locum.common.data.splitting import with_splits
from locum.common.data.table import ImageTable, Line, Row
from locum.common.data.text import class_key, fold, id_key

log = logging.getLogger(__name__)

_TABLES = ("labels.csv", "labels.xlsx")
# CheXpert names its patients and studies only in its paths.
_PATIENT_FOLDER = re.compile(r"(?:^|[/\\])(patient\d+)[/\\](study\d+)[/\\]", re.IGNORECASE)


def open_table(
    data: Path,
    layout: Layout | None = None,
    rule: SplitRule = "by patient",
    model: HasTask | None = None,
    volumes: bool | None = None,
) -> ImageTable:
    """The labelled images of a table, a folder with a labels.csv or .xlsx, or class folders.

    With a `model`, that decides whether the labels are classes or findings, and whether a
    DICOM series in a class folder is one case. Without one, `volumes` does, or else the files do.
    """
    layout = layout or Layout()
    if not data.exists():
        raise DataError(f"{data} does not exist.")
    if data.suffix.lower() in (".safetensors", ".onnx"):
        raise DataError(f"{data} is a model. Give a label table or a folder of images here.")
    if file := label_table_of(data):
        rows, roots = read_rows(file, layout, rule == "by patient", model), [file.parent]
        _note_unlabelled(rows, file)
    else:
        cases = as_cases(walk_images(data), model.volumes if model else volumes)
        rows, roots = _from_folders(cases, data, layout, model), [data]
    if not any(row.label for row in rows):
        raise DataError(
            f"{file} has no row with both an image and a label."
            if file
            else f"{data} holds no labelled images. "
            "Give a folder of class folders, a folder with a labels.csv, or a label table."
        )
    rows = sorted(with_patients(with_one_spelling(rows)), key=lambda row: row.path.parts)
    table = with_splits(ImageTable(rows, data, [*roots, *filter(None, [layout.images])]), rule)
    return table.where(lambda row: row.label)


def label_table_of(data: Path) -> Path | None:
    """The file itself, or a folder's labels.csv or .xlsx. None for a folder of class folders."""
    files = [data] if data.is_file() else [p for p in data.iterdir() if fold(p.name) in _TABLES]
    if len(files) > 1:
        raise DataError(f"{data} holds both {files[0].name} and {files[1].name}. Name one.")
    return files[0] if files else None


def from_lists(
    images: Images,
    labels: Iterable[object],
    patients: Iterable[object] | None = None,
    may_lack: bool = False,
    model: HasTask | None = None,
) -> ImageTable:
    """Labels and patients go with the images by their place. A fifth is drawn for validation."""
    pictures = list(listed(images))
    names, people = one_for_each(len(pictures), labels_of(labels, model), patients, may_lack)
    rows = (
        Row(
            image_name(picture, place),
            name,
            id_key(patient),
            picture=None if isinstance(picture, str | os.PathLike) else picture,
        )
        for place, (picture, name, patient) in enumerate(zip(pictures, names, people, strict=True))
    )
    table = ImageTable(with_patients(with_one_spelling(_each_once(rows))))
    return with_splits(table, shares=VAL_FROM_TRAIN)


def read_rows(
    table: Path,
    layout: Layout,
    checks_groups: bool = True,
    model: HasTask | None = None,
    labelled: bool = True,
) -> list[Row]:
    """A row for each image of a label table, with just the label, patient and split written.

    Unless it is read as `labelled`, the table need hold no label, and the rows get none.
    """
    lines = read_lines(table, layout, model) if labelled else read_identities(table, layout)
    # The splits of stored models of classes were drawn without these patients.
    lines = [
        line if labelled and not is_marks(line.label) else _with_folders(line)
        for line in lines
        if line.image
    ]
    split_of, locator = cache(parse_split), Locator(table, layout.images)
    odd = [line for line in lines if not split_of(line.split) and (line.label or line.split)]
    if odd and any(line.split for line in lines):
        raise DataError(
            f"{table}, line {odd[0].number}: the split is '{odd[0].split}'. "
            "Write train, val or test."
        )
    key = cache(id_key)
    groups = {key(line.patient): line.group for line in lines if line.patient and line.group}

    def row(line: Line) -> Row:
        patient = key(line.group or groups.get(key(line.patient), line.patient))
        path, split = locator.locate(line), split_of(line.split)
        return Row(path, line.label, patient, key(line.lesion), split, "", line)

    rows = _each_once(map(row, lines), table)
    if checks_groups and not layout.group_column:
        check_groups(rows, table)
    if rows and not any(row.path.exists() for row in rows):
        place = f"is in {layout.images} or beside it" if layout.images else "was found"
        raise DataError(
            f"None of the images that {table} names {place}, such as {lines[0].image}. "
            + (
                ""
                if layout.images
                else "Put the table above them, or name their folder with --image-folder."
            )
        )
    return rows


def _with_folders(line: Line) -> Line:
    if found := _PATIENT_FOLDER.search(line.image):
        return line._replace(patient=line.patient or found[1], study=line.study or found[2])
    return line


def with_one_spelling(rows: Sequence[Row]) -> list[Row]:
    """'MEL' and 'mel' are one class, spelled the commoner way. '1' and '1.0' are '1'."""
    counts = Counter(row.label for row in rows)
    ranked = sorted(counts, key=lambda label: (id_key(label) == fold(label), counts[label], label))
    by_key = {class_key(label): " ".join(label.split()) for label in ranked}
    spelling = {label: by_key[class_key(label)] for label in counts}
    return [
        r if spelling[r.label] == r.label else r._replace(label=spelling[r.label]) for r in rows
    ]


def _each_once(rows: Iterable[Row], table: Path | None = None) -> list[Row]:
    """A file may have many rows, as where each marks a box, if they agree."""
    found: dict[str, Row] = {}
    for row in rows:
        if (first := found.setdefault(key := os.path.abspath(row.path), row)) is row:  # noqa: PTH100
            continue
        merged = first._replace(
            label=first.label or row.label,
            patient=first.patient or row.patient,
            split=first.split or row.split,
        )
        differing = {
            "labels": row.label and class_key(row.label) != class_key(merged.label),
            "patients": row.patient not in ("", merged.patient),
            "splits": row.split not in (None, merged.split),
        }
        if kind := next((kind for kind, differs in differing.items() if differs), None):
            place = str(row.path)
            if first.line and row.line:
                place = (
                    f"{table}, lines {first.line.number} and {row.line.number}: {row.line.image}"
                )
            hint = kind == "labels" and table and not is_marks(row.label)
            cure = ", or add --findings if it can have both" if hint else ""
            raise DataError(f"{place} has two {kind}. Keep one of the rows{cure}.")
        found[key] = merged
    return list(found.values())


def _note_unlabelled(rows: Sequence[Row], table: Path) -> None:
    blank = [row.line for row in rows if row.line and not row.label]
    if blank:
        log.warning(
            "%s: left out %d rows with no label, the first on line %d.",
            *(table, len(blank), blank[0].number),
        )
    for text, count in Counter(line.placeholder for line in blank if line.placeholder).items():
        log.warning(
            "%s: the label '%s' (%d rows) is taken for no label. If it is a class, add "
            "--map='%s=CLASS', and map the other labels too.",
            *(table, text, count, text),
        )


def _from_folders(
    cases: Iterable[Path], root: Path, layout: Layout, model: HasTask | None
) -> list[Row]:
    if replace(layout, classes={}, findings=None) != Layout():
        raise DataError(f"{root} has no labels.csv whose columns could be named. Give the table.")
    rows = list(_in_folders(cases, root))
    named = {label: mentioned_splits(label) for label in {r.label for r in rows if not r.split}}
    if not layout.classes and all(named.values()) and len(set().union(*named.values())) > 1:
        raise DataError(
            f"The folders {', '.join(sorted(named))} in {root} seem to be splits, and not classes. "
            "Rename them to train, val and test."
        )
    classes = read_labels((row.label for row in rows), layout, model, root)
    return [row._replace(label=classes[row.label]) for row in rows]


def _in_folders(cases: Iterable[Path], root: Path) -> Iterator[Row]:
    """ROOT/CLASS/..., ROOT/SPLIT/CLASS/... or ROOT/CLASS/SPLIT/..."""
    split_of = cache(parse_split)
    for path in cases:
        folders = path.parts[len(root.parts) : -1]
        split = split_of(folders[0]) if folders else None
        if inner := folders[1:] if split else folders:
            yield Row(path, inner[0], split=split or (split_of(inner[1]) if inner[1:] else None))
        elif path.is_dir():
            log.warning(
                "Left out the slices in %s: give each series a folder in its class's.", path
            )
        else:
            log.warning("Left out %s: it is in no class folder.", path)
