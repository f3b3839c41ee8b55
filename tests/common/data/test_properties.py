"""What must hold of any table and any split."""

import csv
import io
import tempfile
from pathlib import Path

import openpyxl
from hypothesis import given, settings
from hypothesis import strategies as st

from locum.common.data.errors import DataError
from locum.common.data.label_tables import read_lines
from locum.common.data.layout import Layout
from locum.common.data.opening import open_table
from tests.common.data.test_opening import touch

thorough = settings(max_examples=40)

# With the separators and quotes that a table must protect, and not a number or a blank.
names = st.text("bcéß ,;|\"'", max_size=6).map(lambda text: f"x{text}x")
rows = st.lists(st.tuples(names, names, names), min_size=1, max_size=6)
patients = st.none() | st.integers(0, 12)
cohorts = st.lists(st.tuples(st.sampled_from("abc"), patients), min_size=2, max_size=30)


def splits(root, cohort, spell=str):
    lines = [f"{n}.png,{label},{'' if p is None else spell(p)}" for n, (label, p) in cohort]
    touch(root, *(f"{n}.png" for n, _ in cohort))
    (root / "labels.csv").write_text("\n".join(["image,label,patient", *lines]))
    return {int(sample.path.stem): sample.split for sample in open_table(root).rows}


@thorough
@given(cohorts, st.randoms(use_true_random=False))
def test_no_image_changes_its_split_and_no_patient_has_two(cohort, random):
    numbered = list(enumerate(cohort))
    relabelled = [(n, (random.choice("abc"), patient)) for n, (_, patient) in numbered]
    fewer = random.sample(relabelled, random.randint(1, len(cohort)))

    def misspell(patient):
        return random.choice(["{}", "{:03}", "{}.0"]).format(patient)

    with tempfile.TemporaryDirectory() as here, tempfile.TemporaryDirectory() as there:
        whole, part = splits(Path(here), numbered), splits(Path(there), fewer, misspell)
    assert len(part) == len(fewer)
    assert part.items() <= whole.items()
    sides = {(patient, whole[n]) for n, (_, patient) in numbered if patient is not None}
    assert len(sides) == len(dict(sides))


@thorough
@given(
    rows,
    st.permutations(range(3)),
    st.sampled_from([",", ";", "\t", "xlsx"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.lists(st.sampled_from([[], ["Export of May"]]), max_size=2),
)
def test_a_table_gives_back_what_was_saved(rows, order, separator, encoding, titles):
    lines = [*titles, *([row[i] for i in order] for row in [("Image", "DX", "Patient"), *rows])]
    with tempfile.TemporaryDirectory() as folder:
        if separator == "xlsx":
            book = openpyxl.Workbook()
            for cells in lines:
                book.active.append(cells)
            book.save(path := Path(folder, "t.xlsx"))
        else:
            csv.writer(text := io.StringIO(), delimiter=separator).writerows(lines)
            (path := Path(folder, "t.csv")).write_bytes(text.getvalue().encode(encoding))
        lines = read_lines(path, Layout(findings=False))  # A label may hold a separator.
        assert [(row.image, row.label, row.patient) for row in lines] == rows


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from([*'a1,,\n\n";\\/#!-\0', "E+9", "C:", "..", "x" * 300])).map("".join)
)
def test_any_damage_gives_labelled_images_or_a_message(body):
    with tempfile.TemporaryDirectory() as folder:
        touch(Path(folder), "a.png")
        Path(folder, "labels.csv").write_text(f"image,label,patient\na,x,1\n{body}")
        try:
            found = open_table(Path(folder))
        except DataError as error:
            message = str(error)
        else:
            assert ("a.png", "x") in {(s.path.name, s.label) for s in found.rows}
            return
    assert "labels.csv" in message
