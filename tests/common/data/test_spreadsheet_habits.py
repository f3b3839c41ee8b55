"""Label tables and folders as Excel, pandas and Windows leave them."""

import datetime
import zipfile

import openpyxl
import pytest

from locum.common.data.errors import DataError
from locum.common.data.folders import expand, list_images
from locum.common.data.label_tables import read_lines
from locum.common.data.layout import Layout
from locum.common.data.opening import open_table
from locum.common.data.sheets import write_sheet
from locum.common.data.text import match_classes
from tests.common.data.test_opening import touch


def dataset(root, text, files="a.png b.png c.png d.png", **layout):
    touch(root, *files.split())
    (root / "labels.csv").write_text(text.replace(" / ", "\n"))
    return open_table(root, Layout(**layout))


def test_a_table_that_locum_wrote_is_read_back_with_the_same_labels(tmp_path):
    labels = ["3+4", "007", "1e+3", "True", "=x", "'tis", "grade 2"]
    write_sheet(tmp_path / "t.csv", ["image", "label"], enumerate(labels))
    assert [row.label for row in read_lines(tmp_path / "t.csv")] == labels


def test_files_of_one_name_are_groups_of_their_own(tmp_path):
    files = [f"{n}/IM1.png" for n in range(20)]
    found = dataset(
        tmp_path, " / ".join(["image,label", *(f"{f},x" for f in files)]), " ".join(files)
    )
    assert len({sample.group for sample in found.rows}) == 20


def test_a_number_is_one_class_or_patient_however_it_is_spelled(tmp_path):
    text = "image,label,patient,site / a,0,007,1 / b,0.0,7,1.0 / c,1.0,7.0,1 / d,1,7.00e+00,01"
    found = dataset(tmp_path, text, where={"site": "1"})
    assert [sample.label for sample in found.rows] == ["0", "0", "1", "1"]
    assert {sample.group for sample in found.rows} == {"7"}
    assert dataset(tmp_path, text, classes={"0": "nv", "1": "mel"}).classes == ("mel", "nv")
    assert match_classes(["1.0", "0"], ["0.0", "1"]) == ["1", "0.0"]
    assert len(dataset(tmp_path, "image,label / a,1.1 / b,1.10 / c,10 / d,1").classes) == 4


def test_an_id_that_became_a_float_finds_its_file(tmp_path):
    text = "image,label / 101.0,x / 102.0.png,x / 1.030000e+02,x / 104.0,x"
    found = dataset(tmp_path, text, "101.png 102.png 0103.png 104.0.png 104.png")
    assert {s.path.stem for s in found.rows} == {"101", "102", "0103", "104.0"}


@pytest.mark.parametrize("label", ["-", "NA"])
def test_a_label_that_looks_blank_is_kept_when_mapped_and_else_quoted(tmp_path, label, caplog):
    text = f"image,label / a,+ / b,{label}"
    assert dataset(tmp_path, text, classes={"+": "pos", label: "neg"}).classes == ("neg", "pos")
    assert not caplog.text
    assert dataset(tmp_path, text).classes == ("+",)
    assert f"'{label}'" in caplog.text


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b,#REF!,2", "'label' holds '#REF!'"),
        ("b,x,#DIV/0!", "'patient' holds '#DIV/0!'"),
        ("#WERT!,x,2", "'image' holds '#WERT!'"),
        ("b,x,1.23457E+11", "'patient' holds .* lost its last digits"),
        ('"1,2E+11",x,2', "'image' holds .* lost its last digits"),
    ],
)
def test_a_cell_that_has_lost_its_value_is_named(tmp_path, row, cause):
    with pytest.raises(DataError, match=f"line 3: {cause}"):
        dataset(tmp_path, f"image,label,patient / a,x,1 / {row}")


def workbook(path, *rows):
    book = openpyxl.Workbook()
    for row in [("image", "label", "patient"), *rows]:
        book.active.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("row", "cause"),
    [(("a", datetime.datetime(2024, 1, 2), 1), "a date"), (("a", "x", 12e17), "last digits")],
)
def test_so_is_one_in_a_workbook(tmp_path, row, cause):
    with pytest.raises(DataError, match=cause):
        read_lines(workbook(tmp_path / "t.xlsx", row))


def test_a_far_row_is_refused_without_walking_to_it(tmp_path, monkeypatch):
    monkeypatch.setattr("locum.common.data.workbooks.MAX_CELLS", 10**4)
    with (
        zipfile.ZipFile(workbook(tmp_path / "a.xlsx", ("a", "x", 1))) as plain,
        zipfile.ZipFile(tmp_path / "far.xlsx", "w") as far,
    ):
        for name in plain.namelist():
            far.writestr(name, plain.read(name).replace(b'<row r="2"', b'<row r="99999999999"'))
    with pytest.raises(DataError, match="stray cells"):
        read_lines(tmp_path / "far.xlsx")


def test_another_machines_paths_are_found_in_a_table_and_in_a_list(tmp_path):
    written = [r"C:\study\images\p1\a.png", r"\\nas\share\images\p2\a.png", "/old/images/b.png"]
    files = [tmp_path / "images" / name for name in ("p1/a.png", "p2/a.png", "b.png")]
    text = " / ".join(["image,label", *(f"{path},x" for path in written)])
    for folder in (tmp_path / "images", None):
        found = dataset(tmp_path, text, " ".join(map(str, files)), images=folder)
        assert [sample.path for sample in found.rows] == sorted(files)
    (tmp_path / "list.txt").write_text("\r\n".join([*written, r"images\b.png"]))
    assert list_images(tmp_path / "list.txt") == [*files, files[2]]


def test_no_other_patients_file_stands_in_for_a_missing_one(tmp_path):
    with pytest.raises(DataError, match="None of the images"):
        dataset(tmp_path, r"image,label / C:\p1\a.png,x", "p2/a.png")
    with pytest.raises(DataError, match="could be"):
        dataset(tmp_path, r"image,label / C:\p3\a.png,x / C:\p4\a.png,x", "a.png")
    (tmp_path / "list.txt").write_text("C:\\p3\\a.png\nC:\\p4\\a.png")
    with pytest.raises(DataError, match="could be"):
        list_images(tmp_path / "list.txt")


@pytest.mark.parametrize(
    "pattern", ["{split}_set/{label}", "{split}ingData/{label}", "{label}/{split}"]
)
def test_split_folders_are_splits(tmp_path, pattern):
    for split in ("train", "test"):
        touch(tmp_path, *(pattern.format(split=split, label=c) + "/a.png" for c in "xy"))
    found = open_table(tmp_path)
    assert (found.classes, len(found.split("test")), found.has_own_splits) == (("x", "y"), 2, True)


def test_folders_that_only_seem_to_be_splits_get_a_message(tmp_path):
    touch(tmp_path, "seg_train/x/a.png", "seg_test/x/b.png")
    with pytest.raises(DataError, match="seem to be splits"):
        open_table(tmp_path)


def test_a_studys_arms_are_not_taken_for_its_patients(tmp_path):
    header = "image,label,group,patient_id / "
    text = header + "a,x,control,1 / b,y,case,2 / c,y,case,1"
    with pytest.raises(DataError, match="lines 2 and 4: the patient 1 is in two groups"):
        dataset(tmp_path, text)
    found = dataset(tmp_path, text, group_column="patient_id")
    assert len({sample.group for sample in found.rows}) == 2
    with pytest.raises(DataError, match="arms of a study"):
        dataset(tmp_path, header + " / ".join(f"{n},x,{n % 2},{n}" for n in range(20)))


@pytest.mark.parametrize("pattern", ["gl/**/*.jpg", "gl/**", "gl/**/*/*.jpg", "g?/*/x.jpg"])
def test_a_wildcard_gives_an_image_once_despite_a_loop_of_links(tmp_path, pattern):
    touch(tmp_path, "gl/a/x.jpg")
    (tmp_path / "gl/a/up").symlink_to(tmp_path / "gl")
    (tmp_path / "gl/b").symlink_to(tmp_path / "gl/a")
    assert list(expand([tmp_path / pattern])) == [tmp_path / "gl/a/x.jpg"]
