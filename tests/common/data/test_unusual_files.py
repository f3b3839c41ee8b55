"""Image files that bend a standard, or whose header understates their cost."""

import io
import resource
import struct
import subprocess
import sys
import zlib

import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom import Dataset, encaps, uid

from locum.common.data.errors import ImageError
from locum.common.data.folders import list_images
from locum.common.data.images import decode
from tests.common.data.test_forms import INPUTS, dicom, item, pixels
from tests.support import needs_shared

GREY = np.arange(256).reshape(16, 16)
DEEP = np.rint(GREY * 4095 / 255).astype(np.uint16)
COLOUR = np.dstack([GREY, GREY.T, 255 - GREY]).astype(np.uint8)
IDENTITY = np.arange(4096, dtype="<u2")


def table(descriptor, data):
    entry = Dataset()
    entry.add_new("LUTDescriptor", "US", descriptor)
    entry.add_new("LUTData", "OW" if isinstance(data, bytes) else "US", data)
    return [entry]


def voi(descriptor, entries):
    return {"VOILUTSequence": table(descriptor, entries.tobytes())}


HEADERS = {
    "12 bits declared as 16": voi([4096, 0, 16], IDENTITY),
    "16 bits declared as 12": voi([4096, 0, 12], IDENTITY * 16),
    "8 bits in words": voi([4096, 0, 8], IDENTITY >> 4),
    "8 bits packed": voi([4096, 0, 8], (IDENTITY >> 4).astype(np.uint8)),
    "entries as numbers": {"VOILUTSequence": table([4096, 0, 12], IDENTITY.tolist())},
    "a start below zero": {**voi([4096, 2**16 - 1024, 12], IDENTITY), "RescaleIntercept": -1024},
    "a high start": {**voi([4096, 40000, 12], IDENTITY), "RescaleIntercept": 40000},
    "an empty table": {"VOILUTSequence": item(LUTDescriptor=None), "ModalityLUTSequence": item()},
    "a modality table of 12 bits": {
        "ModalityLUTSequence": table([4096, 0, 12], IDENTITY.tobytes())
    },
    "an empty rescale": {"RescaleSlope": None, "RescaleIntercept": None, "NumberOfFrames": None},
    "a slope of 0": {"RescaleSlope": 0, "RescaleIntercept": 0},
    "a narrow window": {"RescaleSlope": 0.0001, "WindowCenter": 0.20475, "WindowWidth": 0.4095},
    "a window of 1": {"RescaleSlope": 0.0002442, "WindowCenter": 0.5, "WindowWidth": 1},
}


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
@pytest.mark.parametrize("name", HEADERS)
def test_a_bent_header_gives_the_picture(tmp_path, name, syntax):
    found = pixels(dicom(tmp_path / "a", DEEP, syntax=syntax, **HEADERS[name]))
    assert np.abs(found[..., 0] - GREY).max() <= 1


def test_a_decimal_comma_is_read_and_other_text_is_refused_by_its_tag(tmp_path):
    whole = dicom(tmp_path / "a", DEEP, WindowCenter="1024.0", WindowWidth="2048.0").read_bytes()
    expected = pixels(tmp_path / "a")
    assert np.array_equal(decode(tmp_path, content=whole.replace(b"2048.0", b"2048,0")), expected)
    for text in (b"2,048 ", b"wide  ", b"nan   "):
        with pytest.raises(ImageError, match="WindowWidth"):
            decode(tmp_path, content=whole.replace(b"2048.0", text))


def test_a_window_that_shows_nothing_is_refused(tmp_path):
    with pytest.raises(ImageError, match="WindowCenter"):
        decode(dicom(tmp_path / "a", DEEP, WindowCenter=30000, WindowWidth=100))


def test_unsigned_padding_is_read_with_the_pixels_sign(tmp_path):
    values = np.where(GREY == 100, -2000, GREY).astype(np.int16)
    dataset = pydicom.dcmread(dicom(tmp_path / "a", values))
    dataset.add_new("PixelPaddingValue", "US", 2**16 - 2000)
    dataset.save_as(tmp_path / "a")
    assert np.array_equal(pixels(tmp_path / "a")[..., 0], values.clip(0))


@pytest.mark.parametrize("kind", [uid.SegmentationStorage, uid.RTDoseStorage])
def test_a_mask_or_a_dose_is_no_image(tmp_path, kind):
    path = dicom(tmp_path / "a.dcm", DEEP, SOPClassUID=kind)
    assert list_images(tmp_path) == []
    with pytest.raises(ImageError, match="holds no image"):
        decode(path)


SYNTAXES = {"JPEG": uid.JPEGBaseline8Bit, "JPEG2000": uid.JPEG2000Lossless}


def compressed(path, kind, frames=1, offsets=True, **elements):
    Image.fromarray(COLOUR).save(stream := io.BytesIO(), kind, quality=98, subsampling=0)
    dataset = pydicom.dcmread(dicom(path, COLOUR, "YBR_FULL" if kind == "JPEG" else "RGB", 8))
    dataset.PixelData = encaps.encapsulate([stream.getvalue()] * frames, 2, offsets)
    dataset["PixelData"].VR = "OB"
    dataset.file_meta.TransferSyntaxUID = SYNTAXES[kind]
    dataset.update(elements)
    dataset.save_as(path)
    return path


@pytest.mark.parametrize("kind", SYNTAXES)
def test_the_stream_governs_the_order_of_the_colours(tmp_path, kind):
    assert (
        np.abs(pixels(compressed(tmp_path / "a", kind, PlanarConfiguration=1)) - COLOUR).mean() < 2
    )


@pytest.mark.parametrize("kind", SYNTAXES)
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"Rows": 8, "Columns": 8}, r"compressed picture are \(16, 16, 3\)"),
        ({"Rows": 8, "Columns": 32}, "compressed picture"),
        ({"frames": 3}, "several frames"),
        ({"frames": 3, "offsets": False}, "several frames"),
    ],
)
def test_a_stream_that_belies_its_header_is_never_decoded(
    tmp_path, monkeypatch, kind, options, cause
):
    path = compressed(tmp_path / "a", kind, **options)
    monkeypatch.delattr(Image, "open")
    with pytest.raises(ImageError, match=cause):
        decode(path)


def deep_colour(bits):
    return np.rint(COLOUR * ((2**bits - 1) / 255)).astype(np.uint16)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("planes", [False, True])
@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"byteorder": ">"}])
def test_a_tiff_of_deep_colour_gives_the_picture(tmp_path, bits, planes, options):
    values = deep_colour(bits).transpose(2, 0, 1) if planes else deep_colour(bits)
    layout = "separate" if planes else "contig"
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb", planarconfig=layout, **options)
    assert np.array_equal(pixels(tmp_path / "a.tif"), COLOUR)


def png(width, height, depth, colour_type, rows):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = (header, b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows), 1), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )


def test_a_png_of_deep_colour_gives_the_picture_and_a_dark_one_stays_dark(tmp_path):
    for values, expected in (
        (deep_colour(12), COLOUR),
        (COLOUR // 8 * np.uint16(257), COLOUR // 8),
    ):
        content = png(16, 16, 16, 2, (row.astype(">u2").tobytes() for row in values))
        assert np.array_equal(decode(tmp_path, content=content), expected)


@pytest.mark.parametrize(
    ("values", "expected"),
    [(GREY * 4.0, GREY), (GREY - 99, GREY), ((COLOUR / 255).astype(np.float32), COLOUR)],
)
def test_a_tiff_of_wide_numbers_gives_the_picture_upright(tmp_path, values, expected):
    tifffile.imwrite(
        tmp_path / "a.tif",
        np.rot90(values),
        photometric="rgb" if values.ndim == 3 else "minisblack",
        extratags=[(274, "H", 1, 6)],
    )
    assert (pixels(tmp_path / "a.tif") == np.atleast_3d(expected)).all()


def test_a_tiff_that_inflates_past_its_size_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((99, 99)), compression="zlib")
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+b") as tiff:
        tiff.pages.first.tags["ImageWidth"].overwrite(2)
    with pytest.raises(ImageError, match="more pixels than its header"):
        decode(tmp_path / "a.tif")


def test_a_thin_picture_is_refused_before_it_is_decoded(tmp_path):
    with pytest.raises(ImageError, match="a side"):
        decode(tmp_path, content=png(1, 70_000_000, 8, 0, []))


@needs_shared
@pytest.mark.parametrize("folder", ["grey", "colour"])
def test_the_reported_faults_give_their_reference(folder):
    expected = pixels(INPUTS / "faults" / folder / "reference.png")
    for path in list_images(INPUTS / "faults" / folder):
        error = np.abs(pixels(path) - expected)[4:]  # One has four rows of padding.
        assert error.mean() < 3 if "jpeg" in path.name else error.max() == 0, path.name


def test_a_deep_picture_at_the_limit_is_read_within_a_gigabyte(tmp_path):
    row = np.arange(8900, dtype=">u2").tobytes()
    (tmp_path / "a.png").write_bytes(png(8900, 8900, 16, 0, [row] * 8900))
    script = (
        "from locum.common.data.images import Form, read_image\n"
        "assert read_image('a.png', Form(2))[0, 0, 0] in range(70, 85)"
    )
    subprocess.run(
        [sys.executable, "-P", "-c", script],
        cwd=tmp_path,
        env={"OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30)),
        check=True,
    )
