"""Compressed DICOM: its colours, and streams that are damaged."""

import io
import re

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import encaps, uid

from locum.common.data.errors import ImageError
from locum.common.data.images import Form, decode, read_images
from tests.common.data.test_forms import INPUTS, dicom, pixels
from tests.common.data.test_unusual_files import COLOUR, DEEP
from tests.common.pacs.dcmtk import run
from tests.support import needs_shared

JFIF = b"\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0"
ADOBE_RGB, ADOBE_YCC = (b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0" + flag for flag in (b"\0", b"\1"))
NOISE = np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)


def stream_of(path):
    return b"".join(list(encaps.generate_fragments(pydicom.dcmread(path).PixelData))[1:])


def repack(path, stream, syntax=None, **elements):
    dataset = pydicom.dcmread(path)
    dataset.PixelData = encaps.encapsulate([stream])
    dataset["PixelData"].VR = "OB"
    dataset.file_meta.TransferSyntaxUID = syntax or dataset.file_meta.TransferSyntaxUID
    dataset.update(elements)
    dataset.save_as(path)
    return path


def recoded(path, command):
    program, *flags = command.split()
    out = path.with_name(f"{path.name}-2")
    assert run(program, *flags, path, out).returncode == 0
    return out


def jpeg(is_rgb, markers, names, subsampling=0):
    """A stream with just these signs of its colours, and the picture that it holds."""
    image, file = Image.fromarray(COLOUR), io.BytesIO()
    image.save(file, "JPEG", quality=95, subsampling=subsampling, keep_rgb=is_rgb)
    whole = file.getvalue()
    stream = bytearray(whole[:2] + markers + whole[whole.index(b"\xff\xdb") :])
    frame, scan = stream.index(b"\xff\xc0"), stream.index(b"\xff\xda")
    stream[frame + 10 : frame + 19 : 3] = stream[scan + 5 : scan + 11 : 2] = names
    return bytes(stream), np.asarray(Image.open(file))


@pytest.mark.filterwarnings("ignore:.*component IDs")
@pytest.mark.parametrize("syntax", [uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit])
@pytest.mark.parametrize(
    ("is_rgb", "markers", "names", "stated"),
    [
        *((False, m, b"\1\2\3", "YBR_FULL_422") for m in (b"", JFIF, ADOBE_YCC, JFIF + ADOBE_YCC)),
        *((False, m, b"\1\2\3", "RGB") for m in (JFIF, ADOBE_YCC, JFIF + ADOBE_YCC)),
        *((True, b"", names, "RGB") for names in (b"RGB", b"rgb", b"\0\1\2", b"\1\2\3")),
        *((True, m, b"RGB", "RGB") for m in (ADOBE_RGB, JFIF, JFIF + ADOBE_RGB)),
        (False, ADOBE_RGB, b"\1\2\3", "YBR_FULL"),
        (True, ADOBE_RGB, b"RGB", "YBR_FULL"),
        (True, b"", b"RGB", "YBR_FULL_422"),
        (False, ADOBE_YCC, b"RGB", "YBR_FULL"),
    ],
)
def test_a_jpegs_colours_are_converted_once(tmp_path, syntax, is_rgb, markers, names, stated):
    stream, expected = jpeg(is_rgb, markers, names)
    path = dicom(tmp_path / "a", COLOUR, "RGB", 8)
    repack(path, stream, syntax, PhotometricInterpretation=stated)
    assert np.array_equal(pixels(path), expected)


def test_a_cameras_subsampled_jpeg_is_not_taken_for_rgb(tmp_path):
    stream, expected = jpeg(False, b"", b"\1\2\3", subsampling=2)
    path = repack(dicom(tmp_path / "a", COLOUR, "RGB", 8), stream, uid.JPEGBaseline8Bit)
    assert np.array_equal(pixels(path), expected)


@pytest.mark.parametrize("marker", [JFIF, ADOBE_YCC])
def test_a_marker_does_not_recolour_a_lossless_jpeg(tmp_path, marker):
    path = recoded(dicom(tmp_path / "a", COLOUR, "RGB", 8), "dcmcjpeg")
    stream = stream_of(path)
    assert np.array_equal(pixels(repack(path, stream[:2] + marker + stream[2:])), COLOUR)


def test_a_jpeg_2000_in_ycbcr_is_converted_once_or_refused(tmp_path):
    def packed(**options):
        Image.fromarray(COLOUR).convert("YCbCr").save(file := io.BytesIO(), "JPEG2000", **options)
        path = dicom(tmp_path / "a", COLOUR, "YBR_FULL", 8)
        return repack(path, file.getvalue(), uid.JPEG2000Lossless)

    for is_bare in (False, True):
        assert np.abs(pixels(packed(no_jp2=is_bare)) - COLOUR).max() <= 3
    with pytest.raises(ImageError, match="YBR_FULL"):
        decode(packed(no_jp2=True, mct=1))


@pytest.mark.parametrize("values", [DEEP, COLOUR], ids=["grey", "colour"])
def test_a_jpeg_of_12_bits_is_read_as_dcmtk_reads_it(tmp_path, values):
    form = ("RGB", 8) if values.ndim == 3 else ("MONOCHROME2", 12)
    path = recoded(dicom(tmp_path / "a", values, *form), "dcmcjpeg +ee +bt")
    assert pydicom.dcmread(path).BitsStored == 12
    assert np.abs(pixels(path) - pixels(recoded(path, "dcmdjpeg"))).max() <= 3


@pytest.mark.parametrize("end", [b"", b"\xff\xd9"])
@pytest.mark.parametrize(
    "command", ["dcmcjpeg +eb", "dcmcjpeg +e1", "dcmcjpeg +ee +bt", "dcmcjpls", "dcmcrle"]
)
def test_a_stream_that_is_cut_short_is_not_filled_in(tmp_path, command, end):
    path = recoded(dicom(tmp_path / "a", NOISE, "RGB", 8), command)
    assert pixels(path).shape == NOISE.shape
    with pytest.raises(ImageError, match="cut short"):
        decode(repack(path, stream_of(path)[:-200] + end))


def test_stray_bytes_are_passed_over_and_a_crash_costs_one_file(tmp_path):
    paths = [recoded(dicom(tmp_path / name, DEEP), "dcmcjpeg") for name in "abcd"]
    stream = stream_of(paths[0])
    repack(paths[1], stream.replace(b"\xff\xc4", b"\0\0\xff\xc4", 1))
    # GDCM aborts at a precision of 255 bits.
    repack(paths[2], re.sub(b"(?<=\xff\xc3\0\x0b).", b"\xff", stream, count=1))
    sound, stray, crashing, after = read_images(paths, Form(16))
    assert isinstance(crashing, ImageError)
    assert np.array_equal(stray, sound)
    assert np.array_equal(after, sound)


@needs_shared
@pytest.mark.parametrize("folder", ["adobe-jpeg", "rgb-jpeg", "long-palette", "lossless-crash"])
def test_both_files_of_a_reported_fault_give_one_picture(folder):
    first, second = map(pixels, (INPUTS / "faults" / folder).iterdir())
    assert np.array_equal(first, second)


@pytest.mark.parametrize(
    "elements",
    [
        {"SOPClassUID": uid.DigitalXRayImageStorageForProcessing},
        {"SOPClassUID": uid.DigitalMammographyXRayImageStorageForProcessing},
        {"PresentationIntentType": "FOR PROCESSING"},
    ],
)
def test_a_raw_radiograph_is_refused(tmp_path, elements):
    assert pixels(dicom(tmp_path / "a", DEEP, PresentationIntentType="FOR PRESENTATION")).any()
    with pytest.raises(ImageError, match="For Processing"):
        decode(dicom(tmp_path / "a", DEEP, **elements))
