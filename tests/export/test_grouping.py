"""One result for a patient or a study, and the UIDs in the table of predictions."""

import csv
import json

import numpy as np
import pydicom
import pytest
from PIL import Image

from locum.common.data.errors import DataError
from locum.common.data.opening import from_lists
from locum.export import Predictor, predict_groups
from locum.export.evaluation import run_models
from tests.common.pacs.dcmtk import image
from tests.common.scoring.test_findings import findings_manifest
from tests.export.colours import BLUE, FOREIGN, GREEN, RED, findings_model, picture
from tests.support import locum
from tests.volumes import head, slices_of, write_series

PHOTOS = {
    "a1": (GREEN, "green", "007", "1"),
    "b1": (BLUE, "blue", "B", "1"),
    "a2": (RED, "green", "7", "2"),
    "a3": (GREEN, "green", "007", "2"),
    "b2": (FOREIGN, "blue", "B", "1"),
    "c1": (RED, "red", "C", "1"),
    "c2": (BLUE, "blue", "C", "2"),
    "d1": (RED, "red", "NA", ""),
}


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number, (name, ((red, *others), *_)) in enumerate(PHOTOS.items()):
        (folder / f"{name}.png").write_bytes(picture((min(red, 240) + number, *others)))
    lines = [",".join([name, *cells]) for name, (_, *cells) in PHOTOS.items()]
    (folder / "labels.csv").write_text("\n".join(["image,label,patient,study", *lines]))
    return folder


def predicted(model_file, *words, status=0):
    locum(
        "predict", model_file, *words, "--out", out := model_file.with_suffix(".csv"), status=status
    )
    return list(csv.DictReader(out.read_text("utf-8-sig").splitlines()))


def test_a_patient_gets_the_mean_and_every_alert_and_is_scored_so(model_file, photos):
    singles = predicted(model_file, photos)
    a, b, c, alone = predicted(model_file, photos, "--per", "patient")
    assert float(a["p_green"]) == pytest.approx(np.mean([float(r["p_green"]) for r in singles[:3]]))
    assert (a["patient"], a["prediction"], a["alerts"], a["images"]) == (
        "'007",
        "green",
        "red",
        "3",
    )
    assert (b["prediction"], b["flag"], b["left_out"]) == ("blue", "unfamiliar", "1")
    assert (c["images"], alone["patient"], alone["prediction"]) == ("2", "", "red")

    scores = photos.with_name("scores.csv")
    said = locum("evaluate", model_file, photos, "--per", "patient", "--json", "--scores", scores)
    found = json.loads(said.stdout)
    assert (found["images"], found["accuracy"]) == (3, 100)
    assert found["comparison"]["left_out"]["conflicting"] == 2
    [row] = (r for r in csv.DictReader(scores.read_text().splitlines()) if r["label"] == "green")
    assert (float(row["p_green"]), row["alerts"]) == (pytest.approx(float(a["p_green"])), "red")


def test_each_patient_may_have_a_study_1_and_a_table_needs_no_label(model_file, photos):
    found = json.loads(locum("evaluate", model_file, photos, "--per", "study", "--json").stdout)
    assert (found["images"], found["comparison"]["patients"]) == (6, 4)
    (table := photos.with_name("who.csv")).write_text("Image;Study ID\na1;x\nb1;x\nb2;y")
    (photos / "b1.png").write_bytes(b"broken")
    rows = predicted(model_file, photos, "--per", "study", "--table", table, status=1)
    assert [row["study"] for row in rows] == ["x", "", "", "y", "", "", ""]
    assert (rows[0]["prediction"], rows[0]["error"][:6]) == ("green", "b1.png")
    (photos / "labels.csv").unlink()
    assert (
        "Nothing names" in locum("predict", model_file, photos, "--per", "study", status=2).stderr
    )
    assert (
        "6 of 8 images" in locum("predict", model_file, photos, "--per", "folder", status=1).stdout
    )


def test_dicom_names_its_groups_and_its_uids_reach_the_table_as_text(model_file, tmp_path):
    for name, study in ("a", "1.2.826.0.1"), ("b", "1.2.826.0.1"), ("c", "1.2"):
        pixels = np.full((32, 32, 3), GREEN, np.uint8)
        image(tmp_path / f"{name}.dcm", pixels, StudyInstanceUID=study, PatientID="=P1")
    first, _, third = predicted(model_file, tmp_path)
    header = pydicom.dcmread(tmp_path / "a.dcm")
    assert first["sop_instance_uid"] == header.SOPInstanceUID
    assert first["series_instance_uid"] == header.SeriesInstanceUID
    assert (first["study_instance_uid"], third["study_instance_uid"]) == ("1.2.826.0.1", "'1.2")
    study, _ = predicted(model_file, tmp_path, "--per", "study")
    assert (study["study_instance_uid"], study["sop_instance_uid"]) == ("1.2.826.0.1", "")
    assert [row["patient"] for row in predicted(model_file, tmp_path, "--per", "patient")] == [
        "'=P1"
    ]


def test_python_callers_list_the_groups(model_file):
    images = [Image.new("RGB", (8, 8), colour) for colour in (RED, BLUE, RED)]
    first, second = predict_groups(Predictor(model_file), images, [5, "x", 5.0])
    assert (first.prediction, len(first.members), second.path.name) == ("red", 2, "<image 1>")
    with pytest.raises(DataError, match="3 images and 2 groups"):
        predict_groups(Predictor(model_file), images, [1, 2])


def test_a_folder_of_series_is_grouped_by_whole_series(tmp_path):
    (model := tmp_path / "model.onnx").write_bytes(findings_model(slices=3))
    for name in "ab":
        write_series(tmp_path / "scans" / name, slices_of(head((8, 8, 4), (12, 12, 24))))
    [found] = predict_groups(Predictor(model), tmp_path / "scans")
    assert (found.group, found.error) == ("P1", None)
    assert [member.path.name for member in found.members] == ["a", "b"]


class _Channels:
    """Each finding's probability is one channel's brightness."""

    manifest = findings_manifest([0.5] * 3, ("r", "g", "b"))

    def run(self, images):
        return images.mean(axis=(1, 2)) / 255, np.zeros(len(images))


def test_a_finding_on_any_image_is_the_patients():
    images = [Image.new("RGB", (8, 8), c) for c in ((204, 9, 9), (9, 204, 9), (9, 9, 9))]
    table = from_lists(images, ["r|b?", "g", "b"], ["A", "A", "B"], model=_Channels.manifest)
    found = run_models({"candidate": _Channels()}, table, per="patient")
    assert found.table.marks("rgb").tolist() == [[1, 1, -1], [0, 0, 1]]
    assert found.answers["candidate"].raw[0, :2] == pytest.approx(0.8)
    assert found.answers["candidate"].predictions().tolist() == ["r|g", "no finding"]


def test_the_commands_predict_and_score_findings(photos):
    (model := photos.with_name("findings.onnx")).write_bytes(findings_model())
    lines = ["image,patient,Red,Green", "a1,A,0,1", "a2,A,1,0", "b1,B,0,0", "d1,D,1,?"]
    (photos / "labels.csv").write_text("\n".join(lines))
    first, second = predicted(model, photos / "a1.png", photos / "a2.png")
    both, *_ = predicted(model, photos, "--per", "patient")
    assert [row["prediction"] for row in (first, second, both)] == ["green", "red", "red|green"]
    assert (both["p_red"], both["p_green"]) == (second["p_red"], first["p_green"])
    assert "A (2 images): red" in locum("predict", model, photos, "--per", "patient").stdout
    found = json.loads(locum("evaluate", model, photos, "--json").stdout)
    assert (found["auroc"], found["counts"]) == (100, {"green": 1, "red": 2})
    assert found["specificity"] == {"green": 100, "red": 100}
