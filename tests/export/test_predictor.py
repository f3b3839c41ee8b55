"""Export and prediction, beyond the probabilities."""

import csv
import json
import shutil

import highdicom
import numpy as np
import onnx
import pydicom
import pytest
from PIL import Image

from locum.common.data.sheets import as_line
from locum.common.errors import LocumError
from locum.export import Predictor, checksum, occlusion
from locum.export.runtime import Outputs
from locum.export.writing.int8 import check_agreement
from locum.export.writing.rounding import round_kernels
from tests.common.data.test_forms import dicom
from tests.support import locum


@pytest.fixture(scope="module")
def exported(sites, source_bundle, tmp_path_factory):
    model, data = tmp_path_factory.mktemp("exported") / "model.onnx", sites / "source"
    flags = ["--int8", data, "--validate", data, "--intended-use", "<b>Triage</b>"]
    locum("export", source_bundle, "--out", model, *flags)
    return model


def test_int8_is_safe_without_vnni_and_the_card_tells_what_was_measured(exported, sites):
    graph = onnx.load(exported).graph
    arrays = map(onnx.numpy_helper.to_array, graph.initializer)
    kernels = [array for array in arrays if array.ndim == 4 and array.dtype == np.int8]
    assert len(kernels) == 4
    assert max(np.abs(kernel).max() for kernel in kernels) <= 64

    scored = locum("evaluate", exported, sites / "source", "--split", "test", "--json").stdout
    card = exported.with_name("model.card.md").read_text()
    assert f"{json.loads(scored)['balanced_accuracy']:.1f}% balanced accuracy" in card
    for part in (Predictor(exported).digest, "int8 agreed", r"\<b\>Triage", "Set at the site on"):
        assert part in card


def test_int8_that_ruins_a_rare_class_is_refused():
    before = np.array([0] * 990 + [1] * 10)
    assert check_agreement(before, np.array([0] * 991 + [1] * 9), "ab").by_class["b"] == 90
    with pytest.raises(LocumError, match="50% of the 10 that fp32 calls b"):
        check_agreement(before, np.array([0] * 995 + [1] * 5), "ab")


def test_a_model_that_computes_differently_is_not_used(source_model, sites, tmp_path):
    model = onnx.load(source_model)
    assert model.metadata_props[-1].key == "locum.sha256"
    kernel = next(tensor for tensor in model.graph.initializer if len(tensor.dims) == 4)
    kernel.raw_data = (1.2 * onnx.numpy_helper.to_array(kernel)).tobytes()
    del model.metadata_props[-1]  # With the old checksum, the file would not even be run.
    checksum.write_sealed(tmp_path / "model.onnx", model.SerializeToString())
    assert "another answer" in locum("predict", tmp_path / "model.onnx", sites, status=1).stderr


def test_a_file_whose_checksum_is_cut_off_is_refused(source_model, tmp_path):
    content = source_model.read_bytes()
    for cut in (1, 64, 70, 81, 82, 83):  # Its entry has 82 bytes, and is valid ONNX to leave out.
        (tmp_path / "cut.onnx").write_bytes(content[:-cut])
        with pytest.raises(LocumError, match="checksum is missing" if cut == 82 else r"cut\.onnx"):
            Predictor(tmp_path / "cut.onnx")


def test_a_runner_up_is_not_hidden_and_a_close_call_is_flagged(source_model):
    predictor = Predictor(source_model)
    clear = predictor.interpret("a", np.array([0.7, 0.0, 0.3, 0.0]), 0.5)
    assert (clear.prediction, clear.alerts, clear.flag) == ("even", ("ringed",), None)
    even = np.divide(
        *(getattr(predictor.manifest.calibration, p) for p in ("prior", "decision_prior"))
    )
    assert predictor.interpret("a", even / even.sum(), 0.5).flag == "uncertain"
    assert predictor.interpret("a", np.array([1.0, 0, 0, 0]), 1.1).flag == "unfamiliar"


def test_the_heat_map_finds_the_evidence():
    def run(images):
        share = 0.1 + 0.8 * images[0, 10:20, 50:60].mean() / 255
        return Outputs(np.array([[share, 1 - share]]), np.zeros(1))

    image = np.zeros((70, 70, 3), np.uint8)
    image[10:20, 50:60] = image[50:60, 10:20] = 255
    strength = occlusion.occlude(run, image, 0)
    assert np.unravel_index(strength.argmax(), strength.shape) == (1, 5)
    assert strength[5, 1] == 0


def test_wildcards_json_lines_heat_maps_and_reports(source_model, sites, tmp_path):
    (folder := tmp_path / "scans [new]").mkdir()
    shutil.copy(sites / "source/images/0000.jpg", folder / "a.jpg")
    identifiers = {
        f"{level}InstanceUID": pydicom.uid.generate_uid() for level in ("Study", "Series")
    }
    pixels = np.asarray(Image.open(folder / "a.jpg").resize((32, 32), Image.Resampling.BILINEAR))
    patient = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Tést^Pättern"}
    image = pydicom.dcmread(dicom(folder / "0012", pixels, "RGB", 8, **identifiers, **patient))
    (folder / "notes.txt").write_text("no image")
    flags = ["--out", "-", "--heat-maps", "maps", "--dicom-out", "reports", "--provider", "CPU"]
    done = locum("predict", source_model, "scans [new]/*", *flags, cwd=tmp_path)
    first, second = map(json.loads, done.stdout.splitlines())
    assert (first["path"], second["path"]) == ("scans [new]/0012", "scans [new]/a.jpg")
    assert (first["validated"], first["model"][7:]) == (False, Predictor(source_model).digest[:12])
    assert len(list(tmp_path.glob(f"maps/*.{first['prediction']}.*.png"))) == 2

    [report] = map(highdicom.sr.srread, tmp_path.glob("reports/*"))
    [group] = report.content.get_image_measurement_groups()
    assert group.source_images[0].referenced_sop_instance_uid == image.SOPInstanceUID
    assert (report.StudyInstanceUID, report.PatientName) == (image.StudyInstanceUID, "Tést^Pättern")
    shares = [value for key, value in first.items() if key.startswith("p_")]
    assert [m.value for m in group.get_measurements()] == pytest.approx(shares, abs=1e-6)

    locum("predict", source_model, "0012", "*.png", "--out", "p.csv", cwd=folder, status=1)
    rows = csv.DictReader((folder / "p.csv").read_text("utf-8-sig").splitlines())
    assert [(row["path"], bool(row["error"])) for row in rows] == [
        ("./0012", False),
        ("*.png", True),
    ]


def test_rounded_weights_lie_on_the_grid_and_keep_each_kernels_sum():
    weights = np.random.default_rng(0).normal(size=(8, 16, 3, 3)).astype(np.float32)
    step = np.abs(weights).max(axis=(1, 2, 3), keepdims=True) / 64
    steps = round_kernels(weights) / step
    assert steps == pytest.approx(steps.round(), abs=1e-4)
    assert np.abs(steps - weights / step).max() < 1
    assert np.abs((steps - weights / step).sum(axis=(2, 3))).max() < 0.501


def test_a_class_name_that_a_spreadsheet_would_change_stays_text():
    names = ["1-2", "007", "1e3", "True", "=x", "3", "grade 2"]
    assert as_line(names) == "'1-2,'007,'1e3,'True,'=x,3,grade 2\r\n"
