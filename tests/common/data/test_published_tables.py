"""Label tables as their publishers lay them out."""

import csv
from collections import Counter, defaultdict

import openpyxl
import pytest

from locum.common.data.errors import DataError
from locum.common.data.label_tables import read_lines
from locum.common.data.layout import Layout
from locum.common.data.opening import open_table
from locum.common.study import read_study
from tests.support import ROOT, SHARED, locum, needs_shared

TABLES = SHARED / "inputs/tables"


def counts(table, **layout):
    return Counter(row.label for row in read_lines(table, Layout(**layout)))


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@needs_shared
def test_ham10000_is_split_by_lesion(tmp_path):
    table = write(
        tmp_path / "HAM10000_metadata.csv", (TABLES / "HAM10000_metadata.csv").read_text()
    )
    write(tmp_path / "part_1/ISIC_0027419.jpg")
    dataset, splits = open_table(table), defaultdict(set)
    for sample in dataset.rows:
        splits[sample.group].add(sample.split)
    assert (len(dataset.rows), len(splits)) == (10015, 7470)
    assert max(map(len, splits.values())) == 1
    assert counts(table, where={"Dataset": "vienna_dias"}).total() == 439


@needs_shared
def test_a_row_of_zeros_needs_its_class_named():
    table = TABLES / "ISIC-2017_Training_Part3_GroundTruth.csv"
    with pytest.raises(DataError, match=r"line 2: none of .* --unmarked"):
        counts(table)
    assert counts(table, unmarked="nv") == {
        "nv": 1372,
        "melanoma": 374,
        "seborrheic_keratosis": 254,
    }


@needs_shared
@pytest.mark.parametrize("name", ["ISIC_2019_Training_GroundTruth.csv", "PAD-UFES-20_metadata.csv"])
def test_a_workbook_and_a_european_csv_read_as_the_original(name, tmp_path):
    lines = list(csv.reader((TABLES / name).read_text().splitlines()))
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("labels")
    for cells in [["Exported labels"], [], *lines]:
        sheet.append([float(cell) if cell in ("0.0", "1.0") else cell for cell in cells])
    workbook.save(tmp_path / "labels.xlsx")
    text = "\r\n".join(";".join(cells) + ";;;" for cells in lines).replace(".0;", ",0;")
    (tmp_path / "labels.csv").write_bytes(text.encode("utf-16"))

    def content(table):
        return [(row.image, row.label, row.patient, row.lesion) for row in read_lines(table)]

    assert len(content(TABLES / name)) == len(lines) - 1
    assert (
        content(tmp_path / "labels.xlsx")
        == content(tmp_path / "labels.csv")
        == content(TABLES / name)
    )


@needs_shared
def test_pad_ufes_is_grouped_by_patient_and_unmapped_labels_are_counted(tmp_path):
    table = write(tmp_path / "pad.csv", (TABLES / "PAD-UFES-20_metadata.csv").read_text())
    write(tmp_path / read_lines(table)[0].image)
    assert len(set(open_table(table).groups)) == 1373
    flags = ["--map", "nev=nv", "--map", "MEL=mel", "--map", "S*="]
    assert "'BCC' (845), 'ACK' (730)." in locum("inspect", table, *flags, status=2).stderr


def test_clkms_study_file_reads_each_layout(tmp_path):
    study = read_study(ROOT / "simulations/studies/clkm.toml")
    sites = {site.name: site for site in study.sites}

    def samples(name, text, *files):
        table = write(tmp_path / sites[name].data, text)
        for file in files:
            write(table.parent / file)
        return [(s.path.name, s.label) for s in sites[name].open(table).rows]

    ph2 = (
        "||   Name || Histological Diagnosis || Clinical Diagnosis || Asymmetry | Streaks ||\n"
        "|| IMD003 ||                        ||                  0 ||         0 |       A ||\n"
        "|| IMD058 ||        Lentigo Maligna ||                  2 ||         2 |       P ||\n"
        "\nLegends for Clinical Diagnosis:\n\t0 - Common Nevus;\n"
    )
    files = ["IMD003/IMD003_lesion/IMD003_lesion.bmp", "IMD003/a/IMD003.bmp", "IMD058/a/IMD058.bmp"]
    expected = [("IMD003.bmp", "nv"), ("IMD058.bmp", "mel")]
    assert samples("ph2", ph2, *files) == expected
    assert samples("ph2", ph2.replace("||", "\t").replace("|", "\t")) == expected

    derm7pt = (
        "case_num,diagnosis,clinic,derm,case_id\n"
        "1,melanoma (in situ),NEL/NEL025.JPG,NEL/Nel026.jpg,\n"
        "2,clark nevus,NEL/NEL027.JPG,NEL/Nel028.jpg,\n"
        "3,miscellaneous,NEL/NEL029.JPG,NEL/Nel030.jpg,\n"
    )
    found = samples("d7p", derm7pt, "../images/NEL/NEL026.JPG", "../images/NEL/Nel028.jpg")
    assert found == [("NEL026.JPG", "mel"), ("Nel028.jpg", "nv")]
    with pytest.raises(DataError, match=r"clinic, derm.*--image-column"):
        open_table(tmp_path / sites["d7p"].data)

    isic = (
        "isic_id,attribution,diagnosis_1,diagnosis_3,lesion_id,patient_id\n"
        'ISIC_1,"A, B",Malignant,"Squamous cell carcinoma, Invasive",,\n'
        "ISIC_2,A,Malignant,Melanoma in situ,,\nISIC_3,A,Benign,,,\nISIC_4,A,Benign,Nevus,,\n"
    )
    found = samples("msk", isic, "ISIC_2.jpg", "ISIC_4_downsampled.jpg")
    assert found == [("ISIC_2.jpg", "mel"), ("ISIC_4_downsampled.jpg", "nv")]
    with pytest.raises(DataError, match=r"diagnosis_3.*--label-column"):
        open_table(tmp_path / sites["msk"].data)


def test_marks_that_are_in_doubt_are_refused(tmp_path):
    table = write(tmp_path / "t.csv", "image,mel,nv,checked\na,1,0,1\nb,,x,1\n")
    with pytest.raises(DataError, match="both mel and checked"):
        counts(table)
    assert counts(table, label_columns=("MEL", "nv")) == {"mel": 1, "nv": 1}


def test_a_number_finds_its_file_without_its_leading_zeros(tmp_path):
    write(tmp_path / "0007.png")
    [sample] = open_table(write(tmp_path / "labels.csv", "image,label\n7,a")).rows
    assert sample.path.name == "0007.png"


def test_an_unclosed_quote_in_any_column_is_refused(tmp_path):
    table = write(tmp_path / "t.csv", 'image,label,notes\na,mel,"5 mm\nb,nv,ok\nc,nv,ok\n')
    with pytest.raises(DataError, match="quote unclosed"):
        counts(table)
    assert counts(write(table, 'image,label,notes\na,mel,"5 mm,\nraised"\n')) == {"mel": 1}


def test_among_zeros_a_blank_row_has_no_label(tmp_path):
    table = write(tmp_path / "t.csv", "image,mel,bkl\na,1,0\nb,0,0\nc,,\n")
    assert counts(table, unmarked="nv") == {"mel": 1, "nv": 1, "": 1}
    with pytest.raises(DataError, match="line 2: no class is marked, and a cell is empty"):
        counts(write(table, "image,mel,bkl\na,,0.0e+00\n"), unmarked="nv")
    assert counts(write(table, "image,mel,bkl\na,x,\nb,,\n"), unmarked="nv") == {"mel": 1, "nv": 1}


def test_a_patient_is_found_through_a_merged_cell_or_the_lesion(tmp_path):
    workbook = openpyxl.Workbook()
    for cells in ("image label patient lesion", "a x P1 L1", "b x  L2", "c x  L1", "d x  L3"):
        workbook.active.append([cell or None for cell in cells.split(" ")])
    workbook.active.merge_cells("C2:C3")
    workbook.save(tmp_path / "t.xlsx")
    write(tmp_path / "a.png")
    groups = {row.path.stem: row.group for row in open_table(tmp_path / "t.xlsx")}
    assert groups == {"a": "p1", "b": "p1", "c": "p1", "d": "l3"}
