"""The patients of a site's `eval_labels`, whose images score the models and do nothing else."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from locum.client.data.identity import file_digest
from locum.client.folder import SiteConfig, SiteFolder
from locum.common.data.marks import HasTask
from locum.common.data.opening import read_rows
from locum.common.data.patients import dicom_patient, with_patients
from locum.common.data.stored_path import StoredPath
from locum.common.data.table import Row
from locum.common.errors import InputError
from locum.common.record import Record
from locum.common.system.digests import files_stamp, status_of

log = logging.getLogger(__name__)


class Listed(Record):
    """One row of the table."""

    path: StoredPath
    cell: str = ""  # the image as the table writes it
    label: str = ""  # of a row that is scored
    patient: str = ""
    lesion: str = ""
    is_withheld: bool = True
    # The file as it was last found, by which a copy is known even when the file has gone.
    size: int = 0
    content: str = ""
    dicom_patient: str = ""

    @property
    def row(self) -> Row:
        row = Row(self.path, self.label, self.patient, self.lesion)
        return row._replace(split="test") if self.is_withheld else row


class Holdout(Record):
    format_version: int = 1
    rows: tuple[Listed, ...] = ()

    @cached_property
    def withheld(self) -> list[Listed]:
        return [row for row in self.rows if row.is_withheld]

    @property
    def unmatched(self) -> list[Listed]:
        """The withheld rows for which no file was ever found."""
        return [row for row in self.withheld if not row.content]

    def remove_from(self, images: Sequence[Path]) -> list[Path]:
        """Leave out the withheld files, any copy of one, and their patients' other DICOM images.

        A PACS goes on sending a held-out patient's images, which no table lists.
        """
        named, by_size = {row.path for row in self.withheld}, defaultdict(set)
        patients = {name for r in self.withheld for name in (r.patient, r.dicom_patient) if name}
        for row in self.withheld:
            by_size[row.size].add(row.content)

        def is_copy(path: Path) -> bool:
            contents = by_size.get(status_of(path)[0]) if path.exists() else None
            return bool(contents) and file_digest(path) in (contents or ())

        def is_theirs(path: Path) -> bool:
            return bool(patients) and dicom_patient(path) in patients

        return [p for p in images if not (named and (p in named or is_copy(p) or is_theirs(p)))]


def site_holdout(folder: SiteFolder) -> Holdout:
    """While the table cannot be used, as when it is being edited, its last good reading holds."""
    if not (table := folder.config.eval_labels):
        return Holdout()
    last = folder.store.get("held out", Holdout)
    try:
        holdout = read_holdout(folder.config, last, folder.task)
    except InputError as error:
        if last is None:
            raise InputError(
                f"{error} Without that table, nobody knows who is held out."
            ) from error
        _complain(str(error), files_stamp(table))
        return last
    if last is None or holdout.rows != last.rows:
        folder.store.put("held out", holdout)
    return holdout


@lru_cache(1)  # once for each state of the table
def _complain(fault: str, stamp: str) -> None:
    log.error("%s The site goes on with the held-out patients that it last read there.", fault)


def check_holdout(folder: SiteFolder) -> None:
    """Raise an InputError unless the table, as it is now, holds out every image that it names."""
    if table := folder.config.eval_labels:
        holdout = read_holdout(folder.config, folder.store.get("held out", Holdout), folder.task)
        if unmatched := holdout.unmatched:
            raise InputError(unmatched_rows(unmatched, table))


def unmatched_rows(rows: Sequence[Listed], table: Path | None) -> str:
    return f"{len(rows)} held-out rows match no file, such as {rows[0].path.name}. Mend {table}."


def read_holdout(
    config: SiteConfig, last: Holdout | None = None, model: HasTask | None = None
) -> Holdout:
    """Every row is held out, and scored if it has a label.

    In a table with splits, only test rows are scored, and train rows stay open to adaptation
    unless their patient also has a held-out row. The layout's `where` does not apply, since a
    row that it dropped would leave a patient open to training.
    """
    assert config.eval_labels
    layout = replace(config.layout, where={})
    rows = with_patients(read_rows(config.eval_labels, layout, model=model))
    held = {row.group for row in rows if row.split != "train"}
    # A row that gives a bare name has another path once its file has gone.
    known = {row.cell: row for row in last.withheld} if last else {}

    def listed(row: Row) -> Listed:
        assert row.line
        found: dict[str, Any] = {}
        if row.group in held and (content := file_digest(row.path)):
            size, tag = status_of(row.path)[0], dicom_patient(row.path)
            found = {"size": size, "content": content, "dicom_patient": tag}
        elif row.group in held and (earlier := known.get(row.line.image)):
            found = earlier.model_dump(include={"size", "content", "dicom_patient"})
        return Listed(
            path=Path(os.path.normpath(row.path)),
            cell=row.line.image,
            label=row.label if row.split in ("test", None) else "",
            patient=row.patient or found.get("dicom_patient", ""),
            lesion=row.lesion,
            is_withheld=row.group in held,
            **found,
        )

    holdout = Holdout(rows=tuple(map(listed, rows)))
    if not any(row.label and row.path.exists() for row in holdout.rows):
        raise InputError(
            f"{config.eval_labels} names no labelled image to score that is in {config.images} or "
            "beside the table. If it has a split column, it needs test rows."
        )
    return holdout
