"""Tables in which an image has any number of findings."""

import numpy as np
import pytest

from locum.client.data.case_mix import parse_case_mix, prevalences
from locum.common.data.errors import DataError
from locum.common.data.label_lists import check_findings
from locum.common.data.layout import Layout
from locum.common.data.marks import Task, as_label, combined, marks_of, shown
from locum.common.data.opening import from_lists, open_table
from locum.common.errors import InputError

FINDINGS = ("edema", "mass", "pleural_thickening")
MODEL = Task(FINDINGS, findings=True)
MARKS = [[1, 1, 0], [0, 0, 0], [1, 0, 0], [0, 1, 1]]


@pytest.fixture
def read(tmp_path):
    def read(*lines, model=None, **layout):
        for name in "abcdef":
            (tmp_path / f"{name}.png").touch()
        (tmp_path / "t.csv").write_text("\n".join(lines), "utf-8")
        return open_table(tmp_path / "t.csv", Layout(**layout), model=model)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "image,edema,mass,pleural_thickening/a,1,1,0/b,0,0,0/c,1,0,0/d,0,1,1",
        "image;Edema;Mass;Pleural thickening;sex/a;x;x;;1/b;;;;0/c;x;;;1/d;;x;x;0",
        "image,age,mass,edema,pleural thickening/a,7,1.0,yes,no/b,1,0,0,0/c,0,0,1,0/d,1,1,0,1",
        "Image Index,Finding Labels/a,Edema|Mass/b,No Finding/c,edema/d,Mass | Pleural_Thickening",
        """image;dx/a;['edema','mass']/b;[]/c;edema/d;{"choices":["mass","pleuralthickening"]}""",
        "image,labels/a,edema; mass/b,normal/c,edema/d,mass;pleural_thickening/e,mass",
    ],
)
def test_findings_are_seen_however_they_are_written(read, text):
    lines = text.split("/")
    table = read(*lines, unmarked="No finding")
    assert table.findings
    assert len(table.classes) == 3
    assert table.marks(FINDINGS).tolist()[:4] == MARKS
    assert table.spelled_as(FINDINGS).classes == FINDINGS


def test_chexpert_leaves_out_what_is_absent_and_names_patients_in_its_paths(read, tmp_path):
    views = ["patient1/study1/a.jpg", "patient1/study2/a.jpg", "patient2/study1/a.jpg"]
    for view in views:
        (tmp_path / view).parent.mkdir(parents=True)
        (tmp_path / view).touch()
    marks = ["1.0,,,", ",1.0,-1.0,", ",0.0,1.0,1.0"]
    table = read(
        "Path,Sex,Age,Frontal/Lateral,AP/PA,No Finding,Edema,Mass,Pleural Thickening",
        *(f"{view},Male,1,Frontal,AP,{row}" for view, row in zip(views, marks, strict=True)),
    )
    assert table.classes == ("Edema", "Mass", "Pleural Thickening")
    assert table.marks(FINDINGS).tolist() == [[0, 0, 0], [1, -1, 0], [0, 1, 1]]
    assert table.groups == ["patient1", "patient1", "patient2"]


def test_among_written_zeros_a_blank_is_unknown(read):
    table = read("image,edema,mass", "a,1,1", "b,0,", "c,?,0", "d,,", "e,0,0")
    assert table.marks(FINDINGS).tolist() == [[1, 1, -1], [0, -1, -1], [-1, 0, -1], [0, 0, -1]]


def test_the_model_decides(read):
    one_hot = "image,edema,mass", "a,1,0", "b,0,1"
    assert read(*one_hot).labels == ["edema", "mass"]
    assert read(*one_hot, model=MODEL).marks(FINDINGS).tolist() == [[1, 0, -1], [0, 1, -1]]
    single = read("image,label,Mass", "a,x,1", "b,y,0", model=MODEL)
    assert single.marks(FINDINGS).tolist() == [[-1, 1, -1], [-1, 0, -1]]
    boxes = read("image,label", "a,edema", "a,mass", "b,No Finding", "c,mass", model=MODEL)
    assert boxes.marks(FINDINGS).tolist() == [[1, 1, -1], [0, 0, 0], [0, 1, -1]]
    for lines in ["image,x,y", "a,1,1", "b,0,0"], ["image,label", "a,x|y", "b,No Finding"]:
        with pytest.raises(DataError, match="has findings"):
            read(*lines, model=Task(("x", "y"), findings=False))
    assert read("image,label", "a,x|y", "b,x", model=Task(("x|y", "x"), False)).labels[0] == "x|y"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,x,y/a,1,0/b,0,1/c,1,1", "line 4: both x and y"),
        ("image,x,y/a,1,0/b,0,1/c,0,0", "line 4: none of"),
        ("image,x,y,biopsied/a,1,0,1/b,0,1,1/c,0,1,0", "line 2: both x and biopsied"),
        ("image,x,y/a,1,1/b,0,0/c,1,1/d,2,0", "line 5: 'x' holds '2'"),
        ("image,x,y/a,1,1/b,-1,1/c,-1,-1", "absent or unknown"),
        ("image,label/a,benign|nevus/b,benign|lentigo", "one class, or several"),
        ("image,label/a,x|y/b,x/c,y", "one class, or several"),
        ("image,x,y/a,1,1/a,1,0/b,0,0", "two labels"),
    ],
)
def test_doubt_gets_a_message(read, text, cause):
    with pytest.raises(DataError, match=cause):
        read(*text.split("/"))


def test_flags_settle_doubt_and_a_map_renames_or_makes_classes(read):
    lines = "image,label", "a,x|y", "b,x", "c,y"
    assert read(*lines, findings=False).classes == ("x", "x|y", "y")
    assert read(*lines, classes={"*y*": "ill", "*": "well"}).labels == ["ill", "well", "ill"]
    renamed = read(*lines, findings=True, classes={"x": "edema", "y": ""})
    assert list(map(shown, renamed.labels)) == ["edema", "edema", "no finding"]
    joined = read("image,x,y", "a,1,1", "b,0,0", "c,0,?", "d,?,1", classes={"x": "z", "y": "z"})
    assert joined.marks(["z"]).tolist() == [[1], [0], [1]]


def test_a_full_stop_makes_no_class(read):
    assert read("image,label", "a,mel", "b,Mel.", "c,mel").classes == ("mel",)


def test_python_callers_give_lists_or_columns():
    pandas = pytest.importorskip("pandas")
    images = [f"{n}.png" for n in range(4)]
    names = [[name for name, mark in zip(FINDINGS, row, strict=True) if mark] for row in MARKS]
    for labels, model in [
        (names, None),
        ([dict(zip(FINDINGS, row, strict=True)) for row in MARKS], None),
        (["|".join(row) or "No Finding" for row in names], None),
        (pandas.DataFrame(MARKS, columns=FINDINGS), None),
        (np.array(MARKS, bool), MODEL),
    ]:
        assert from_lists(images, labels, model=model).marks(FINDINGS).tolist() == MARKS


def test_a_misspelled_finding_is_an_error_and_another_is_not():
    check_findings(["Edema", "Fracture"], FINDINGS, "t")
    for names in ["Edema", "Oedema"], ["Fracture"]:
        with pytest.raises(DataError, match=names[-1]):
            check_findings(names, FINDINGS, "t")


def test_several_labels_combine_and_prevalences_need_not_add_up():
    labels = [as_label({"a": True, "b": False, "c": False}), as_label({"a": False, "b": False})]
    assert marks_of(combined(labels)) == {"a": True, "b": False}
    for text in "Edema=80%,mass=50", "edema=0.8;mass=.5":
        assert prevalences(parse_case_mix(text), FINDINGS) == {"edema": 0.8, "mass": 0.5}
    with pytest.raises(InputError):
        prevalences({"edema": 120}, FINDINGS)
