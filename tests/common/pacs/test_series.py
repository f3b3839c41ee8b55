"""A series that comes from a PACS slice by slice counts only once it is whole."""

from types import SimpleNamespace

import highdicom
import numpy as np
import pytest
from pydicom import uid

from locum.client.data import image_folder
from locum.client.data.pacs_feed import receiving_images
from locum.client.folder import SiteFolder, SiteTask
from locum.common.pacs import arrivals, inbox
from locum.common.pacs.inbox import Failure
from locum.common.pacs.settings import WorkstationSettings
from locum.export import Predictor
from locum.export.pacs_reports import Reporter
from tests.common.pacs.dcmtk import archive, image, store
from tests.support import wait_until
from tests.volumes import head, slices_of, write_series


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(seconds=0.0, monotonic=lambda: now.seconds)
    monkeypatch.setattr(arrivals, "time", now)
    monkeypatch.setattr(inbox, "time", now)
    return now


def files_of(slices, folder):
    write_series(folder, slices)
    return [folder / f"{one.SeriesInstanceUID[-6:]}-{one.InstanceNumber}.dcm" for one in slices]


@pytest.fixture
def workstation(volume_model, clock, tmp_path):
    """`send(files, wait)` gives all the reports so far, after so many more seconds."""
    model, state = SimpleNamespace(predictor=Predictor(volume_model)), {}
    with archive(tmp_path / "pacs") as port:
        settings = WorkstationSettings(
            pacs={"senders": ["PACS"], "modalities": ["MR"]},
            reports={"title": "PACS", "host": "127.0.0.1", "port": port},
        )

        def send(files, wait, releases=True, restarts=False):
            if restarts or not state:
                state["reporter"] = Reporter(tmp_path, settings, tmp_path, lambda: True)
            reporter, sender = state["reporter"], object()
            reporter.inbox.gather()
            for file in files:
                reporter.inbox.take(file.read_bytes(), sender)
            if releases:
                reporter.inbox.release(sender)
            clock.seconds += wait
            reporter.inbox.gather()
            assert reporter.work(model)
            return [highdicom.sr.srread(path) for path in (tmp_path / "pacs").iterdir()]

        yield send


def cited(report):
    [group] = report.content.get_image_measurement_groups()
    return len(group.source_images)


def test_a_series_gets_one_report_when_its_last_slice_has_come(workstation, tmp_path, caplog):
    files = files_of(slices_of(head((24, 24, 8), (4, 4, 12))), tmp_path / "sent")
    assert not workstation(files[:3], wait=20)
    assert not workstation(files[3:5], wait=200, releases=False)
    assert not workstation([], wait=200, restarts=True)
    assert not workstation(files[6:], wait=40)
    assert "a slice is missing" in caplog.text
    assert list(map(cited, workstation(files[5:6], wait=40))) == [8]
    assert len(workstation(files[::-1], wait=40)) == 1
    assert not list((tmp_path / "waiting").iterdir())


def test_late_slices_are_never_reported_as_a_volume_of_their_own(workstation, tmp_path, caplog):
    files = files_of(slices_of(head((24, 24, 8), (4, 4, 12))), tmp_path / "sent")
    assert len(workstation(files[:5], wait=40)) == len(workstation(files[5:], wait=40)) == 1
    assert "Send the whole series again" in caplog.text
    assert sorted(map(cited, workstation(files[:5], wait=40))) == [5, 8]


def test_a_site_sees_a_series_only_when_it_is_whole(clock, tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "site.toml").write_text(
        'name = "lab"\nimages = "images"\nsettle_seconds = 0\n'
        '[pacs]\nport = 0\nsenders = ["PACS"]\nmodalities = ["MR", "US"]'
    )
    folder, slices = SiteFolder.open(tmp_path), slices_of(head())[:4]
    folder.store.put("task", SiteTask(classes=("a", "b"), findings=False, volumes=True))
    folder.received.touch()
    frames = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
    loop = image(tmp_path / "loop.dcm", frames, Modality="US", SOPInstanceUID="1.2")
    still = image(tmp_path / "still.dcm", Modality="US")

    def cases():
        return {path.name for path in image_folder.scan(folder)}

    def gathers(series):
        clock.seconds += 1
        return cases() == {"1.2.dcm", series}

    with receiving_images(folder) as port:
        assert store(port, loop, still) == [0, Failure.NOT_SUPPORTED]
        assert store(port, *files_of(slices, tmp_path / "sent")) == [0] * 4
        assert cases() == {"1.2.dcm"}
        clock.seconds += 29
        wait_until(lambda: gathers(slices[0].SeriesInstanceUID))
        corrected = uid.generate_uid()
        for one in slices:
            one.SeriesInstanceUID = corrected
        assert store(port, *files_of(slices, tmp_path / "again")) == [0] * 4
        clock.seconds += 29
        wait_until(lambda: gathers(corrected))
