"""What a PACS meets when it sends images to Locum."""

import socket
from contextlib import contextmanager

import numpy as np
import pydicom
import pytest

from locum.client.data import image_folder
from locum.client.data.labels import read_site_labels
from locum.client.data.pacs_feed import receiving_images
from locum.client.folder import SiteFolder
from locum.common.config import validate
from locum.common.data.images import decode
from locum.common.errors import InputError
from locum.common.pacs import listener
from locum.common.pacs.inbox import Failure, Inbox
from locum.common.pacs.settings import PacsSettings
from tests.common.pacs.dcmtk import identity, image, run, store, tls_flags

NOISE = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)


@pytest.fixture
def inbox(tmp_path):
    return tmp_path / "inbox"


@pytest.fixture
def listening(inbox):
    @contextmanager
    def start(**changes):
        settings = PacsSettings(port=0, senders=["PACS"], modalities=["dms"], **changes)
        with listener.listening(settings, Inbox(inbox, settings), inbox.parent) as port:
            yield port

    return start


def test_only_a_listed_sender_that_calls_our_title_gets_in(listening, inbox, tmp_path, caplog):
    def echo(sender, called):
        return run("echoscu", "-aet", sender, "-aec", called, "127.0.0.1", port).returncode

    with listening() as port:
        assert echo("PACS", "LOCUM") == 0
        assert echo("PACS", "OTHER") != 0
        assert store(port, image(tmp_path / "a.dcm"), sender="STRANGER") == []
    assert not list(inbox.iterdir())
    assert "It called 'OTHER', and pacs.title is 'LOCUM'" in caplog.text
    assert "'STRANGER' at 127.0.0.1 was turned away. To let it in" in caplog.text


def test_a_resent_image_counts_once_however_it_is_encoded(listening, inbox, tmp_path):
    first = image(tmp_path / "a.dcm", NOISE, SOPInstanceUID="1.2.3")
    run("dcmcjpeg", first, packed := tmp_path / "packed.dcm")
    with listening() as port:
        assert store(port, packed, flags=["--propose-lossless"]) == [0]
        [kept] = inbox.iterdir()
        written = kept.stat().st_mtime_ns
        assert store(port, first, first) == [0, 0]
    with listening() as port:
        assert store(port, first, flags=["--propose-implicit"]) == [0]
    assert (list(inbox.iterdir()), kept.stat().st_mtime_ns) == ([inbox / "1.2.3.dcm"], written)
    assert pydicom.dcmread(kept).file_meta.TransferSyntaxUID.is_compressed
    assert np.array_equal(decode(kept), NOISE)


def test_a_corrected_patient_is_taken_and_another_picture_is_not(listening, inbox, tmp_path):
    files = [
        image(tmp_path / "first.dcm", NOISE, SOPInstanceUID="1.2.3"),
        image(tmp_path / "corrected.dcm", NOISE, SOPInstanceUID="1.2.3", PatientID="P2"),
        image(tmp_path / "other.dcm", NOISE // 2, SOPInstanceUID="1.2.3"),
    ]
    with listening() as port:
        assert store(port, *files) == [0, 0, Failure.DUPLICATE]
    [kept] = inbox.iterdir()
    assert pydicom.dcmread(kept).PatientID == "P2"
    assert np.array_equal(decode(kept), NOISE)


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_what_is_not_kept_is_not_acknowledged(listening, inbox, tmp_path, caplog):
    files = [
        image(tmp_path / "ct.dcm", Modality="CT"),
        image(tmp_path / "ct2.dcm", Modality="CT"),
        image(tmp_path / "film.dcm", np.stack([NOISE, NOISE])),
        image(tmp_path / "orphan.dcm", StudyInstanceUID=""),
        image(tmp_path / "odd.dcm", SOPInstanceUID="../odd", PatientName="Zoltan"),
    ]
    report = image(tmp_path / "report.dcm", SOPClassUID=pydicom.uid.ComprehensiveSRStorage)
    with listening() as port:
        assert store(port, report) == []
        assert store(port, *files) == [*[Failure.NOT_SUPPORTED] * 3, Failure.CANNOT_UNDERSTAND, 0]
    [kept] = inbox.iterdir()
    assert pydicom.dcmread(kept).SOPInstanceUID == "../odd"
    assert caplog.text.count("does not take the modality CT. It takes DMS") == 1
    assert "Zoltan" not in caplog.text


def test_the_quota_holds_through_a_restart_until_there_is_room(listening, inbox, tmp_path):
    a, b, c = (image(tmp_path / f"{n}.dcm", SOPInstanceUID=f"1.{n}") for n in range(3))
    quota = 2.5 * a.stat().st_size / 1e9
    with listening(quota_gb=quota) as port:
        assert store(port, a, b, c, a) == [0, 0, Failure.OUT_OF_RESOURCES, 0]
    with listening(quota_gb=quota) as port:
        assert store(port, c) == [Failure.OUT_OF_RESOURCES]
        (inbox / "1.0.dcm").unlink()
        assert store(port, c) == [0]


def test_a_failed_write_is_not_acknowledged(listening, inbox, tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    with listening() as port:
        inbox.rmdir()
        assert store(port, image(tmp_path / "a.dcm")) == [Failure.OUT_OF_RESOURCES]
        inbox.mkdir()
        monkeypatch.setattr("os.fsync", fail)
        assert store(port, image(tmp_path / "a.dcm")) == [Failure.OUT_OF_RESOURCES]
    assert not list(inbox.iterdir())


def test_an_image_past_the_limit_is_cut_off(listening, inbox, tmp_path, monkeypatch):
    monkeypatch.setattr(listener, "MAX_IMAGE_BYTES", 10_000)
    small = [image(tmp_path / f"{n}.dcm") for n in range(4)]
    with listening() as port:
        assert store(port, image(tmp_path / "big.dcm", np.zeros((99, 99, 3), np.uint8))) == []
        assert store(port, *small) == [0] * 4
    assert len(list(inbox.iterdir())) == 4


def test_tls_demands_a_known_certificate_and_a_silent_caller_blocks_nobody(
    listening, inbox, tmp_path
):
    known, stranger = identity(tmp_path, "known"), identity(tmp_path, "stranger")
    file = image(tmp_path / "a.dcm")
    with listening(tls=known) as port, socket.create_connection(("127.0.0.1", port)):
        assert store(port, file) == []
        assert store(port, file, flags=tls_flags(stranger, known)) == []
        assert not list(inbox.iterdir())
        assert store(port, file, flags=tls_flags(known, known)) == [0]
    mismatched = known.model_copy(update={"key": stranger.key})
    with pytest.raises(InputError, match="the key must be"), listening(tls=mismatched):
        pass


def test_a_site_finds_received_images_among_its_own_grouped_by_patient(tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "site.toml").write_text(
        'name = "lab"\nimages = "images"\nsettle_seconds = 0\n'
        '[pacs]\nport = 0\nsenders = ["PACS"]\nmodalities = ["DMS"]'
    )
    files = [
        image(tmp_path / f"{n}.dcm", NOISE // (n + 1), SOPInstanceUID=f"1.{n}", PatientID=patient)
        for n, patient in enumerate(["A7", "B8", "A7"])
    ]
    folder = SiteFolder.open(tmp_path)
    with receiving_images(folder) as port:
        assert store(port, *files, files[0]) == [0] * 4
    first, second, third = map(read_site_labels(folder).patients.of, image_folder.scan(folder))
    assert first == third != second

    (tmp_path / "held-out.csv").write_text("image,label\n1.0.dcm,mel\n")
    folder.config = folder.config.model_copy(update={"eval_labels": tmp_path / "held-out.csv"})
    assert [path.name for path in image_folder.scan(folder)] == ["1.1.dcm"]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"senders": []}, "senders"),
        ({"senders": ["A TITLE THAT IS TOO LONG"]}, "is no AE title"),
        ({"modalities": ["CR, DX"]}, "each code by itself"),
    ],
)
def test_a_wrong_setting_is_named(wrong, message):
    with pytest.raises(InputError, match=message):
        validate(PacsSettings, {"senders": ["PACS"], "modalities": ["CR"], **wrong}, "site.toml")
