import random
from collections import Counter

import pytest
from pydicom import Dataset, uid

from locum.common.data.errors import DataError
from locum.common.data.layout import Layout
from locum.common.data.opening import from_lists, open_table
from locum.common.migrations.splits import deal_groups

CLEAN = """image,label,group,split
images/a.jpg,mél,p1,train
images/b.jpg,nv,p2,val
images/c.jpg,nv,p3,test
"""
SAVED_FORMS = {
    "semicolons": CLEAN.replace(",", ";").encode(),
    "excel unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "windows": CLEAN.replace("/", "\\").replace("\n", "\r\n").encode("cp1252"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "title and empty rows": f"Labels, May\n\n{CLEAN},,,\n\n".encode(),
    "spaces": CLEAN.replace(",", " , ").encode(),
    "other header": CLEAN.replace("image,label,group,split", "Image ID,DX,Group,SPLIT").encode(),
    "bare names": CLEAN.replace("images/", "").replace(".jpg", "").encode(),
    "other case": CLEAN.replace("b.jpg", "B.JPG").replace("val", "Validation").encode(),
    "repeated row": (CLEAN + "images/a.jpg,mél,p1,train\n").encode(),
}


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def read(root, content):
    touch(root, "images/a.jpg", "images/b.jpg", "images/c.jpg")
    (root / "labels.csv").write_bytes(content)
    return [(s.path.name, s.label, s.split) for s in open_table(root).rows]


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    expected = [("a.jpg", "mél", "train"), ("b.jpg", "nv", "val"), ("c.jpg", "nv", "test")]
    assert read(tmp_path, SAVED_FORMS[form]) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("label", "finding"), "no header"),
        (CLEAN.replace("group", "label"), "two columns"),
        (CLEAN.replace("test", "holdout"), "line 4: the split is 'holdout'"),
        (CLEAN + "images/a.jpg,nv,p1,train\n", "lines 2 and 5"),
        (CLEAN.replace("mél", "melanoma, in situ"), "line 2: more cells"),
        (CLEAN.replace("mél", '"mel'), "quote"),
        (CLEAN.replace("images/", "elsewhere/"), "None of the images"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(DataError, match=cause):
        read(tmp_path, content.encode())


def test_utf_8_is_never_taken_for_another_encoding(tmp_path):
    assert read(tmp_path, CLEAN.replace("mél", "醋堆皋干醋堆皋干醋").encode())[0][1].startswith(
        "醋堆"
    )


def test_a_name_that_fits_two_files_is_refused(tmp_path):
    touch(tmp_path, "masks/a.png")
    with pytest.raises(DataError, match="could be"):
        read(tmp_path, b"image,label\na,nv\n")


def test_a_model_in_place_of_the_data_is_called_one(tmp_path):
    (tmp_path / "own.safetensors").write_bytes(bytes(16))
    with pytest.raises(DataError, match="is a model"):
        open_table(tmp_path / "own.safetensors")


def test_class_folders_match_by_name_and_keep_their_splits(tmp_path):
    touch(tmp_path, "train/Mel/a.jpg", "train/nv/deep/b.png", "valid/mel/c.jpg", "test/mel/d.jpg")
    dataset = open_table(tmp_path)
    assert dataset.classes == ("mel", "nv")
    assert [len(dataset.split(name)) for name in ("train", "val", "test")] == [2, 1, 1]


def test_patients_stay_on_one_side_and_blank_ids_form_no_group(tmp_path):
    rows = [f"{i}.jpg,{'ab'[i % 2]},{f'P{i // 4}' if i < 200 else ''},{i}" for i in range(300)]
    touch(tmp_path, *(f"{i}.jpg" for i in range(300)))
    (tmp_path / "table.csv").write_text(
        "\n".join(["img_id,diagnostic,patient_id,lesion_id", *rows])
    )
    dataset = open_table(tmp_path / "table.csv")
    assert len({sample.group for sample in dataset.rows}) == 50 + 100
    assert dataset.straddling == ()


@pytest.mark.parametrize("seed", range(5))
def test_dealt_splits_keep_the_shares_of_each_class_whatever_the_row_order(seed):
    draw = random.Random(seed)
    labels = {str(group): draw.choices("abc", [10, 3, 1])[0] for group in range(400)}
    members = [pair for pair in labels.items() for _ in range(draw.randint(1, 3))]
    splits = deal_groups(members)
    assert splits == deal_groups(draw.sample(members, len(members)))
    for name in "abc":
        counts = Counter(splits[group] for group, label in members if label == name)
        assert counts["test"] == pytest.approx(0.2 * counts.total(), abs=4)


def splits_of(root, rows, header="image,label,patient", **options):
    touch(root, *(row.split(",")[0] for row in rows))
    (root / "labels.csv").write_text("\n".join([header, *rows]))
    return {s.path.name: s.split for s in open_table(root, **options).rows}


def test_a_split_depends_on_its_group_alone(tmp_path):
    rows = [f"{n}.png,{'abc'[n % 3]},P{n}" for n in range(600)]
    everything = splits_of(tmp_path, rows)
    assert splits_of(tmp_path, rows[7:300]).items() <= everything.items()
    assert splits_of(tmp_path, rows, "image,label,group") == everything
    shares = {name: count / 600 for name, count in Counter(everything.values()).items()}
    assert shares == pytest.approx({"train": 0.6, "val": 0.2, "test": 0.2}, abs=0.05)


def test_both_rules_draw_what_they_always_have(tmp_path):
    """Stored models rely on these. The dealt ones were drawn with Locum 0.1."""
    rows = [f"x/{n}.png,{'ab'[n % 2]},{f'0{n}' if n < 6 else ''}" for n in range(12)]
    for rule, expected in {
        "dealt": "val train train val test train train train train train train test",
        "hashed": "test train val train train test test train train train train train",
    }.items():
        assert " ".join(splits_of(tmp_path, rows, rule=rule).values()) == expected


def test_a_class_that_a_split_lacks_is_named(tmp_path):
    rows = [f"{n}.png,common,P{n}" for n in range(30)]
    validating = next(name for name, split in splits_of(tmp_path, rows).items() if split == "val")
    splits_of(tmp_path, [*rows, f"rare.png,rare,P{validating.removesuffix('.png')}"])
    [gap] = open_table(tmp_path).gaps()
    assert "'rare' has no training image" in gap


def write_dicom(path, patient):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset = Dataset()
    dataset.PatientID, dataset.SOPClassUID = patient, uid.SecondaryCaptureImageStorage
    dataset.save_as(path, implicit_vr=True)
    return path


def test_dicom_files_in_class_folders_are_split_by_their_patient_id(tmp_path):
    for number in range(120):
        write_dicom(tmp_path / "ab"[number % 2] / f"IM{number}", f"{number // 10 + 1:03}")
    table = open_table(tmp_path)
    assert set(table.groups) == {str(number) for number in range(1, 13)}
    assert len({(row.patient, row.split) for row in table}) == 12
    # A model of 0.2.0 was trained on splits that were drawn by image.
    assert open_table(tmp_path, rule="hashed").straddling


@pytest.mark.parametrize("placeholder", ["", "ANONYMOUS", "0"])
def test_an_anonymisers_patient_id_names_nobody(tmp_path, placeholder):
    for number in range(4):
        write_dicom(tmp_path / "ab"[number % 2] / f"{number}.dcm", placeholder)
    assert len(set(open_table(tmp_path).groups)) == 4


def test_a_patient_has_one_spelling_and_one_split_whoever_names_them(tmp_path):
    numbers = range(1, 61)
    paths = [write_dicom(tmp_path / "x" / f"{n}.dcm", f"00{n}") for n in numbers]
    labels = ["a"] * len(paths)

    def validating(table):
        return {row.patient for row in table.split("val")}

    expected = validating(from_lists(paths, labels))
    assert 5 < len(expected) < 20
    assert validating(from_lists(paths, labels, [float(n) for n in numbers])) == expected
    for column in ("group", "patient_id", "note"):
        lines = [f"image,label,{column}", *(f"x/{n}.dcm,a,{n}.0" for n in numbers)]
        (tmp_path / "labels.csv").write_text("\n".join(lines))
        assert validating(open_table(tmp_path)) == expected


def test_a_file_that_the_table_gives_no_patient_joins_the_others_of_its_patient_id(tmp_path):
    for name, patient in {"a": "X1", "b": "X1", "c": "X2"}.items():
        write_dicom(tmp_path / f"{name}.dcm", patient)
    (tmp_path / "labels.csv").write_text("image,label,patient\na,x,Study 7\nb,x,\nc,x,")
    assert open_table(tmp_path).groups == ["study 7", "study 7", "x2"]


def test_a_row_with_no_group_joins_the_group_of_its_patient(tmp_path):
    touch(tmp_path, "a.png", "b.png", "c.png")
    (tmp_path / "labels.csv").write_text("image,label,group,patient\na,x,F1,7\nb,x,,007\nc,x,,8")
    assert open_table(tmp_path).groups == ["f1", "f1", "8"]


def test_a_group_column_that_parts_a_dicom_patient_is_refused(tmp_path):
    for name in "ab":
        write_dicom(tmp_path / f"{name}.dcm", "X1")
    (tmp_path / "labels.csv").write_text("image,label,group\na,x,1\nb,x,2")
    with pytest.raises(DataError, match="lines 2 and 3"):
        open_table(tmp_path)
    assert open_table(tmp_path, Layout(group_column="group")).groups == ["1", "2"]


def test_a_patient_in_two_splits_counts_only_in_the_later(tmp_path):
    rows = ["1.png,a,A,train", "2.png,a,A,test", "3.png,a,B,train", "4.png,a,B,val"]
    rows += ["5.png,a,C,train", "6.png,a,D,train", "7.png,a,E,train", "8.png,,E,test"]
    touch(tmp_path, *(row[:5] for row in rows))
    lines = ["image,label,patient,split", *rows, "missing.png,a,D,test"]
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    table = open_table(tmp_path)
    assert [path.name for path in table.split("train").paths] == ["5.png"]
    assert (table.split("val").groups, table.split("test").groups) == (["b"], ["a", "d"])
    assert table.straddling == ["a", "b", "d", "e"]


def test_repeated_rows_of_a_list_count_once(tmp_path):
    paths = [tmp_path / "a.png", tmp_path / "b.png", f"{tmp_path}/./a.png"]
    assert from_lists(paths, ["x", "y", "X"]).labels == ["x", "y"]
    with pytest.raises(DataError, match=r"a\.png has two labels"):
        from_lists(paths, ["x", "y", "y"])


@pytest.mark.parametrize(
    "cell",
    [
        "/data/upload/3/538453d7-first_scan_2.jpg",
        "http://localhost:8080/data/upload/3/538453d7-first_scan_2.jpg",
        "/data/local-files/?d=pictures/first%20scan%20%282%29.jpg",
        "/data/local-files/?d=project/pictures/first scan (2).jpg",
    ],
)
def test_label_studios_addresses_name_their_files(tmp_path, cell):
    touch(tmp_path, "pictures/first scan (2).jpg", "pictures/other.jpg")
    (tmp_path / "labels.csv").write_text(f"image,label\n{cell},x")
    assert open_table(tmp_path).paths == [tmp_path / "pictures/first scan (2).jpg"]


def test_an_upload_whose_name_fits_two_files_is_refused(tmp_path):
    touch(tmp_path, "a/scan.jpg", "b/scan.jpg")
    (tmp_path / "labels.csv").write_text("image,label\n/data/upload/3/538453d7-scan.jpg,x")
    with pytest.raises(DataError, match="could be"):
        open_table(tmp_path)


@pytest.mark.parametrize("uncertain", [-1, "-1", "-1.0"])
def test_an_empty_cell_can_be_a_class_and_a_layout_takes_numbers(tmp_path, uncertain):
    touch(tmp_path, *(f"x/{n}.png" for n in range(5)))
    lines = ["Path,View,Effusion", "0,1,1.0", "1,1,", "2,1.0,0.0", "3,1,-1.0", "4,2,1.0"]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    layout = Layout(
        label_columns="Effusion",
        unmarked="clear",
        classes={1: "effusion", 0: "clear", uncertain: ""},
        where={"View": 1},
        images=str(tmp_path / "x"),
    )
    assert open_table(tmp_path / "t.csv", layout).labels == ["effusion", "clear", "clear"]


def test_validate_is_a_name_of_val(tmp_path):
    touch(tmp_path, "train/a/1.png", "validate/a/2.png")
    assert [row.split for row in open_table(tmp_path)] == ["train", "val"]
