"""NIfTI files, DICOM series and files of several frames, each as one case."""

import copy

import nibabel
import numpy as np
import pydicom
import pytest
from nibabel.orientations import axcodes2ornt, ornt_transform
from PIL import Image
from pydicom import Dataset

from locum.common.data.errors import ImageError
from locum.common.data.folders import list_images
from locum.common.data.form import Form, Slicing
from locum.common.data.images import decode, read_image, read_volume
from locum.common.data.series import as_cases
from tests.support import SHARED, needs_shared
from tests.volumes import head, slices_of, write_series

FORM = Form(32, Slicing(slices=4, plane="axial", width_mm=120))


def read(volume, form=FORM):
    return read_image("a.nii", form, volume.to_bytes()).astype(int)


def stored_as(volume, axes):
    return volume.as_reoriented(ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(axes)))


@pytest.mark.parametrize("axes", ["LPS", "ASL", "IRP"])
def test_a_volume_reads_the_same_in_any_format_and_order_of_axes(axes, tmp_path):
    volume = head((20, 24, 32), (5, 4, 3))
    stored, expected = stored_as(volume, axes), read(volume)
    nibabel.save(
        nibabel.Nifti2Image(stored.get_fdata()[..., None], stored.affine), tmp_path / "a.nii.gz"
    )
    series = write_series(tmp_path / "series", slices_of(stored))
    assert abs(read_image(tmp_path / "a.nii.gz", FORM) - expected).max() <= 1
    assert abs(read_image(series, FORM) - expected).max() <= 1
    uploaded = [path.read_bytes() for path in series.iterdir()]
    assert (read_image("upload", FORM, uploaded + uploaded[:2]) == read_image(series, FORM)).all()


def test_slices_go_from_foot_to_head_with_the_patients_right_on_the_left():
    slab, row, column, _ = np.unravel_index(read(head()).argmax(), FORM.shape)
    assert (slab, row // 16, column // 16) == (2, 0, 0)


def test_a_body_keeps_its_size_and_shape_whatever_the_voxels_and_the_air_around_it():
    fine, coarse = read(head((48, 48, 48), (2, 2, 2))), read(head((60, 24, 20), (3, 4, 5)))
    assert abs(fine - coarse).mean() < 3
    smaller = nibabel.Nifti1Image(head().dataobj, np.diag([2, 2, 2, 1]))
    assert (read(smaller) > 60).sum() / (fine > 60).sum() == pytest.approx(1 / 4, abs=0.04)


def test_ct_is_seen_in_hounsfield_units_whatever_each_slices_scale(tmp_path):
    units = np.full((24, 24, 24), -1000, np.int16)
    units[4:20, 4:20] = 60
    volume = nibabel.Nifti1Image(units, np.diag([4, 4, 4, 1]))
    slices = slices_of(volume, "CT")
    for number, one in enumerate(slices):
        one.RescaleSlope, one.RescaleIntercept = 2, -1024 - 2 * number
        one.PixelData = ((one.pixel_array - int(one.RescaleIntercept)) // 2).tobytes()
        one.WindowCenter, one.WindowWidth = 10 * number, 1500
    expected = [round(255 * share) for share in (1060 / 2000, 220 / 400, 60 / 80)]
    for pixels in (read(volume), read_image(write_series(tmp_path, slices), FORM)):
        assert (pixels[:, 16, 16] == expected).all()
        assert not pixels[:, 0, 0].any()


def test_thick_slices_after_thin_ones_keep_their_places(tmp_path):
    slices = slices_of(head((24, 24, 48), (4, 4, 2)))
    for place, one in enumerate(slices):
        one.SliceThickness = 2 if place < 24 else 4
    series = write_series(tmp_path, slices[:24] + slices[24::2])
    assert abs(read_image(series, FORM) - read(head())).mean() < 4


def test_an_enhanced_file_is_the_volume_of_its_frames(tmp_path):
    slices = slices_of(head())[::-1]
    whole = copy.deepcopy(slices[0])
    whole.set_pixel_data(np.stack([one.pixel_array for one in slices]), "MONOCHROME2", 16)
    whole.PerFrameFunctionalGroupsSequence = [Dataset() for _ in slices]
    for groups, one in zip(whole.PerFrameFunctionalGroupsSequence, slices, strict=True):
        groups.PlanePositionSequence = [Dataset()]
        groups.PlanePositionSequence[0].ImagePositionPatient = one.ImagePositionPatient
    whole.compress(pydicom.uid.RLELossless)
    whole.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    assert abs(read_image(tmp_path / "a.dcm", FORM) - read(head())).max() <= 1


def spoil(how, folder):
    slices = slices_of(head())
    write_series(folder, slices[:9] + slices[10:] if how == "missing" else slices)
    first = min(folder.iterdir())
    if how == "mixed":
        write_series(folder, slices_of(head())[:5])
    if how == "echoes":
        slices[0].SOPInstanceUID = pydicom.uid.generate_uid()
        slices[0].save_as(folder / "echo.dcm", enforce_file_format=True)
    if how in ("cut short", "emptied"):
        first.write_bytes(first.read_bytes()[: -100 if how == "cut short" else 0])


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("missing", "a slice is missing: slices 9 and 10 of the 23 lie 8 mm apart"),
        ("mixed", "2 series are mixed here, of 24 and 5 slices"),
        ("echoes", "several slices lie in one place"),
        ("cut short", r"the slice \d+-0.dcm cannot be read"),
        ("emptied", r"the slice \d+-0.dcm cannot be read: the file is empty"),
    ],
)
def test_a_spoilt_series_is_one_case_with_its_cause(how, cause, tmp_path):
    spoil(how, tmp_path)
    assert list(as_cases(list_images(tmp_path), volumes=True)) == [tmp_path]
    with pytest.raises(ImageError, match=cause):
        read_image(tmp_path, FORM)


def test_only_whole_series_of_slices_are_taken_for_volumes(tmp_path):
    radiographs = slices_of(head())[:4]
    for one in radiographs:
        del one.ImagePositionPatient
    write_series(tmp_path / "radiographs", radiographs)
    write_series(tmp_path / "key slices", [slices_of(head())[n] for n in range(4)])
    write_series(tmp_path / "series", slices_of(head()))
    counts = {f.name: len(list(as_cases(list_images(f), None))) for f in tmp_path.iterdir()}
    assert counts == {"radiographs": 4, "key slices": 4, "series": 1}
    assert len(list(as_cases(list_images(tmp_path / "series"), volumes=False))) == 24


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (nibabel.Nifti1Image(np.ones((8, 8, 8, 2)), np.eye(4)).to_bytes(), "not one grey 3-D"),
        (nibabel.Nifti1Image(np.ones((8, 8, 8)), None).to_bytes(), "orientation"),
        (head().to_bytes()[:-1000], "cut short"),
        (head().to_bytes()[:42] + 3 * b"\0\x10" + head().to_bytes()[48:], "million voxels"),
    ],
    ids=["4-D", "no orientation", "cut short", "huge"],
)
def test_a_nifti_file_in_doubt_is_refused(content, cause):
    with pytest.raises(ImageError, match=cause):
        read_image("a.nii", FORM, content)


def test_volumes_and_pictures_are_never_taken_for_each_other(tmp_path):
    nibabel.save(head(), tmp_path / "a.nii")
    Image.new("L", (64, 64)).save(tmp_path / "b.png")
    [one, *_] = write_series(tmp_path / "c", slices_of(head())).iterdir()
    for name, form in {"a.nii": Form(64), "b.png": FORM, "c": Form(64), one: FORM}.items():
        with pytest.raises(ImageError, match="this model"):
            read_image(tmp_path / name, form)


@needs_shared
def test_a_real_series_and_a_real_loop_keep_their_order():
    folder = SHARED / "inputs/series/series"
    volume = read_volume(folder)
    assert (len(volume), volume.plane, decode(folder).size) == (10, "sagittal", (460, 512))
    for index, path in enumerate(sorted(folder.iterdir())):  # from the patient's right to the left
        assert (volume.values[::-1, :, index] == pydicom.dcmread(path).pixel_array).all()
    loop = SHARED / "inputs/dicom/examples_ybr_color.dcm"
    frames = pydicom.dcmread(loop).pixel_array.astype(int)
    assert abs(read_volume(loop).values - frames).max() <= 4
    assert read_image(loop, FORM).shape == FORM.shape
