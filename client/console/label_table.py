"""A site's labels as a table, which Locum reads back and a spreadsheet leaves as it is."""

from locum.client.data.labels import read_site_labels
from locum.client.folder import SiteFolder
from locum.common.data.sheets import as_line
from locum.common.data.text import class_key

_HEADER = "image", "label", "patient", "lesion", "split", "labelled_by", "labelled_at"


def label_table(folder: SiteFolder) -> bytes:
    """Every label that teaches or checks. Its `split` column keeps held-out patients held out."""
    labels, lines = read_site_labels(folder), [as_line(_HEADER)]
    for row in labels.table.where(lambda row: row.label and row.split):
        settled = labels.answered.get(row.path)
        given = settled.answers if settled else ()
        answers = [entry for entry in given if class_key(entry.label) == class_key(row.label)]
        people, time = [entry.who for entry in answers], answers[-1].time if answers else ""
        cells = row.path.absolute(), row.label, row.patient, row.lesion, row.split, people, time
        lines.append(as_line(cells))
    return "".join(lines).encode("utf-8-sig", errors="backslashreplace")
