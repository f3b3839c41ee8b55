"""A site's labels as a table, which Locum reads back and a spreadsheet leaves as it is."""

from locum.client.data.labels import read_site_labels
from locum.client.data.settling import agree
from locum.client.folder import SiteFolder
from locum.common.data.marks import ABSENT, PRESENT, UNKNOWN
from locum.common.data.sheets import as_line

_ABOUT = "patient", "lesion", "split", "labelled_by", "labelled_at"
_MARKS = {PRESENT: "1", ABSENT: "0", UNKNOWN: "?"}


def label_table(folder: SiteFolder) -> bytes:
    """Every label that teaches or checks. Its `split` column keeps held-out patients held out.

    Findings have a column each, in place of `label`.
    """
    labels, task = read_site_labels(folder), folder.task
    table = labels.table.where(lambda row: row.label and row.split)
    columns, said = ["label"], [[label] for label in table.labels]
    if task and task.findings:
        columns = list(dict.fromkeys([*task.classes, *table.spelled_as(task.classes).counts()]))
        said = [[_MARKS[mark] for mark in row] for row in table.marks(columns).tolist()]
    lines = [as_line(["image", *columns, *_ABOUT])]
    for row, cells in zip(table, said, strict=True):
        settled = labels.answered.get(row.path)
        answers = [e for e in (settled.answers if settled else ()) if agree(e.label, row.label)]
        people, time = [entry.who for entry in answers], answers[-1].time if answers else ""
        about = row.patient, row.lesion, row.split, people, time
        lines.append(as_line([row.path.absolute(), *cells, *about]))
    return "".join(lines).encode("utf-8-sig", errors="backslashreplace")
