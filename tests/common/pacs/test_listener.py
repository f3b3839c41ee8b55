"""What a PACS meets when it sends images to Locum."""

import socket
from contextlib import contextmanager

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pynetdicom import AE

from locum.client.daemon.checks import check_site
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
from locum.common.system.files import write_file
from locum.common.system.state_folders import exclusive
from tests.common.data.test_dicom_decoders import recoded, repack, stream_of
from tests.common.pacs.dcmtk import identity, image, run, store, tls_flags

NOISE = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
PHOTO = np.asarray(Image.fromarray(NOISE[:4, :4]).resize((64, 64), Image.Resampling.BICUBIC))


@pytest.fixture
def inbox(tmp_path):
    return tmp_path / "inbox"


@pytest.fixture
def listening(inbox):
    @contextmanager
    def start(**changes):
        settings = PacsSettings(port=0, senders=["PACS"], modalities=["dms"], **changes)
        inbox.mkdir(exist_ok=True)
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
    assert all(name in caplog.text for name in ("'OTHER'", "pacs.title", "'STRANGER'"))


def test_only_a_listed_address_gets_in(listening, inbox, tmp_path, caplog):
    with listening(addresses=["127.0.0.2", "127.0.1.0/24"]) as port:
        assert store(port, image(tmp_path / "a.dcm")) == []
    assert "pacs.addresses" in caplog.text
    assert not list(inbox.iterdir())
    with listening(addresses=["127.0.0.0/30"]) as port:
        assert store(port, tmp_path / "a.dcm") == [0]


def test_beyond_loopback_a_title_is_not_enough(listening):
    with pytest.raises(InputError, match="addresses"), listening(host="0.0.0.0"):
        pass
    with listening(host="localhost") as port:
        assert port


def send(port, file):
    """The status, or None if the file's class or syntax is not accepted."""
    sender, dataset = AE("PACS"), pydicom.dcmread(file)
    sender.add_requested_context(dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID)
    link = sender.associate("127.0.0.1", port, ae_title="LOCUM")
    if not link.is_established:
        return None
    try:
        return link.send_c_store(file).Status
    finally:
        link.release()


@pytest.mark.parametrize("kind", ["1.2.840.10008.5.1.4.1.1.6", "1.2.392.200036.9125.1.1.2"])
def test_a_retired_or_private_class_is_taken(listening, inbox, tmp_path, kind):
    with listening() as port:
        assert send(port, image(tmp_path / "a.dcm", SOPClassUID=kind)) == 0
    assert [pydicom.dcmread(kept).SOPClassUID for kept in inbox.iterdir()] == [kind]


@pytest.mark.parametrize("command", ["dcmcjpeg +ee +be", "dcmcjpeg +ee +bt", "dcmconv +td"])
def test_a_syntax_that_can_be_read_is_taken(listening, inbox, tmp_path, command):
    with listening() as port:
        assert send(port, recoded(image(tmp_path / "a.dcm", PHOTO), command)) == 0
    assert np.abs(np.asarray(decode(*inbox.iterdir()), int) - PHOTO).mean() < 4


def test_each_refused_class_and_syntax_is_named_in_the_log(listening, inbox, tmp_path, caplog):
    kinds = [uid.EncapsulatedPDFStorage, uid.DigitalXRayImageStorageForProcessing]
    files = [image(tmp_path / f"{kind}.dcm", SOPClassUID=kind) for kind in kinds]
    video = repack(image(tmp_path / "video.dcm"), b"frames", uid.MPEG2MPML)
    raw = image(tmp_path / "raw.dcm", PresentationIntentType="FOR PROCESSING")
    with listening() as port:
        answers = [send(port, file) for file in (*files, *files, video, raw)]
    assert answers == [*[None] * 5, Failure.NOT_SUPPORTED]
    assert [caplog.text.count(f"({name})") for name in (*kinds, uid.MPEG2MPML)] == [1, 1, 1]
    assert not list(inbox.iterdir())


def test_pixels_that_are_cut_short_or_crash_their_decoder_are_refused(listening, inbox, tmp_path):
    whole = image(tmp_path / "whole.dcm", NOISE, SOPInstanceUID="1.2.3")
    short = image(tmp_path / "short.dcm", NOISE, SOPInstanceUID="1.2.3", PixelData=bytes(3000))
    packed = recoded(whole, "dcmcjpeg")
    stream = stream_of(packed)
    with listening() as port:
        assert send(port, short) == Failure.CANNOT_UNDERSTAND
        for damaged in (stream[:-99], stream.replace(b"\xc3\0\x11\x08", b"\xc3\0\x11\xff")):
            assert send(port, repack(packed, damaged)) == Failure.CANNOT_UNDERSTAND
        assert not list(inbox.iterdir())
        assert [send(port, file) for file in (whole, short)] == [0, Failure.CANNOT_UNDERSTAND]
    assert np.array_equal(decode(inbox / "1.2.3.dcm"), NOISE)


@pytest.mark.parametrize("command", ["dcmconv +ti", "dcmcrle", "dcmcjpeg", "dcmcjpeg +eb +un"])
def test_another_picture_under_a_known_uid_is_refused_in_any_syntax(
    listening, inbox, tmp_path, command
):
    spotted = PHOTO.copy()
    spotted[8:14, 8:14] ^= 128
    first = image(tmp_path / "first.dcm", PHOTO, SOPInstanceUID="1.2.3")
    other = image(tmp_path / "other.dcm", spotted, SOPInstanceUID="1.2.3", PatientID="P2")
    with listening() as port:
        files = first, recoded(other, command), recoded(first, command)
        assert [send(port, file) for file in files] == [0, 0xC001, 0]
    assert np.array_equal(decode(*inbox.iterdir()), PHOTO)


def test_an_image_that_is_not_the_one_announced_is_refused(listening, inbox, tmp_path, monkeypatch):
    monkeypatch.setattr("pynetdicom._config.STORE_SEND_CHUNKED_DATASET", True)  # sent as it is
    file = image(tmp_path / "a.dcm", SOPInstanceUID="1.2.34")
    file.write_bytes(file.read_bytes().replace(b"1.2.34", b"1.2.56", 1))
    with listening() as port:
        assert send(port, file) == 0xA900
    assert not list(inbox.iterdir())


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
        assert store(port, *files) == [0, 0, 0xC001]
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


def test_the_pacs_own_certificate_lets_in_no_other_of_its_authority(listening, tmp_path):
    own, authority = identity(tmp_path, "own"), identity(tmp_path, "authority")
    pacs, neighbour = (identity(tmp_path, name, authority) for name in ("pacs", "neighbour"))
    file = image(tmp_path / "a.dcm")
    with listening(tls=own.model_copy(update={"ca": pacs.certificate})) as port:
        assert store(port, file, flags=tls_flags(neighbour, own)) == []
        assert store(port, file, flags=tls_flags(pacs, own)) == [0]


def site(tmp_path):
    """Its images are in `share`, which is empty."""
    for name in ("site", "share"):
        (tmp_path / name).mkdir()
    (tmp_path / "site/site.toml").write_text(
        f'name = "lab"\nimages = "{tmp_path / "share"}"\n'
        '[pacs]\nport = 0\nsenders = ["PACS"]\nmodalities = ["DMS"]'
    )
    return SiteFolder.open(tmp_path / "site"), tmp_path / "share"


@pytest.mark.parametrize("sign", ["from-pacs", "an image"])
def test_a_site_that_starts_with_a_bare_mount_point_waits_for_its_share(tmp_path, sign):
    (folder, share), file = site(tmp_path), image(tmp_path / "a.dcm")
    with receiving_images(folder) as port:
        assert store(port, file) == [Failure.OUT_OF_RESOURCES]
        assert not list(share.iterdir())
        (share / sign).mkdir() if sign == "from-pacs" else image(share / "own.dcm")
        assert store(port, file) == [0]
    [kept] = share.glob("from-pacs/*.dcm")
    assert not kept.stat().st_mode & 0o077


def test_nothing_is_acknowledged_while_the_share_is_away(tmp_path):
    (folder, share), away = site(tmp_path), tmp_path / "away"
    first, second = (image(tmp_path / f"{n}.dcm") for n in range(2))
    (share / "from-pacs").mkdir()
    with receiving_images(folder) as port:
        assert store(port, first) == [0]
        share.rename(away)
        (share / "from-pacs").mkdir(parents=True)  # as an earlier release may have left it
        assert store(port, first, second) == [Failure.OUT_OF_RESOURCES] * 2
    with receiving_images(folder) as port:
        assert store(port, second) == [Failure.OUT_OF_RESOURCES]
        (share / "from-pacs").rmdir()
        away.replace(share)
        assert store(port, second) == [0]
    assert len(list(share.glob("from-pacs/*.dcm"))) == 2


def test_site_check_fails_while_the_share_is_away(tmp_path):
    def passes():
        return next(found for found in check_site(folder) if found.subject == "pacs").passed

    folder, share = site(tmp_path)
    assert not passes()
    (share / "from-pacs").mkdir()
    assert passes()
    share.rename(tmp_path / "away")
    share.mkdir()
    assert not passes()
    with exclusive(folder.root):  # as while the client runs
        assert not passes()
        (tmp_path / "away").replace(share)
        assert passes()


def test_a_share_that_goes_during_a_write_gets_no_success(tmp_path, monkeypatch):
    folder, share = site(tmp_path)
    (share / "from-pacs").mkdir()

    def unmount_and_write(*arguments):
        share.rename(tmp_path / "away")
        write_file(*arguments)

    with receiving_images(folder) as port:
        monkeypatch.setattr("locum.common.pacs.inbox.write_file", unmount_and_write)
        assert store(port, image(tmp_path / "a.dcm")) == [Failure.OUT_OF_RESOURCES]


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
    first, second, third = read_site_labels(folder, image_folder.scan(folder)).table.groups
    assert first == third != second

    (tmp_path / "held-out.csv").write_text("image,label\n1.0.dcm,mel\n")
    folder.config = folder.config.model_copy(update={"eval_labels": tmp_path / "held-out.csv"})
    assert [path.name for path in image_folder.scan(folder)] == ["1.1.dcm"]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"senders": []}, "senders"),
        ({"senders": ["A TITLE THAT IS TOO LONG"]}, "is no AE title"),
        ({"addresses": ["pacs.example.org"]}, "addresses"),
        ({"addresses": ["0.0.0.0/0"]}, "addresses"),
        ({"modalities": ["CR, DX"]}, "each code by itself"),
    ],
)
def test_a_wrong_setting_is_named(wrong, message):
    with pytest.raises(InputError, match=message):
        validate(PacsSettings, {"senders": ["PACS"], "modalities": ["CR"], **wrong}, "site.toml")
