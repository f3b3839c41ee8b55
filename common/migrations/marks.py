"""The marks by which a site's bundle may know a patient."""

from locum.common.data.table import Row
from locum.common.scoring.learned_from import patient_mark


def patient_marks(row: Row) -> list[str]:
    """0.2.0 hashed an ID with the name of its column, and a hash cannot be respelled."""
    named = row.patient or row.lesion
    return [patient_mark(named, column) for column in ("patient", "group", "lesion") if named]
