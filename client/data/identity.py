"""What an image file is, and whose. Each answer is remembered until the file changes."""

import hashlib
from functools import lru_cache
from pathlib import Path

from locum.common.data.images import is_dicom
from locum.common.data.text import id_key
from locum.common.system.digests import stamp

_REMEMBERED = 2**17  # files


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's bytes, or nothing if there is no such file."""
    try:
        return _digest(path, stamp(path.stat()))
    except FileNotFoundError:
        return ""


def dicom_patient(path: Path) -> str:
    """A DICOM file's patient, spelled as a label table's is. Nothing for any other file."""
    try:
        return _patient(path, stamp(path.stat()))
    except Exception:  # The image's reader names the damage.
        return ""


@lru_cache(_REMEMBERED)
def _digest(path: Path, state: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(_REMEMBERED)
def _patient(path: Path, state: object) -> str:
    with path.open("rb") as file:
        if not is_dicom(file):
            return ""
        from locum.common.data.dicom import read_header  # pydicom is slow to import.

        patient = id_key(str(read_header(file).get("PatientID") or ""))
    return patient and f"patient {patient}"
