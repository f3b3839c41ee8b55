"""Palettes of every size and packing."""

import numpy as np
import pydicom
import pytest
from pydicom import uid

from locum.common.data.errors import ImageError
from locum.common.data.images import decode
from tests.common.data.test_forms import dicom, pixels
from tests.common.pacs.dcmtk import run


def paletted(path, indices, descriptor, tables, kind=""):
    dataset = pydicom.dcmread(dicom(path, np.atleast_2d(indices)))
    dataset.PhotometricInterpretation = "PALETTE COLOR"
    for colour, table in zip(("Red", "Green", "Blue"), tables, strict=True):
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", descriptor)
        dataset.add_new(f"{kind}{colour}PaletteColorLookupTableData", "OW", table.tobytes())
    dataset.save_as(path)
    return path


@pytest.mark.parametrize("count", [3, 256, 1023, 1024, 2**16])
@pytest.mark.parametrize(
    ("bits", "dtype", "scale"),
    [(8, "u1", 1), (8, "<u2", 1), (8, "<u2", 256), (16, "<u2", 257), (16, "<u2", 1)],
)
def test_a_palette_gives_its_colours(tmp_path, count, bits, dtype, scale):
    colours = np.random.default_rng(0).integers(0, 256, (count, 3))
    first = 5 if count < 2**16 else 0
    indices = np.linspace(0, min(count + 9, 2**16 - 1), 64).astype(np.uint16)
    tables = (colours.T * scale).astype(dtype)
    path = paletted(tmp_path / "a", indices, [count % 2**16, first, bits], tables)
    expected = colours[(indices.astype(int) - first).clip(0, count - 1)]
    assert np.array_equal(pixels(path)[0], expected)


@pytest.mark.parametrize(("bits", "dtype", "scale"), [(8, "u1", 1), (16, "<u2", 256)])
def test_a_palette_is_the_same_in_either_byte_order(tmp_path, bits, dtype, scale):
    tables = (np.random.default_rng(0).integers(0, 256, (3, 512)) * scale).astype(dtype)
    path = paletted(tmp_path / "a", np.arange(512, dtype=np.uint16), [512, 0, bits], tables)
    run("dcmconv", "+tb", path, big := tmp_path / "b")
    assert pydicom.dcmread(big).file_meta.TransferSyntaxUID == uid.ExplicitVRBigEndian
    assert np.array_equal(pixels(big), pixels(path))


def test_a_dark_picture_stays_dark(tmp_path):
    tables = [np.arange(256, dtype="<u2") * 257] * 3
    path = paletted(tmp_path / "a", np.arange(8, dtype=np.uint16), [256, 0, 16], tables)
    assert pixels(path)[0, :, 0].tolist() == list(range(8))


def test_signed_indices_start_below_zero(tmp_path):
    indices, tables = np.arange(-128, 128, dtype=np.int16), [np.arange(256, dtype="u1")] * 3
    path = paletted(tmp_path / "a", indices, [256, 2**16 - 128, 8], tables)
    assert pixels(path)[0, :, 0].tolist() == list(range(256))


@pytest.mark.parametrize(
    ("bits", "dtype", "scale"), [(8, "u1", 1), (8, "<u2", 1), (16, "<u2", 257)]
)
def test_a_segmented_palette_is_expanded(tmp_path, bits, dtype, scale):
    offset = [4, 0, 0, 0] if dtype == "u1" else [8, 0]  # of the second segment, in bytes
    segments = [0, 2, 9 * scale, 0, 1, 3, 240 * scale, 0, 1, 30 * scale, 2, 2, *offset]
    expected = [9, 0, 80, 160, 240, 30, 100, 170, 240, 30]
    tables, indices = [np.array(segments, dtype)] * 3, np.arange(10, dtype=np.uint16)
    path = paletted(tmp_path / "a", indices, [10, 0, bits], tables, "Segmented")
    assert pixels(path)[0, :, 1].tolist() == expected


@pytest.mark.parametrize(
    "segments",
    [
        [0, 1, 7],
        [0, 9, 7],
        [0, 1, 7, 3, 1, 1],
        [0, 1, 7, 2, 1, 6, 0],
        [0, 1, 7, *[1, 60000, 9] * 99],
    ],
    ids=["too few", "cut short", "unknown", "a loop", "too many"],
)
def test_a_damaged_segmented_palette_is_refused(tmp_path, segments):
    tables, indices = [np.array(segments, "<u2")] * 3, np.arange(2, dtype=np.uint16)
    with pytest.raises(ImageError, match="PaletteColorLookupTable"):
        decode(paletted(tmp_path / "a", indices, [2, 0, 16], tables, "Segmented"))
