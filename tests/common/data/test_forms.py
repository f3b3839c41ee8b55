"""Every form of image file, with the outcome that it must have."""

import csv
import subprocess
import sys

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import Dataset, uid

from locum.common.data import limits
from locum.common.data.errors import ImageError
from locum.common.data.folders import list_images
from locum.common.data.form import Form
from locum.common.data.images import decode, read_image
from tests.support import SHARED, needs_shared

INPUTS = SHARED / "inputs"
RAMP = np.arange(16, dtype=np.uint16).reshape(4, 4)


def pixels(path):
    return np.asarray(decode(path)).astype(int)


def dicom(path, values, photometric="MONOCHROME2", bits=16, syntax=None, **elements):
    dataset = Dataset()
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(values, photometric, bits)
    dataset.update(elements)
    dataset.file_meta.TransferSyntaxUID = syntax or uid.ExplicitVRLittleEndian
    dataset.save_as(path, enforce_file_format=True)
    return path


def item(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return [dataset]


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    out = tmp_path_factory.mktemp("forms")
    maker = SHARED / "tools/make_image_forms.py"
    subprocess.run([sys.executable, maker, INPUTS / "photos/ISIC_0024315.jpg", out], check=True)
    return out


@needs_shared
@pytest.mark.parametrize(
    ("folder", "reference", "measure", "limit"),
    [
        ("same_colour", "same_colour", np.max, 0),
        ("near_colour", "same_colour", np.mean, 3),
        ("same_grey", "same_grey", np.max, 0),
    ],
)
def test_every_form_gives_the_reference(forms, folder, reference, measure, limit):
    expected = np.asarray(Image.open(forms / reference / "reference.png").convert("RGB"))
    files = list_images(forms / folder)
    assert set(files) == set((forms / folder).iterdir())
    errors = {path.name: measure(np.abs(pixels(path) - expected)) for path in files}
    assert max(errors.values()) <= limit, errors


@needs_shared
def test_other_files_are_passed_over_and_broken_ones_are_named(forms):
    assert list_images(forms / "not_images") == []
    causes = ["million pixels", "empty", "not a JPEG", "truncated"]
    for path, cause in zip(list_images(forms / "broken"), causes, strict=True):
        with pytest.raises(ImageError) as raised:
            read_image(path, Form(32))
        assert cause in raised.value.cause


@needs_shared
def test_the_public_dicom_files():
    index = list(csv.DictReader((INPUTS / "dicom/INDEX.csv").read_text().splitlines()))
    assert {path.name for path in list_images(INPUTS / "dicom")} == {row["file"] for row in index}
    read = {}
    for row in index:
        path = INPUTS / "dicom" / row["file"]
        if row["frames"] != "1":
            with pytest.raises(ImageError, match="several frames"):
                read_image(path, Form(32))
        else:
            read[path.stem] = pixels(path)
            assert read[path.stem].shape == (int(row["rows"]), int(row["columns"]), 3)
    assert len(read) == 26
    assert len({image.tobytes() for name, image in read.items() if name.startswith("MR_")}) == 1
    for name in ("SC_rgb_rle_16bit", "SC_ybr_full_uncompressed", "SC_ybr_full_422_uncompressed"):
        assert np.abs(read[name] - read["SC_rgb_jpeg_gdcm"]).mean() < 3
    # IHE's two display tests show the same pattern, each through another table.
    assert np.corrcoef(read["mlut_18"].ravel(), read["vlut_04"].ravel())[0, 1] > 0.98

    chest = pydicom.dcmread(INPUTS / "dicom/RG1_J2KI.dcm")
    shown = (chest.pixel_array - (chest.WindowCenter - 0.5)) / (chest.WindowWidth - 1) + 0.5
    assert np.abs(read["RG1_J2KI"][..., 0] - 255 * (1 - shown.clip(0, 1))).max() < 0.51
    scan = pydicom.dcmread(INPUTS / "dicom/examples_palette.dcm")
    blues = np.frombuffer(scan.BluePaletteColorLookupTableData, "<u2")
    assert np.abs(read["examples_palette"][..., 2] - blues[scan.pixel_array] / 257).max() < 0.51


@needs_shared
def test_a_missing_decoder_is_named_with_its_install_line():
    script = (
        "import sys, pathlib; sys.modules.update(gdcm=None, pylibjpeg=None, libjpeg=None)\n"
        "from locum.common.data.images import decode; decode(pathlib.Path(sys.argv[1]))"
    )
    command = [sys.executable, "-P", "-c", script, INPUTS / "dicom/JPEG-LL.dcm"]
    assert (
        'pip install "locum[dicom]"'
        in subprocess.run(command, capture_output=True, text=True).stderr
    )


def test_an_enhanced_images_rescale_and_window_are_found(tmp_path):
    groups = item(
        PixelValueTransformationSequence=item(RescaleSlope=10, RescaleIntercept=-100),
        FrameVOILUTSequence=item(WindowCenter=0, WindowWidth=100, VOILUTFunction="LINEAR_EXACT"),
    )
    found = pixels(dicom(tmp_path / "a", RAMP, SharedFunctionalGroupsSequence=groups))[..., 0]
    assert np.abs(found - 255 * ((RAMP - 5.0) / 10).clip(0, 1)).max() < 0.51


def test_padding_does_not_flatten_the_picture(tmp_path):
    values = np.where(RAMP == 0, 0, RAMP + 3000).astype(np.uint16)
    path = dicom(tmp_path / "a", values)
    dataset = pydicom.dcmread(path)
    dataset.add_new("PixelPaddingValue", "US", 0)
    dataset.save_as(path)
    assert pixels(path)[..., 0].ravel()[[0, 1, 8, 15]].tolist() == [0, 0, 128, 255]


def test_limits_hold_before_decoding(tmp_path, monkeypatch):
    with pytest.raises(ImageError, match="million pixels"):
        decode(dicom(tmp_path / "a", RAMP, Rows=60000, Columns=60000))
    deflated = uid.DeflatedExplicitVRLittleEndian
    path = dicom(tmp_path / "b", np.zeros((1000, 1000), np.uint16), syntax=deflated)
    assert pixels(path).shape == (1000, 1000, 3)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 2**20)
    with pytest.raises(ImageError, match="larger than 1 MB"):
        decode(path)


def test_a_dicom_image_that_is_cut_short_is_named_and_not_passed_over(tmp_path):
    whole = dicom(tmp_path / "1.2.840.1", RAMP).read_bytes()
    for length in (len(whole) - 8, len(whole) - 120):
        (tmp_path / "1.2.840.1").write_bytes(whole[:length])
        [path] = list_images(tmp_path)
        with pytest.raises(ImageError):
            decode(path)


@pytest.mark.parametrize("name", ["a.tif", "a.webp", "a.png"])
def test_several_frames_are_refused(tmp_path, name):
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    first.save(tmp_path / name, save_all=True, append_images=[second])
    with pytest.raises(ImageError, match="several frames"):
        decode(tmp_path / name)
