"""Findings and series, as a program, a PACS and a person at a workstation get them."""

import base64
import re

import highdicom
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from locum.export import Predictor, occlusion
from locum.export.heat_maps import write_heat_maps
from locum.export.runtime import Outputs
from locum.export.structured_report import make_report, write_report
from tests.browser import PHONE, overflows
from tests.common.pacs.dcmtk import image, run
from tests.export import colours
from tests.export.service.serving import serving
from tests.export.service.test_page import add, table
from tests.volumes import head, slices_of, write_series

# Green and blue are as probable, at 22%, but only green is rare enough to be named.
TWO, NONE = (200, 140, 140), (110, 110, 110)


@pytest.fixture
def findings(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(colours.findings_model())
    return path


@pytest.fixture
def volumes(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(colours.findings_model(slices=3))
    return path


def infer(service, files, shape):
    data = [base64.b64encode(file).decode() for file in files]
    tensor = {"name": "files", "datatype": "BYTES", "shape": shape, "data": data}
    reply = service.client.post("v2/models/model/infer", json={"inputs": [tensor]}).json()
    if "error" in reply:
        return reply["error"]
    return {o["name"]: np.reshape(o["data"], o["shape"]).tolist() for o in reply["outputs"]}


def test_each_finding_has_its_own_probability_and_threshold(findings):
    files = list(map(colours.picture, (TWO, NONE, colours.FOREIGN)))
    with serving(findings) as service:
        answer = infer(service, files, [3])
        promised = service.client.get("v2/models/model").json()["outputs"]
    assert list(answer) == [output["name"] for output in promised]
    assert answer["prediction"] == ["red|green", "no finding", "not classified: needs review"]
    assert answer["present"] == [[True, True, False], [False] * 3, [False] * 3]
    assert answer["thresholds"] == pytest.approx([0.4, 0.1, 0.4])
    assert answer["probabilities"][0] == pytest.approx(1 / (1 + np.exp(10 - np.divide(TWO, 16))))
    assert answer["probabilities"][2] == [None] * 3


def test_a_findings_heat_map_does_not_depend_on_the_other_findings(findings, tmp_path):
    def run(images):
        own = images[0, 10:20, 50:60].mean(), images[0, 50:60, 10:20].mean()
        return Outputs(0.1 + 0.8 * np.array([own]) / 255, np.zeros(1))

    pixels = np.zeros((70, 70, 3), np.uint8)
    pixels[10:20, 50:60] = pixels[50:60, 10:20] = 255
    strength = occlusion.occlude(run, pixels, 0, findings=True)
    assert np.unravel_index(strength.argmax(), strength.shape) == (1, 5)
    assert strength[5, 1] == 0

    predictor = Predictor(findings)
    for name, colour in {"two": TWO, "none": NONE}.items():
        Image.new("RGB", (40, 40), colour).save(path := tmp_path / f"{name}.png")
        write_heat_maps(tmp_path / "maps", predictor, predictor.predict_one(path))
    written = sorted(path.name.split(".")[:2] for path in (tmp_path / "maps").iterdir())
    assert written == [["two", "green"], ["two", "red"]]


def test_a_report_lists_every_finding(findings, tmp_path):
    predictor = Predictor(findings)
    result = predictor.predict_one(image(tmp_path / "a.dcm", np.full((32, 32, 3), TWO, np.uint8)))
    shown = run("dsrdump", "+Pl", write_report(tmp_path / "out", predictor, result))
    assert shown.returncode == 0
    marks = re.findall(r'"Above threshold: (\w+)"\)=\(\d+,SCT,"(\w+)"', shown.stdout)
    assert marks == [("red", "Yes"), ("green", "Yes"), ("blue", "No")]
    for what, figures in (
        ("Probability", result.probabilities),
        ("Threshold", predictor.thresholds),
    ):
        found = re.findall(rf'"{what} \w+ (\w+)"\)="([\d.]+)"', shown.stdout)
        assert {name: float(value) for name, value in found} == pytest.approx(figures, abs=1e-6)


def test_the_page_lists_the_findings_and_maps_any_of_them(page, findings):
    with serving(findings) as service:
        page.goto(service.url)
        expect(page.locator("#drop")).to_be_visible()
        add(page, {"two.png": TWO, "none.png": NONE})
        two, none = page.locator("article").first, page.locator("article").last
        expect(two.locator("h2")).to_contain_text("red 92.4%, green 22.3%")
        expect(two.locator(".threshold")).to_have_text(["40.0%", "10.0%", "40.0%"])
        expect(two.locator("tr.named")).to_have_count(2)
        expect(none.locator("h2")).to_contain_text("No finding")
        two.get_by_label("Heat map for blue").click()
        expect(two.locator("figcaption")).to_contain_text("blue less likely")
        assert [row["prediction"] for row in table(page)] == ["red|green", "no finding"]
        page.set_viewport_size(PHONE)
        assert not overflows(page)


def test_a_series_is_one_case_for_a_program_and_for_a_pacs(volumes, tmp_path):
    folder = write_series(tmp_path / "series", slices := slices_of(head((24, 24, 8), (4, 4, 12))))
    predictor, files = Predictor(volumes), [path.read_bytes() for path in folder.iterdir()]
    result = predictor.predict_one(folder)
    with serving(volumes) as service:
        answer = infer(service, files + files[::-1], [2, 8])
        assert "not a volume" in infer(service, files, [8])
    assert answer["probabilities"] == [list(result.probabilities.values())] * 2

    report = highdicom.sr.srread(path := write_report(tmp_path / "out", predictor, result))
    [group] = report.content.get_image_measurement_groups()
    cited = [source.referenced_sop_instance_uid for source in group.source_images]
    assert sorted(cited) == sorted(one.SOPInstanceUID for one in slices)
    assert len(report.get_evidence()) == len(slices)
    assert run("dsrdump", path).returncode == 0
    same = make_report(predictor, result, files[::-1] + files[:1])
    assert same.SOPInstanceUID == report.SOPInstanceUID
    assert make_report(predictor, result, files[1:]).SOPInstanceUID != report.SOPInstanceUID


def test_the_page_takes_a_folder_of_volumes_and_scrolls_through_one(page, volumes, tmp_path):
    volume, given = head((24, 24, 16), (4, 4, 6)), tmp_path / "given"
    write_series(given / "a", slices_of(volume))
    write_series(given / "gap", [s for n, s in enumerate(slices_of(volume)) if n != 5])
    image(given / "a/photo.dcm")
    volume.to_filename(given / "b.nii.gz")
    with serving(volumes) as service:
        page.goto(service.url)
        expect(page.locator("#drop")).to_be_visible()
        page.set_input_files("#folder", given)
        expect(page.locator("#count")).to_have_text("2 of 4 cases classified")
        rows = {row["path"]: row for row in table(page)}
        assert rows["given/a"]["p_red"] == rows["given/b.nii.gz"]["p_red"] != ""
        assert "a slice is missing" in rows["given/gap"]["error"]
        assert "not a volume" in rows["given/a/photo.dcm"]["error"]

        card = page.locator("article", has_text="16 slices")
        card.locator("summary").click()
        frame, place = card.locator(".viewer"), card.locator(".slices output")
        expect(place).to_have_text("axial slice 9 of 16")
        middle = frame.locator("img").get_attribute("src")
        frame.press("ArrowUp")
        expect(place).to_have_text("axial slice 10 of 16")
        expect(frame.locator("img")).not_to_have_attribute("src", middle)
        card.get_by_label("Heat map for red").click()
        expect(card.locator("figcaption")).to_contain_text("red less likely")
        page.set_viewport_size(PHONE)
        assert not overflows(page)
