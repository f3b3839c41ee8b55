"""The volume models of earlier releases read NIfTI as a sheet of slices."""

import hashlib

import nibabel
import numpy as np
import pytest

from locum.common.data.errors import ImageError
from locum.common.data.form import Form
from locum.common.data.images import read_image
from locum.common.method.settings import Architecture
from locum.simulations.synthetic_volumes import Scanner, draw_volume

FORM = Form(256, volumes=True)


def drawn(axes="RAS"):
    return draw_volume("mild", Scanner((), axes), np.random.default_rng(0))


def read(volume, path):
    nibabel.save(volume, path)
    return read_image(path, FORM)


@pytest.mark.parametrize("axes", ["LPS", "ASL", "IRP"])
def test_a_volume_reads_the_same_however_its_axes_are_stored(axes, tmp_path):
    assert nibabel.aff2axcodes(drawn(axes).affine) == tuple(axes)
    assert (read(drawn(axes), tmp_path / "a.nii.gz") == read(drawn(), tmp_path / "b.nii")).all()


def test_the_pixels_are_those_that_0_2_0_gave():
    voxels = (np.arange(20 * 24 * 28).reshape(20, 24, 28) ** 2 % 251).astype(np.int16)
    content = nibabel.Nifti1Image(voxels, np.diag([-1, 2, 3, 1])).to_bytes()
    form = Architecture(image_size=64, volumes=True).form  # A stored model names no slicing.
    assert hashlib.sha256(read_image("a", form, content)).hexdigest()[:16] == "1b5ab1d989dceef7"


def test_the_last_tile_shows_the_top_with_the_patients_right_on_the_right(tmp_path):
    voxels = np.zeros((64, 64, 64), np.float32)
    voxels[48:, 48:, 60:] = 1  # right, front, top
    sheet = read(nibabel.Nifti1Image(voxels, np.eye(4)), tmp_path / "a.nii")
    assert sheet[192:208, 240:].min() > 100
    assert not sheet[:128].any()
    assert not sheet[210:].any()
    assert not sheet[:, 192:238].any()


def test_nifti_2_and_a_fourth_axis_of_one_change_nothing(tmp_path):
    volume = drawn()
    other = nibabel.Nifti2Image(volume.get_fdata()[..., None], volume.affine)
    assert (read(other, tmp_path / "A.NII") == read(volume, tmp_path / "b.nii")).all()


def test_a_cut_off_volume_is_refused(tmp_path):
    (tmp_path / "a.nii").write_bytes(drawn().to_bytes()[:-1000])
    with pytest.raises(ImageError):
        read_image(tmp_path / "a.nii", FORM)


def test_an_offset_of_zero_means_the_end_of_the_header(tmp_path):
    voxels = np.random.default_rng(0).integers(0, 999, (8, 8, 8), np.int16)
    content = bytearray(nibabel.Nifti1Image(voxels, np.eye(4)).to_bytes())
    expected = read_image(tmp_path, FORM, bytes(content))
    content[108:112] = bytes(4)
    assert np.array_equal(read_image(tmp_path, FORM, bytes(content)), expected)


def test_a_thin_volume_is_refused_before_it_grows_to_the_slabs(tmp_path):
    header = nibabel.Nifti1Image(np.zeros((2, 2, 2), np.uint8), np.eye(4)).header
    header.set_data_shape((6000, 6000, 2))
    with pytest.raises(ImageError, match="million pixels"):
        read_image(tmp_path, FORM, header.binaryblock)
