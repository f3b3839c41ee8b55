"""The patients whose labels score the models, and whose images therefore never train them."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated
from urllib.parse import quote, unquote_to_bytes

from pydantic import BeforeValidator, PlainSerializer

from locum.client.data.identity import dicom_patient, file_digest
from locum.client.data.latest import Latest
from locum.client.folder import SiteConfig, SiteFolder
from locum.common.config import read_stored, write_stored
from locum.common.data.layout import Layout
from locum.common.data.locator import Locator
from locum.common.data.tables import Row, read_table, row_splits
from locum.common.data.text import class_key
from locum.common.errors import InputError
from locum.common.record import Record
from locum.common.system.digests import files_stamp

log = logging.getLogger(__name__)

_ROWS = Latest[list[Row]]()  # A running site asks at every look at its images.

# It is stored as in a URL, since a file's name need not be valid text.
_Image = Annotated[
    Path,
    BeforeValidator(lambda v: os.fsdecode(unquote_to_bytes(v)) if isinstance(v, str) else v),
    PlainSerializer(lambda path: quote(os.fsencode(path))),
]


class Holdout(Record):
    format_version: int = 1
    withheld: list[_Image]
    scored: dict[_Image, str] = {}  # each one's label
    patients: dict[_Image, str] = {}  # of every row that names one

    def remove_from(self, images: Sequence[Path]) -> list[Path]:
        """Leave out the withheld files, any copy of one, and their patients' other DICOM images.

        A PACS goes on sending a held-out patient's images, which no table lists.
        """
        named = set(self.withheld)
        patients = {self.patients.get(path) for path in named} | set(map(dicom_patient, named))
        patients -= {None, ""}
        by_size = defaultdict(list)
        for path in named:
            with suppress(FileNotFoundError):
                by_size[path.stat().st_size].append(path)

        @cache
        def digests(size: int) -> set[str]:
            return set(map(file_digest, by_size[size]))

        def is_copy(path: Path) -> bool:
            size = path.stat().st_size if by_size and path.exists() else None
            return size is not None and size in by_size and file_digest(path) in digests(size)

        def is_theirs(path: Path) -> bool:
            return bool(patients) and dicom_patient(path) in patients

        return [path for path in images if not (path in named or is_copy(path) or is_theirs(path))]


def site_holdout(folder: SiteFolder) -> Holdout | None:
    """While the table cannot be used, as when it is being edited, its last good reading holds."""
    if not (table := folder.config.eval_labels):
        return None
    last = None
    with suppress(InputError):  # Missing or damaged, and written anew below.
        last = read_stored(Holdout, folder.holdout)
    try:
        holdout = read_holdout(table, folder.config.images, folder.config.label_layout)
    except InputError as error:
        if last is None:
            raise InputError(
                f"{error} Without that table, nobody knows who is held out."
            ) from error
        _complain(str(error), files_stamp(table))
        return last
    if holdout != last:
        write_stored(folder.holdout, holdout, 0o600)
    return holdout


@lru_cache(1)  # once for each state of the table
def _complain(fault: str, stamp: str) -> None:
    log.error("%s The site goes on with the held-out patients that it last read there.", fault)


def check_holdout(config: SiteConfig) -> None:
    """Raise an InputError unless the table, as it is now, holds out every image that it names."""
    if not (table := config.eval_labels):
        return
    withheld = read_holdout(table, config.images, config.label_layout).withheld
    if missing := [path for path in withheld if not path.exists()]:
        raise InputError(
            f"{len(missing)} held-out rows match no file, such as {missing[0].name}, and so hold "
            f"nothing out. Mend {table}."
        )


def read_holdout(table: Path, images: Path, layout: Layout | None = None) -> Holdout:
    """Every row is held out, and scored if it has a label.

    In a table with splits, only test rows are scored, and train rows stay open to adaptation
    unless their patient also has a held-out row. The layout's `where` does not apply, since a
    row that it dropped would leave a patient open to training.
    """
    layout = replace(layout or Layout(), where={})
    state = files_stamp(table), repr(layout)
    rows = [row for row in _ROWS.get(state, lambda: read_table(table, layout)) if row.image]
    splits = row_splits(rows, table)
    locator = Locator(table, layout.images or (images if images.is_dir() else None))
    paths = {row: locator.locate(row) for row in rows}
    held = {row for row in rows if splits[row] != "train"}
    patients = {row.group_key for row in held if row.group}
    scored: dict[Path, Row] = {}
    for row in (row for row in rows if row.label and splits[row] in ("test", None)):
        first = scored.setdefault(paths[row], row)
        if class_key(first.label) != class_key(row.label):
            raise InputError(
                f"{table}, lines {first.line} and {row.line}: {row.image} has two labels. "
                "Keep one of the rows."
            )
    if not any(path.exists() for path in scored):
        raise InputError(
            f"{table} names no labelled image to score that is in {images} or beside the table. "
            "If it has a split column, it needs test rows."
        )
    return Holdout(
        withheld=[paths[row] for row in rows if row in held or row.group_key in patients],
        scored={path: row.label for path, row in scored.items()},
        patients={paths[row]: row.group_key for row in rows if row.group},
    )
