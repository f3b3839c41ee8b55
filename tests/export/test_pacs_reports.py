"""A workstation between DCMTK's sender and DCMTK's archive."""

import re
from types import SimpleNamespace

import highdicom
import numpy as np
import pydicom
import pytest

from locum.common.pacs.inbox import RefusedError
from locum.common.pacs.settings import WorkstationSettings
from locum.common.system.processes import free_port
from locum.export import Predictor
from locum.export.pacs_reports import Reporter
from locum.export.structured_report import make_report, write_report
from tests.common.data.test_forms import item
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
    return Reporter(folder, settings, folder)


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
        restarted = reporter(waiting.parent, back)
        restarted.inbox.take(file.read_bytes())
        assert restarted.work(model)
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
    assert model.predictor.predict_one(plain((250, 90, 90))).alerts == ("scarlet",)
    shown = report_on(model, tmp_path, dark_red, **damage)
    assert re.search(f"Not classified.*{reason}", shown)
    assert not [name for name in (*model.predictor.classes, "Probability") if name in shown]


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_a_borderline_image_with_sloppy_tags_is_still_classified(model, tmp_path):
    sloppy = {"StudyTime": "14:04:38", "StudyDate": "2024-01-31", "PatientSex": "U"}
    shown = report_on(model, tmp_path, plain(colours.UNFAMILIAR), **sloppy, PatientAge="***")
    assert not pydicom.dcmread(next((tmp_path / "pacs").iterdir())).get("PatientAge")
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


def edited(path, **elements):
    dataset = pydicom.dcmread(path)
    dataset.update(elements)
    dataset.save_as(copy := path.with_name("edited.dcm"))
    return copy.read_bytes()


@pytest.mark.parametrize(
    ("tag", "value"),
    [
        ("PatientID", "P2"),
        ("PatientName", "Right^Patient"),
        ("StudyInstanceUID", "1.2.9"),
        ("SeriesInstanceUID", "1.2.9"),
    ],
)
def test_a_corrected_image_gets_a_new_report_and_a_repeat_gets_none(
    model, tag, value, tmp_path, caplog
):
    file = image(tmp_path / "a.dcm", plain(colours.RED))
    with archive(tmp_path / "pacs") as port:
        for content in (file.read_bytes(), *[edited(file, **{tag: value})] * 2):
            restarted = reporter(tmp_path, port)
            restarted.inbox.take(content)
            assert restarted.work(model)
    paths = sorted((tmp_path / "pacs").iterdir(), key=lambda path: path.stat().st_mtime_ns)
    first, second = map(pydicom.dcmread, paths)
    [study] = second.CurrentRequestedProcedureEvidenceSequence
    assert (study.ReferencedSeriesSequence[0] if "Series" in tag else second).get(tag) == value
    assert first.SOPInstanceUID != second.SOPInstanceUID
    assert first.SeriesInstanceUID != second.SeriesInstanceUID
    assert caplog.text.count(first.SOPInstanceUID) == 1
    assert [record.module for record in caplog.records].count("inbox") == 1
    with pytest.raises(RefusedError, match="UID"):
        restarted.inbox.take(edited(file, PixelData=plain(colours.GREEN).tobytes()))
    assert not [path for path in (tmp_path / "reported").iterdir() if path.stat().st_mode & 0o077]


def test_a_correction_that_arrives_during_a_report_is_not_lost(model, tmp_path):
    file = image(tmp_path / "a.dcm", plain(colours.RED))

    class Interrupted(Predictor):
        def predict_one(self, *arguments):
            running.inbox.take(edited(file, PatientID="P2"))
            return super().predict_one(*arguments)

    with archive(tmp_path / "pacs") as port:
        running = reporter(tmp_path, port)
        running.inbox.take(file.read_bytes())
        assert running.work(SimpleNamespace(predictor=Interrupted(model.path)))
        assert running.work(model)
    reports = map(pydicom.dcmread, (tmp_path / "pacs").iterdir())
    assert sorted(report.PatientID for report in reports) == ["P1", "P2"]


def written(model, file):
    return write_report(file.parent / "out", model.predictor, model.predictor.predict_one(file))


@pytest.mark.parametrize(
    ("characters", "text"),
    [
        ("ISO_IR 100", "Übersicht Rücken"),
        ("ISO_IR 144", "Спина"),
        ("GB18030", "背部"),
        (["", "ISO 2022 IR 87"], "背中"),
        ("ISO_IR 192", "Πλάτη"),
    ],
)
@pytest.mark.parametrize("syntax", ["+te", "+ti"])
def test_all_of_a_reports_text_is_in_its_character_set(model, characters, text, syntax, tmp_path):
    code = {"CodeValue": "1", "CodingSchemeDesignator": "99X", "CodeMeaning": text}
    own = item(SpecificCharacterSet="ISO_IR 126", **{**code, "CodeMeaning": "Δέρμα"})
    file = image(
        tmp_path / "a.dcm",
        plain(colours.RED),
        SpecificCharacterSet=characters,
        PatientName=text,
        StudyDescription=text,
        ProcedureCodeSequence=item(**code, EquivalentCodeSequence=item(**code) + own),
    )
    run("dcmconv", syntax, file, file)
    report = written(model, file)
    shown = run("dcmdump", "+U8", report)
    assert (shown.returncode, shown.stdout.count(f"[{text}]")) == (0, 4)
    assert "[Δέρμα]" in shown.stdout
    assert "ISO_IR 126" not in run("dcmdump", report).stdout


@pytest.mark.parametrize("kind", ["1.2.840.10008.5.1.4.1.1.6", "1.2.392.200036.9125.1.1.2"])
def test_an_image_of_a_retired_or_private_class_gets_a_private_report(model, kind, tmp_path):
    path = written(model, image(tmp_path / "a.dcm", plain(colours.RED), SOPClassUID=kind))
    named = [e.value for e in pydicom.dcmread(path).iterall() if e.keyword.endswith("dSOPClassUID")]
    assert named == [kind] * 2
    assert re.search('"Predicted class".*"scarlet"', run("dsrdump", path).stdout)
    assert not path.stat().st_mode & 0o077


def test_a_code_means_the_same_class_in_every_model(tmp_path):
    file, meanings = image(tmp_path / "a.dcm", plain(colours.RED)), set()
    long = "a name that is far longer than a code "
    for classes in (("mel", "nv", f"{long}1"), ("nv", f"{long}2", "mel")):
        (tmp_path / "model.onnx").write_bytes(colours.model(classes))
        predictor = Predictor(tmp_path / "model.onnx")
        for element in make_report(predictor, predictor.predict_one(file)).iterall():
            if element.keyword.endswith("CodeSequence"):
                meanings |= {(code.CodeValue, code.CodeMeaning) for code in element.value}
    assert sum("Probability of" in meaning for _, meaning in meanings) == 4
    assert len(dict(meanings)) == len(meanings)
