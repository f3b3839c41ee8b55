"""A workstation between DCMTK's sender and DCMTK's archive."""

import re
import shutil
from types import SimpleNamespace

import highdicom
import numpy as np
import pydicom
import pytest

from locum.common.pacs.sender import Sender
from locum.common.pacs.settings import WorkstationSettings
from locum.common.system.processes import free_port
from locum.export import Predictor
from locum.export.pacs_reports import Reporter
from tests.common.pacs.dcmtk import archive, identity, image, run, store, tls_flags
from tests.export import colours
from tests.support import start, wait_until

SETTINGS = """
pacs = {{ port = 0, senders = ["PACS"], modalities = ["DMS"] }}
reports = {{ title = "PACS", host = "127.0.0.1", port = {} }}
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.onnx"
    path.write_bytes(colours.model(("scarlet", "emerald", "azure")))
    return SimpleNamespace(path=path, predictor=Predictor(path))


def plain(colour):
    return np.full((32, 32, 3), colour, np.uint8)


def reporter(folder, port, tls=None):
    settings = WorkstationSettings(
        pacs={"senders": ["PACS"], "modalities": ["DMS"], "tls": tls},
        reports={"title": "PACS", "host": "127.0.0.1", "port": port},
    )
    (folder / "waiting").mkdir(exist_ok=True)
    return Reporter(folder / "waiting", folder / "reported", Sender(settings, folder))


def test_an_image_outlives_a_kill_and_an_absent_pacs(model, tmp_path):
    file, back = image(tmp_path / "a.dcm", plain(colours.RED), PatientName="Zoltan"), free_port()
    (settings := tmp_path / "pacs.toml").write_text(SETTINGS.format(back))
    log, waiting = tmp_path / "log", tmp_path / "state/waiting"
    process = start("listen", model.path, settings, "--dir", waiting.parent, log=log, mark="")
    try:
        port = wait_until(lambda: re.search(r"Listening.* port (\d+)", log.read_text()))[1]
        assert store(port, file) == [0]
        wait_until(lambda: "does not answer" in log.read_text())
    finally:
        process.kill()
        process.wait()
    assert "Zoltan" not in log.read_text()

    with archive(tmp_path / "pacs", port=back):
        assert reporter(waiting.parent, back).work(model)
        # The PACS sends the study again, since the report has changed it.
        shutil.copy(file, waiting)
        assert reporter(waiting.parent, back).work(model)
    [path] = (tmp_path / "pacs").iterdir()
    report, sent = highdicom.sr.srread(path), pydicom.dcmread(file)
    [group] = report.content.get_image_measurement_groups()
    expected = model.predictor.predict_one(file)
    assert not list(waiting.iterdir())
    assert (report.PatientName, report.StudyInstanceUID) == ("Zoltan", sent.StudyInstanceUID)
    assert group.source_images[0].referenced_sop_instance_uid == sent.SOPInstanceUID
    assert [m.value for m in group.get_measurements()] == pytest.approx(
        list(expected.probabilities.values()), abs=1e-6
    )
    shown = run("dsrdump", "+Pl", path).stdout
    assert re.search('"Predicted class".*"scarlet"', shown)
    assert re.search('"Alert".*"scarlet"', shown)
    assert model.predictor.manifest.standing in shown


def report_on(model, folder, pixels=None, **elements):
    """As DCMTK shows it."""
    with archive(folder / "pacs") as port:
        work = reporter(folder, port).work
        image(folder / "waiting/a.dcm", pixels, **elements)
        assert work(model)
    [path] = (folder / "pacs").iterdir()
    return run("dsrdump", "+Pl", path).stdout


@pytest.mark.parametrize(
    ("damage", "reason"), [({}, "is unlike those"), ({"PixelData": b"ab"}, "could not be read")]
)
def test_a_foreign_or_unreadable_image_gets_no_diagnosis(model, damage, reason, tmp_path):
    dark_red = plain((120, 0, 0))
    assert model.predictor.predict_one(dark_red).alerts == ("scarlet",)
    shown = report_on(model, tmp_path, dark_red, **damage)
    assert re.search(f"Not classified.*{reason}", shown)
    assert not [name for name in (*model.predictor.classes, "Probability") if name in shown]


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_a_borderline_image_with_sloppy_tags_is_still_classified(model, tmp_path):
    sloppy = {"StudyTime": "14:04:38", "StudyDate": "2024-01-31", "PatientSex": "U"}
    shown = report_on(model, tmp_path, plain(colours.UNFAMILIAR), **sloppy)
    assert re.search('"Predicted class".*"azure"', shown)
    assert re.search('"Flag".*"unfamiliar"', shown)


def test_one_image_that_fails_holds_up_no_other(model, tmp_path, caplog):
    with archive(tmp_path / "pacs") as port:
        work = reporter(tmp_path, port).work
        broken = image(tmp_path / "waiting/1.dcm", plain(colours.RED), SeriesInstanceUID="")
        image(tmp_path / "waiting/2.dcm", plain(colours.RED))
        assert work(model)
        assert work(model)
    assert list(broken.parent.iterdir()) == [broken]
    assert len(list((tmp_path / "pacs").iterdir())) == caplog.text.count("tried again") == 1


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--refuse", "turned the connection away"), ("--abort-after", "broke off")],
)
def test_an_image_stays_until_the_pacs_has_its_report(model, flag, message, tmp_path, caplog):
    with archive(tmp_path / "pacs", flag) as port:
        work = reporter(tmp_path, port).work
        waiting = image(tmp_path / "waiting/1.dcm")
        assert not work(model)
    assert waiting.exists()
    assert message in caplog.text


def test_with_tls_a_report_goes_only_to_a_known_pacs(model, tmp_path):
    known, stranger = identity(tmp_path, "known"), identity(tmp_path, "stranger")
    for pacs, reports in ((stranger, 0), (known, 1)):
        with archive(tmp_path / "pacs", *tls_flags(pacs, known)) as port:
            work = reporter(tmp_path, port, known).work
            image(tmp_path / "waiting/1.dcm")
            work(model)
        assert len(list((tmp_path / "pacs").iterdir())) == reports
