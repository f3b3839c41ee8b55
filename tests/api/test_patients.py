"""No patient, and no image, is on both sides of a score: from training to the model card."""

import json
import shutil
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, uid

import locum as api
from locum.common.data.opening import open_table
from locum.common.scoring.learned_from import image_marks
from tests.api.test_api import BRIEF, NO_SAP
from tests.support import locum

FLAGS = ["--backbone=small", "--image-size=32", "--steps=4", "--augmentation=none"]


def write_dicom(path, picture, patient):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset = Dataset()
    dataset.PatientID, dataset.SOPClassUID = patient, uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(np.asarray(Image.open(picture)), "RGB", 8)
    dataset.save_as(path, enforce_file_format=True)


@pytest.fixture(scope="module")
def folders(sites, tmp_path_factory):
    """Class folders of DICOM files that the source model has not seen, five to a patient."""
    root = tmp_path_factory.mktemp("dicom")
    for number, row in enumerate(open_table(sites / "source").split("test").rows[:100]):
        write_dicom(root / row.label / f"IM{number}", row.path, f"{number % 20 + 1:04}")
    return root


def write_table(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


def patients_behind(marks, table, form):
    """How many images of each patient have one of these marks."""
    found = defaultdict(int)
    for row in table.read(form, "")[0]:
        found[row.patient] += image_marks([row.digest])[0] in marks
    return {patient: count for patient, count in found.items() if count}


def test_training_keeps_each_dicom_patient_in_one_split(folders, tmp_path):
    locum("train", folders, *FLAGS, "--out", tmp_path / "source")
    manifest, table = api.load(tmp_path / "source").manifest, open_table(folders)
    trained, calibrated = (
        patients_behind(marks, table, manifest.form)
        for marks in (manifest.trained_on, manifest.calibrated_on)
    )
    assert {*trained.values(), *calibrated.values()} == {5}
    assert calibrated.keys() < trained.keys()  # The validation images teach too.

    found = json.loads(locum("evaluate", tmp_path / "source", folders, "--json").stdout)
    others = 20 - len(trained)
    assert (found["comparison"]["patients"], found["images"]) == (others, 5 * others) != (0, 0)


def test_a_dicom_patient_who_gave_one_label_is_never_scored(source_bundle, folders, tmp_path):
    given = {row.label: row for row in open_table(folders)}.values()
    others = 20 - len({row.patient for row in given})
    labels = write_table(tmp_path / "t.csv", "image,label", [(r.path, r.label) for r in given])
    locum("adapt", source_bundle, folders, "--labels", labels, "--out", "own", cwd=tmp_path)
    locum("export", "own", "--out", "own.onnx", "--validate", folders, "--site=x", cwd=tmp_path)

    manifest = api.Predictor(tmp_path / "own.onnx").manifest
    measured = manifest.validation
    assert (measured.patients, sum(measured.counts.values())) == (others, 5 * others)
    assert manifest.standing in (tmp_path / "own.card.md").read_text()
    for name in ("own", "own.onnx"):
        found = api.evaluate(tmp_path / name, folders)
        assert (found.patients, found.images, found.unnamed) == (others, 5 * others, 0)
        assert found.candidate.balanced_accuracy.value == pytest.approx(measured.balanced_accuracy)
    # A bundle knows the patient without the image that gave the label.
    rest = open_table(folders).where(lambda row: row not in given)
    assert api.evaluate(tmp_path / "own", rest.paths, rest.labels).patients == others


def test_lists_and_a_table_draw_the_same_patients_for_validation(sites, tmp_path):
    images = open_table(sites / "warm").at(range(160))
    patients = [number // 2 for number in range(160)]
    rows = zip(images.paths, images.labels, (f"{n:03}" for n in patients), strict=True)
    table = write_table(tmp_path / "t.csv", "image,label,patient_id", rows)
    tabled = api.train(table, config=BRIEF).model.manifest
    listed = api.train(images.paths, images.labels, patients=patients, config=BRIEF).model.manifest
    assert len(tabled.calibrated_on) > 8
    assert tabled.calibrated_on == listed.calibrated_on
    assert set(tabled.trained_on) < set(listed.trained_on)  # Lists have no test split.


def test_a_patient_in_two_splits_teaches_neither_train_nor_adapt(source_bundle, sites, tmp_path):
    """0 is also in val, and 1 in test. 2 has a test row with no file, and 3 one with no label."""
    images = open_table(sites / "source").split("test")
    rows = [
        (row.path, row.label, n, "train" if n < 40 else "val")
        for n, row in enumerate(images.rows[:50])
    ]
    a, b, c = images.rows[50:53]
    rows += [(a.path, a.label, 0, "val"), (b.path, b.label, 1, "test"), (c.path, "", 3, "test")]
    rows += [("lost.jpg", "even", 2, "test")]
    table = write_table(tmp_path / "t.csv", "image,label,patient,split", rows)
    expected = image_marks(
        images.at(range(4, 40)).read(api.load(source_bundle).manifest.form, "")[0].digests
    )

    locum("train", table, *FLAGS, "--out", tmp_path / "source")
    manifest = api.load(tmp_path / "source").manifest
    assert set(manifest.trained_on) - set(manifest.calibrated_on) == set(expected)
    locum("adapt", source_bundle, sites / "source", "--labels", table, "--out", tmp_path / "own")
    learned = api.load(tmp_path / "own").manifest.learned_from
    assert (learned.image_marks, sum(learned.labels.values())) == (expected, 36)


def test_a_copy_of_a_training_image_does_not_validate_the_model(sites, tmp_path):
    images = open_table(sites / "warm").rows[:50]
    shutil.copy(images[0].path, tmp_path / "copy.jpg")
    rows = [(r.path, r.label, n, "train" if n < 40 else "val") for n, r in enumerate(images)]
    rows += [("copy.jpg", images[0].label, 49, "val")]
    table = write_table(tmp_path / "t.csv", "image,label,patient,split", rows)
    done = api.train(table, config=BRIEF)
    assert (done.training_images, done.validation_images, done.unreadable) == (40, 9, 0)
    assert len(done.model.manifest.calibrated_on) == 9
    with pytest.raises(api.LocumError, match="No image is left to score"):
        api.evaluate(done.model, table, split="val")


def test_no_descendant_of_a_source_model_is_scored_on_what_taught_it(
    source_bundle, source_model, sites, tmp_path
):
    data = sites / "source"
    test = open_table(data).split("test")
    first = api.adapt(source_bundle, test.paths, config=NO_SAP)
    second = api.adapt(first.onward, test.paths, config=NO_SAP).model
    exported = api.export_onnx(second, tmp_path / "own.onnx", validate=data, split="all")
    assert sum(exported.predictor.manifest.validation.counts.values()) == len(test)
    for model in (source_bundle, source_model, first.model, first.onward, exported.path):
        found = api.evaluate(model, data)
        assert (found.images, found.left_out.learned_from) == (len(test), 400 - len(test))
        assert found.knows_its_source
    locum("evaluate", source_model, data, "--split", "train", status=2)
    for split in ("train", "val"):
        flags = ["--out", tmp_path / "no.onnx", "--validate", data, "--split", split]
        locum("export", source_bundle, *flags, status=2)
    assert not (tmp_path / "no.onnx").exists()


def test_the_examples_of_a_class_that_travels_are_never_scored(bundle, sites):
    test = open_table(sites / "source").split("test")
    examples = [255 - np.asarray(Image.open(path)) for path in test.paths[:12]]
    done = api.adapt(bundle, test.paths, new_classes={"negative": examples[:10]}, config=NO_SAP)
    later = api.adapt(done.onward, test.paths, config=NO_SAP).model
    again = api.adapt(done.model, test.paths, config=NO_SAP)  # The site keeps its class.
    for model in (done.onward, later, again.onward):
        found = api.evaluate(model, examples, ["negative"] * 12)
        assert (found.images, found.left_out.learned_from) == (2, 10)
