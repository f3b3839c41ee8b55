"""Which images belong together, and so get one result."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from locum.common.data.attributes import from_dicom
from locum.common.data.errors import DataError
from locum.common.data.layout import Layout
from locum.common.data.mangling import BLANKS, restored
from locum.common.data.opening import read_rows
from locum.common.data.patients import with_patients
from locum.common.data.table import Row
from locum.common.data.text import fold, id_key

Unit = Literal["patient", "study", "lesion", "folder"]


class Group(NamedTuple):
    key: tuple[str, ...]  # Each patient may have a study 1.
    name: str  # as it was written


def groups_of(rows: Sequence[Row], per: Unit) -> list[Group | None]:
    """Each row's group, from its line of a table or else from DICOM. None where neither says.

    Raises a DataError if no row has one.
    """
    if per not in get_args(Unit):
        raise DataError(f"Images are grouped per {', '.join(get_args(Unit))}, and not '{per}'.")
    tag = {"patient": "patientid", "study": "studyinstanceuid"}.get(per)
    tags = from_dicom([row.path for row in rows], [tag])[tag] if tag else {}

    def group(row: Row) -> Group | None:
        line, tagged = row.line, tags.get(row.path, "")
        if per == "folder":
            return Group((os.path.abspath(row.path.parent),), str(row.path.parent))  # noqa: PTH100
        if per == "patient":
            spellings = (line.group, line.patient, tagged) if line else (tagged,)
            name = next((name for name in spellings if id_key(name) == row.patient), row.patient)
            return Group((row.patient,), name) if row.patient else None
        name = (line.lesion if line else row.lesion) if per == "lesion" else _study(row) or tagged
        return Group((row.patient, id_key(name)), name) if name else None

    if not any(groups := list(map(group, rows))):
        raise DataError(
            f"Nothing names the {per} of any of these images. Give a table with the columns image "
            f"and {per}{', or DICOM files' if tag else ''}."
        )
    return groups


def with_identities(rows: Sequence[Row], tables: Sequence[Path], images: Path | None) -> list[Row]:
    """The rows with their patients, lesions and studies, by tables that need hold no label.

    `images` is a folder in which a table's images are looked for too.
    """
    listed = {
        os.path.realpath(row.path): row
        for table in tables
        for row in read_rows(table, Layout(images=images), labelled=False)
    }
    found = (listed.get(os.path.realpath(row.path), row)._replace(path=row.path) for row in rows)
    return with_patients(list(found))


def _study(row: Row) -> str:
    if not row.line or fold(row.line.study) in BLANKS:
        return ""
    try:
        return restored(row.line.study, is_label=False)
    except ValueError as error:
        raise DataError(
            f"Line {row.line.number} has the study '{row.line.study}', {error}."
        ) from error
