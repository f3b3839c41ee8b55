"""What else is known of each image, such as its scanner or its patient's age, for subgroups."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from locum.common.data.columns import column_key
from locum.common.data.errors import DataError
from locum.common.data.folders import may_be_dicom
from locum.common.data.images import is_dicom
from locum.common.data.label_tables import read_columns
from locum.common.data.layout import Layout
from locum.common.data.opening import label_table_of
from locum.common.data.series import first_file
from locum.common.data.subgroups import Attributes, column_of, subgroups_of
from locum.common.data.table import ImageTable
from locum.common.system.digests import files_stamp

if TYPE_CHECKING:
    from pydicom import Dataset


USUAL = ("scanner", "sex", "age")  # which DICOM gives under these plain names
_IN_A_YEAR = {"D": 365.25, "W": 52.18, "M": 12, "Y": 1}


def read_attributes(table: ImageTable, names: Sequence[str], layout: Layout | None) -> Attributes:
    """Each from the label table's column of that name, or else from DICOM.

    A name may end with the bounds of its bands, as in `age:40,65`.
    """
    file = label_table_of(table.origin) if table.origin and names else None
    columns = read_columns(file, layout) if file else {}
    by_key = {column_key(name): cells for name, cells in columns.items()}
    wanted = {name: column_key(column_of(name)) for name in names}
    in_dicom = from_dicom(table.paths, [key for key in wanted.values() if key not in by_key])
    found = {}
    for name, key in wanted.items():
        if key in by_key:
            found[name] = {r.path: by_key[key].get(r.line.number, "") for r in table if r.line}
        elif any(in_dicom[key].values()):
            found[name] = in_dicom[key]
        else:
            listed = f"The table has {', '.join(columns)[:800]}. " if columns else ""
            raise DataError(
                f"No column and no DICOM tag gives '{column_of(name)}'. {listed}From DICOM, name "
                f"{', '.join(USUAL)}, or a tag's keyword such as StationName."
            )
        subgroups_of(name, list(found[name].values()))  # A fault should not wait for the models.
    return found


def from_dicom(paths: Sequence[Path], keys: Sequence[str]) -> dict[str, dict[Path, str]]:
    """By `column_key`. A file that is no DICOM has no entry."""
    files = {path: first_file(path) for path in paths if keys and may_be_dicom(path.name)}
    tags = {path: _read_tags(file, files_stamp(file), tuple(keys)) for path, file in files.items()}
    return {key: {path: own[key] for path, own in tags.items() if own} for key in keys}


@lru_cache(2**16)  # The console asks again whenever its page is drawn.
def _read_tags(path: Path, state: str, keys: tuple[str, ...]) -> dict[str, str]:
    with suppress(Exception), path.open("rb") as file:  # The image's reader names any damage.
        if is_dicom(file):
            from locum.common.data.dicom import read_header  # pydicom is slow to import.

            header = read_header(file)
            return {key: _from_header(header, key) for key in keys}
    return {}


def _from_header(header: "Dataset", key: str) -> str:
    def text(keyword: str) -> str:
        return " ".join(str("" if (value := header.get(keyword)) is None else value).split())

    if key == "scanner":
        return f"{text('Manufacturer')} {text('ManufacturerModelName')}".strip()
    if key in ("age", "patientage"):
        if age := re.fullmatch(r"(\d+) ?([DWMY]?)", text("PatientAge").upper()):
            return str(int(int(age[1]) / _IN_A_YEAR[age[2] or "Y"]))
        with suppress(ValueError):
            born, seen = (date.fromisoformat(text(k)) for k in ("PatientBirthDate", "StudyDate"))
            return str(seen.year - born.year - ((seen.month, seen.day) < (born.month, born.day)))
        return ""
    keywords = {keyword.lower(): keyword for keyword in header.dir()}
    keyword = keywords.get(key) or keywords.get(f"patient{key}")
    return text(keyword) if keyword else ""
