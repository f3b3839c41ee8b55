"""Whose each image is. A table's word goes first, and then DICOM's Patient ID."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from locum.common.data.errors import DataError
from locum.common.data.folders import may_be_dicom
from locum.common.data.images import is_dicom
from locum.common.data.mangling import BLANKS
from locum.common.data.series import first_file
from locum.common.data.table import Row
from locum.common.data.text import id_key
from locum.common.system.digests import stamp

_MAX_ARMS = 4  # of a study
# What anonymisers leave in every file, and which therefore names nobody.
_NOBODY = BLANKS | {"0", "none", "unknown", "anon", "anonymous", "anonymized", "anonymised"}


def with_patients(rows: Sequence[Row]) -> list[Row]:
    """A row that names no patient takes the one that other rows give its Patient ID or lesion.

    Failing that, its patient is its Patient ID.
    """
    if all(row.patient for row in rows):
        return list(rows)
    tags = [dicom_patient(row.path) for row in rows]
    by_id = _sole_patients(
        (alias, row.patient)
        for row, tag in zip(rows, tags, strict=True)
        for alias in (tag, id_key(row.line.patient) if row.line else "")
    )
    patients = [row.patient or by_id.get(tag, tag) for row, tag in zip(rows, tags, strict=True)]
    pairs = list(zip(rows, patients, strict=True))
    by_lesion = _sole_patients((row.lesion, patient) for row, patient in pairs)
    return [
        row._replace(patient=found)
        if not row.patient and (found := patient or by_lesion.get(row.lesion))
        else row
        for row, patient in pairs
    ]


def check_groups(rows: Iterable[Row], table: Path) -> None:
    """A column called `group` may hold a study's arms, or lesions, and then parts a patient."""
    cure = "Name the patients' column with --group-column, or rename the column 'group'."
    firsts: dict[str, tuple[str, int]] = {}
    for row in rows:
        if not (row.line and row.line.group):
            continue
        if not (patient := row.line.patient or dicom_patient(row.path)):
            continue
        group, line = firsts.setdefault(id_key(patient), (row.patient, row.line.number))
        if group != row.patient:
            raise DataError(
                f"{table}, lines {line} and {row.line.number}: the patient {patient} is in two "
                f"groups, and could land in two splits. {cure}"
            )
    groups = len({group for group, _ in firsts.values()})
    if 0 < groups <= min(_MAX_ARMS, len(firsts) // _MAX_ARMS):
        raise DataError(
            f"{table}: the column 'group' puts {len(firsts)} patients in {groups} groups, so it "
            f"seems to hold the arms of a study. {cure}"
        )


def dicom_patient(path: Path) -> str:
    """A DICOM file's or series' Patient ID, spelled as a table's is. Nothing for any other file."""
    try:
        path = first_file(path)
        return _read_patient(path, stamp(path.stat())) if may_be_dicom(path.name) else ""
    except Exception:  # The image's reader names the damage.
        return ""


@lru_cache(2**18)  # An edge client asks about its whole folder again and again.
def _read_patient(path: Path, state: object) -> str:
    with path.open("rb") as file:
        if not is_dicom(file):
            return ""
        from locum.common.data.dicom import read_header  # pydicom is slow to import.

        patient = id_key(str(read_header(file).get("PatientID") or ""))
    return "" if patient in _NOBODY else patient


def _sole_patients(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """By another name, where that belongs to one patient. Each may have a lesion 1."""
    found = defaultdict(set)
    for alias, patient in pairs:
        if alias and patient:
            found[alias].add(patient)
    return {alias: patients.pop() for alias, patients in found.items() if len(patients) == 1}
