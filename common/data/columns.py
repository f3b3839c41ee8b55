"""What a label table's header looks like."""

import re
from collections.abc import Sequence

from locum.common.data.text import fold

# The names that each column goes by, the preferred one first.
COLUMN_NAMES = {
    "image": (
        "image",
        "imageid",
        "imageindex",
        "imgid",
        "isicid",
        "imagename",
        "path",
        "file",
        "filename",
        "name",
    ),
    "label": (
        *("label", "dx", "diagnosis", "diagnostic", "class", "clinicaldiagnosis"),
        *("findinglabels", "findinglabel", "labels", "findings"),
    ),
    "group": ("group", "groupid"),
    "patient": ("patientid", "patient", "patientno", "patientnumber", "subjectid", "subject"),
    "lesion": ("lesionid", "lesion", "caseid"),
    "study": ("studyid", "studyinstanceuid", "studyuid", "accessionnumber", "accession", "study"),
    "split": ("split", "set", "subset", "partition"),
}
NO_FINDING_NAMES = {"nofinding", "nofindings", "normal", "none"}
# They describe the patient or the picture, even where they hold only 0 and 1.
NOT_FINDINGS = {
    *("sex", "gender", "male", "female", "age", "patientsex", "patientgender", "patientage"),
    *("frontallateral", "appa", "view", "viewposition", "frontal", "lateral"),
    *("id", "index", "fold", "followup", "site", "scanner"),
    *("labelledby", "labelledat", "standsfor"),  # in the tables that Locum writes
}
MAX_TITLE_ROWS = 30


def column_key(name: str) -> str:
    return re.sub(r"[\W_]", "", fold(name))


def column_advice(columns: Sequence[str]) -> str:
    return (
        f"Its columns seem to be: {', '.join(columns[:40])[:800]}. Name the right ones with "
        "--image-column and --label-column, or in the study file."
    )
