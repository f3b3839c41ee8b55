"""A site's labels: from its table and its console, with held-out patients kept apart."""

import shutil
from collections import Counter

import pytest
from pydicom import Dataset, uid

from locum.client.data.identity import file_digest
from locum.client.data.labels import labels_stamp, read_site_labels
from locum.client.data.settling import Revisions
from locum.client.federation.policy import Policy
from locum.client.folder import SiteConfig, SiteFolder, SiteTask
from locum.client.store.labels import Listed
from locum.common.data.layout import Layout
from locum.common.errors import InputError


@pytest.fixture
def site(tmp_path):
    """Makes a site of 200 files. Each keyword that is a list becomes a table."""
    (tmp_path / "images").mkdir()
    for number in range(200):
        (tmp_path / "images" / f"{number}.png").write_text(str(number))

    def make(**settings):
        for key, rows in settings.items():
            if isinstance(rows, list):
                settings[key] = tmp_path / f"{key}.csv"
                settings[key].write_text("\n".join(rows))
        config = SiteConfig(name="a", images=tmp_path / "images", **settings)
        SiteFolder(tmp_path / "site").write_settings(config, Policy())
        return SiteFolder.open(tmp_path / "site")

    return make


def named(labels):
    return {row.path.stem: row.label for row in labels}


def give(folder, who, number, name, kind="first"):
    image = folder.config.images / f"{number}.png"
    folder.label_journal.label(who, image.name, file_digest(image), name, kind)


def test_a_site_may_have_no_labels(site):
    labels = read_site_labels(site())
    assert (len(labels.teaching), len(labels.held_out)) == (0, 0)


def test_a_patients_side_depends_on_no_other_row(site):
    rows = [f"{number},x,P{number // 2}" for number in range(200)]
    whole = read_site_labels(site(labels=["image,label,patient", *rows]))
    held = {label.patient for label in whole.held_out}
    assert 10 <= len(held) <= 30
    assert not held & {label.patient for label in whole.teaching}
    assert len(whole.teaching) + len(whole.held_out) == 200
    part = read_site_labels(site(labels=["image,label,patient", *rows[::-3]]))
    assert set(part.held_out.paths) == set(whole.held_out.paths) & set(part.table.paths)


def test_a_split_column_decides_by_patient(site):
    rows = ["image,label,patient,split", "1,x,A,test", "2,x,a,train", "3,y,B,train", "4,y,C,val"]
    labels = read_site_labels(site(labels=rows, held_out_share=0.9))
    assert (named(labels.teaching), list(named(labels.held_out))) == ({"3": "y"}, ["1", "2", "4"])


def test_the_held_out_tables_patients_and_copies_never_teach(site, tmp_path):
    shutil.copy(tmp_path / "images/1.png", tmp_path / "images/3.png")
    rows = ["image,label,patient", "2,x,A", "3,x,B", *(f"{n},y,P{n}" for n in range(4, 40))]
    labels = read_site_labels(site(labels=rows, eval_labels=["image,label,patient", "1,x,A"]))
    assert set(named(labels.teaching)) == set(map(str, range(4, 40)))
    assert named(labels.held_out) == {"1": "x", "2": "x"}


def test_a_dicom_file_names_its_own_patient(site, tmp_path):
    dataset = Dataset()
    dataset.PatientID, dataset.SOPClassUID = "A", uid.SecondaryCaptureImageStorage
    dataset.save_as(tmp_path / "images/scan.dcm", implicit_vr=True)
    folder = site(labels=["image,label", "scan,y"], eval_labels=["image,label,patient", "1,x,A"])
    assert named(read_site_labels(folder).held_out) == {"1": "x", "scan": "y"}


def test_a_group_column_and_dicom_make_one_patient(site, tmp_path):
    for number in range(80):
        dataset = Dataset()
        dataset.PatientID = f"{number // 2 + 1:03}"
        dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
        dataset.SOPInstanceUID = uid.generate_uid()
        dataset.save_as(tmp_path / f"images/s{number}.dcm", implicit_vr=True)
    folder = site(labels=["image,label,group", *(f"s{n},x,{n // 2 + 1}" for n in range(0, 80, 2))])
    for image in (tmp_path / f"images/s{number}.dcm" for number in range(1, 80, 2)):
        folder.label_journal.label("A", image.name, file_digest(image), "x")
    labels = read_site_labels(folder)
    sides = [Counter(side.groups) for side in (labels.teaching, labels.held_out)]
    assert all(set(side.values()) == {2} for side in sides)
    assert sum(map(len, sides)) == 40


def test_a_patient_whom_the_two_tables_name_differently_is_held_out_under_both_names(site):
    taught = ["image,label,patient", "1,x,Smith", "2,x,Smith", "3,x,17", "4,x,Jones"]
    labels = read_site_labels(site(labels=taught, eval_labels=["image,label,patient", "1,x,17"]))
    assert list(named(labels.teaching)) == ["4"]


@pytest.mark.parametrize(
    ("taught", "held", "teaching"),
    [
        ("2,x,,", "2O,x,,", None),
        ("2,x,B,", "2O,x,,", None),
        ("2,x,,", "2O,x,B,", None),
        ("2,x,,L", "2O,x,B,", None),
        ("2,x,B,", "2O,x,B,", ["3"]),
        ("2,x,D,", "2O,x,B,", ["2", "3"]),
    ],
)
def test_a_held_out_row_that_matches_no_file_lets_no_such_patient_teach(
    site, taught, held, teaching
):
    header = "image,label,patient,lesion"
    folder = site(labels=[header, taught, "3,x,C,"], eval_labels=[header, "1,x,A,", held])
    if teaching:
        assert list(named(read_site_labels(folder).teaching)) == teaching
    else:
        with pytest.raises(InputError, match="2O"):
            read_site_labels(folder)


def test_a_mistyped_row_does_not_pass_for_another_of_that_file_name(site, tmp_path):
    (tmp_path / "images/left").mkdir()
    (tmp_path / "images/left/eye.png").write_text("left")
    folder = site(
        labels=["image,label", "2,x"], eval_labels=["image,label", "rigth/eye,x", "left/eye,x"]
    )
    for _ in range(2):
        with pytest.raises(InputError, match="eye"):
            read_site_labels(folder)


def test_a_withdrawn_held_out_file_stops_no_teaching_and_its_copy_stays_out(site, tmp_path):
    folder = site(labels=["image,label", "3,x", "4,x"], eval_labels=["image,label", "1,x", "2,x"])
    read_site_labels(folder)
    (tmp_path / "images/1.png").replace(tmp_path / "images/3.png")
    assert list(named(read_site_labels(folder).teaching)) == ["4"]


def test_each_person_undoes_their_own_and_a_table_overrules_the_console(site):
    folder = site(labels=["image,label", "1,Mel", "gone,nv"], held_out_share=0)
    stamps = {labels_stamp(folder)}
    for who, number, name in [("A", 1, "nv"), ("A", 2, "mel"), ("A", 3, "nv"), ("B", 4, "nv")]:
        give(folder, who, number, name)
        stamps.add(labels_stamp(folder))
    assert folder.label_journal.undo("A").image == "3.png"
    labels = read_site_labels(folder)
    spelling = labels.teaching.labels[0]
    assert named(labels.teaching) == {"1": spelling, "2": spelling, "4": "nv"}
    assert spelling in ("Mel", "mel")
    assert ([path.name for path in labels.missing], len(stamps)) == (["gone"], 5)
    with pytest.raises(InputError, match="undo"):
        folder.label_journal.undo("C")


def test_an_image_on_which_two_people_disagree_has_no_label_until_it_is_settled(site):
    folder = site(held_out_share=0)
    for who, number, name in [("A", 1, "x"), ("B", 1, "y"), ("A", 2, "x"), ("B", 2, "X")]:
        give(folder, who, number, name)
    for who, name in [("A", "y"), ("A", "x"), ("B", "")]:  # A slip that is mended, and a skip.
        give(folder, who, 3, name)
    labels = read_site_labels(folder)
    assert named(labels.teaching) == {"2": "x", "3": "x"}
    assert [path.stem for path, said in labels.answered.items() if said.is_disputed] == ["1"]
    give(folder, "C", 1, "y", "change")
    assert named(read_site_labels(folder).teaching)["1"] == "y"


def test_a_change_overrules_a_table_until_the_table_says_something_new(site):
    folder = site(labels=["image,label", "1,x", "2,x"], held_out_share=0)
    folder.label_journal.relist([Listed("1.png", "x", False), Listed("2.png", "x", False)])
    give(folder, "A", 1, "y", "change")
    give(folder, "A", 2, "", "change")
    assert named(read_site_labels(folder).teaching) == {"1": "y"}
    folder.config.labels.write_text("image,label\n1,z\n2,X\n3,X")
    assert named(read_site_labels(folder).teaching) == {"1": "z", "3": "X"}


def test_only_held_out_labels_that_differ_from_the_first_count_as_revised(site):
    folder = site(labels=["image,label,split", *(f"{n},,test" for n in range(8)), "8,,train"])
    for number in range(9):
        give(folder, "A", number, "x")
    assert not str(read_site_labels(folder).revisions)
    for number, name in [(0, "y"), (1, "x"), (2, ""), (3, "y")]:
        give(folder, "B", number, name, "second look")
    give(folder, "C", 3, "z", "second look")
    for number, name in [(4, "y"), (5, ""), (6, "y"), (6, "x"), (8, "y")]:
        give(folder, "B", number, name, "change")
    labels = read_site_labels(folder)
    assert named(labels.held_out) == {"0": "y", "4": "y"} | dict.fromkeys("1267", "x")
    assert labels.revisions == Revisions(blind=1, in_sight=2)


def test_a_label_does_not_pass_to_another_picture_of_that_name(site):
    folder = site(held_out_share=0)
    give(folder, "A", 1, "x")
    give(folder, "A", 2, "y")
    assert named(read_site_labels(folder).teaching) == {"1": "x", "2": "y"}
    (folder.config.images / "1.png").write_text("another patient")
    assert named(read_site_labels(folder).teaching) == {"2": "y"}


def test_the_tables_layout_is_kept_in_the_settings(site):
    layout = Layout(image_column="foto", label_columns=("befund",), classes={"m*": "mel", "*": ""})
    rows = ["foto;befund", "1;Melanom", "2;unklar"]
    folder = site(labels=rows, label_layout=layout, held_out_share=0)
    assert named(read_site_labels(folder).teaching) == {"1": "mel"}


def test_the_held_out_table_is_read_as_the_label_table_is(site):
    layout = Layout(group_column="fall", classes={"Melanom": "mel"}, where={"ward": "a"})
    taught = ["image,label,fall,ward", "2,Melanom,A,a", "3,Melanom,B,a"]
    held = ["image,label,fall,ward", "1,Melanom,A,b"]
    labels = read_site_labels(site(labels=taught, eval_labels=held, label_layout=layout))
    assert named(labels.teaching) == {"3": "mel"}
    assert named(labels.held_out) == {"1": "mel", "2": "mel"}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["image,label", "1,x", "1.png,y"], "lines 2 and 3"),
        (["image,label", "elsewhere,x"], "elsewhere"),
        (["a,b", "1,x"], "header"),
        (["image,label,split", "1,x,maybe"], "line 2"),
        ([], "labels.csv"),
    ],
)
def test_a_wrong_table_is_named_with_its_fault(site, rows, cause):
    with pytest.raises(InputError, match=cause):
        read_site_labels(site(labels=rows))


def test_the_studys_model_decides_that_a_sites_tables_mark_findings(site):
    taught, held = ["image,Edema,Mass,Tube", "1,1,0,0", "2,0,1,0"], ["image,label", "3,mass"]
    folder, findings = site(labels=taught, eval_labels=held), ("edema", "mass", "nodule")
    assert read_site_labels(folder).teaching.labels == ["Edema", "mass"]
    before = labels_stamp(folder)
    folder.store.put("task", SiteTask(classes=findings, findings=True, volumes=False))
    labels = read_site_labels(folder)
    assert labels.teaching.marks(findings).tolist() == [[1, 0, -1], [0, 1, -1]]
    assert labels.held_out.marks(findings).tolist() == [[-1, 1, -1]]
    assert labels_stamp(folder) != before
    labels.check_classes(findings, folder.config.labels)
    with pytest.raises(InputError, match="Edema"):
        labels.check_classes(["oedema", "mass"], folder.config.labels)
