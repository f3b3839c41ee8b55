"""`locum evaluate --report`, `--by` and `--scores`, and the same from a notebook."""

import html
import os
import re
import runpy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage, generate_uid

from locum.common.data.subgroups import subgroups_of
from locum.common.errors import InputError
from locum.common.scoring.comparison import Comparison, LeftOut
from locum.common.scoring.evaluation import Evaluation
from locum.common.scoring.scores import Answers
from locum.common.system.digests import sha256_of
from locum.evaluation import evaluate
from locum.export.writing.card import model_card
from tests.api.test_evaluation import NAMES, as_json, picture, write_model
from tests.browser import PHONE, overflows
from tests.common.scoring.support import cases_of, manifest_of
from tests.support import SHARED, locum, needs_shared

ODD = "=1+<b>x</b>"


def label_of(number):
    """The model is right on the first scanner, and on two thirds of the second's images."""
    return NAMES[number % 3 if number < 30 or number % 3 else 1]


@pytest.fixture
def data(tmp_path):
    rows = ["Export of 2024", "image;label;patient;Scanner;age"]
    for number in range(60):
        Image.fromarray(picture(number)).save(tmp_path / f"{number}.png")
        scanner = ("Acme", "ACME ")[number % 2] if number < 30 else ODD
        age = f"{20 + number},5" if number else "NA"
        rows.append(f"{number}.png;{label_of(number)};p{number // 2};{scanner};{age}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    write_model(tmp_path / "model.onnx")
    return tmp_path


def test_subgroups_come_from_the_table_however_it_is_written(data):
    found = as_json(data / "model.onnx", data, "--by", "scanner", "--by", "AGE:30,50")
    scanners, ages = found["comparison"]["subgroups"].values()
    accuracies = {name: part["figures"]["accuracy"]["value"] for name, part in scanners.items()}
    assert accuracies == pytest.approx({"Acme": 100, ODD: 200 / 3})
    sizes = {name: part["figures"]["metrics"]["images"] for name, part in ages.items()}
    assert sizes == {"under 30": 9, "30 to under 50": 20, "50 and over": 30, "not known": 1}
    assert scanners[ODD]["points"]["red"]["false_positives"] == 10
    for column, cause in {"scaner": "Scanner", "scanner:1,2": "no number"}.items():
        assert (
            cause in locum("evaluate", data / "model.onnx", data, "--by", column, status=2).stderr
        )


def test_subgroups_come_from_dicom(tmp_path):
    for number in range(12):
        image = Dataset()
        image.SOPClassUID, image.SOPInstanceUID = SecondaryCaptureImageStorage, generate_uid()
        image.set_pixel_data(picture(number), "RGB", 8)
        image.PatientSex, image.Manufacturer, image.StationName = "MF"[number < 4], "Acme", "one"
        if number % 2:
            image.PatientAge = "018M"
        else:
            image.PatientBirthDate, image.StudyDate = "19500607", "20200606"
        (folder := tmp_path / "data" / NAMES[number % 3]).mkdir(parents=True, exist_ok=True)
        image.save_as(folder / f"{number}.dcm", enforce_file_format=True)
    model, by = write_model(tmp_path / "model.onnx"), ["sex", "age", "scanner", "station name"]
    found = evaluate(model, tmp_path / "data", by=by).subgroups.values()
    sizes = [{name: part.patients for name, part in parts.items()} for parts in found]
    assert sizes == [{"F": 4, "M": 8}, {"1": 6, "69": 6}, {"Acme": 12}, {"one": 12}]


def test_many_numbers_fall_into_thirds_and_many_names_are_pooled():
    assert list(map(len, subgroups_of("age", list(map(str, range(90)))).values())) == [30] * 3
    ages = subgroups_of("age:40", ["3.5e+01", "90+", "41 years", "#DIV/0!", ""])
    assert list(ages.values()) == [[0], [1, 2], [3], [4]]
    wards = subgroups_of("ward", [f"ward {n}" for n in range(20)] + ["ward 19"])
    assert (len(wards), len(wards["ward 19"]), len(wards["all others"])) == (13, 2, 8)


def test_the_scores_are_beside_their_labels_and_destroy_no_table(data):
    model, out = data / "model.onnx", data / "scores.csv"
    locum("evaluate", model, data, "--scores", out, "--by", "scanner", "--in-use", model)
    scores = pd.read_csv(out).set_index("path").loc[str(data / "33.png")]
    assert scores[["label", "patient", "prediction", "alerts"]].tolist() == [
        "green",
        "p16",
        "red",
        "red",
    ]
    assert scores.p_red == scores.in_use_p_red > 0.99
    assert scores.scanner == f"'{ODD}"
    before = (data / "labels.csv").read_bytes()
    for flag in ("--scores", "--report"):
        locum("evaluate", model, data, flag, data / "labels.csv", status=2)
    assert (data / "labels.csv").read_bytes() == before


@needs_shared
def test_the_independent_scorer_finds_the_same_figures_in_the_scores(data):
    found = as_json(data / "model.onnx", data, "--scores", data / "scores.csv")
    pd.read_csv(data / "labels.csv", sep=";", header=1).to_csv(data / "plain.csv")
    score = runpy.run_path(str(SHARED / "tools/score.py"))["score"]
    expected = score(data / "scores.csv", data / "plain.csv", least=1)
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=0.011)


def test_the_report_is_one_file_that_fits_a_phone(page, data):
    model, out = data / "model.onnx", data / "report.html"
    locum("evaluate", model, data, "--report", out, "--by", "scanner", "--source", model)
    page.set_viewport_size(PHONE)
    page.goto(out.as_uri())
    expect(page.locator(".plots svg")).to_have_count(9)
    expect(page.locator(".subgroups thead th")).to_have_text([ODD, "Acme"])
    expect(page.locator(".record").last).to_contain_text(sha256_of(model))
    widths = page.locator(".mistakes img").evaluate_all("all => all.map(one => one.naturalWidth)")
    assert widths == [32] * 10
    assert not overflows(page)

    locum("evaluate", model, data, "--report", out, "--no-pictures")
    assert not re.search(r"<img|\.png|\bp16\b", out.read_text())


def test_a_notebook_gets_the_report_the_curves_and_the_scores_of_images_in_memory(page, data):
    rows = pd.DataFrame({"label": map(label_of, range(60)), "late": np.arange(60) >= 30})
    images = (picture(number) for number in range(60))
    found = evaluate(data / "model.onnx", images, rows.label, by=rows.late)
    assert [part.figures.accuracy.value < 100 for part in found.subgroups["late"].values()] == [
        0,
        1,
    ]
    assert found.curves("blue").auroc == found.candidate.class_auroc["blue"]
    assert pd.DataFrame(found.scores()).eval("label != prediction").sum() == 10
    assert found.report().count("data:image/jpeg") == 10
    assert len(repr(found)) < 200

    page.set_content(f"<p>cell</p>{found._repr_html_()}")
    expect(page.frame_locator("iframe").locator(".plots svg")).to_have_count(9)
    assert "data:image/jpeg" not in html.unescape(found._repr_html_())
    with pytest.raises(InputError, match="59"):
        evaluate(data / "model.onnx", [picture(0)] * 60, rows.label, by={"late": rows.late[1:]})


def test_a_class_that_is_held_back_is_named_in_the_report_and_on_the_card():
    cases, rare = cases_of(3, 3), (0.4995, 0.4995, 0.001)
    manifest = manifest_of(prior=rare, adapted_to="ward")
    answers = {"candidate": Answers.of(manifest, np.eye(3)[[0, 0, 0, 1, 1, 1]])}
    report = Evaluation(cases, answers, manifest, LeftOut()).comparison().report()
    assert "bcc" in (notice := manifest.held_back_notice)
    assert notice in report
    assert notice in model_card(manifest, "own", "")


def test_one_class_alone_and_a_class_that_the_model_lacks_still_give_a_report(data):
    for labels in (["red"] * 3, ["red", "grey", "grey"]):
        found = evaluate(data / "model.onnx", map(picture, range(3)), labels)
        assert found.report().count('class="plots"') == 2 * ("grey" in labels)


def test_a_file_whose_name_is_no_valid_text_is_reported_and_stored(tmp_path):
    paths = [tmp_path / os.fsdecode(name) for name in (b"caf\xe9.png", b"100%41.png")]
    for number, path in enumerate(paths):
        Image.fromarray(picture(number)).save(path)
    found = evaluate(write_model(tmp_path / "model.onnx"), paths, ["green", "red"])
    stored = Comparison.model_validate_json(found.model_dump_json())
    assert set(stored.cases.images) == set(paths)
    stored.save_report(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count("data:image/jpeg") == 2


def test_the_base_install_writes_the_report(data):
    absent = "torch", "scipy", "sklearn", "matplotlib", "pandas", "starlette"
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); import locum.cli.__main__"
    flags = ["--report", data / "r.html", "--scores", data / "s.csv", "--by", "age"]
    command = [sys.executable, "-c", script, "evaluate", data / "model.onnx", data, *flags]
    subprocess.run(command, check=True, capture_output=True)
    assert "<svg" in (data / "r.html").read_text()
