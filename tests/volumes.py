"""Synthetic volumes as NIfTI and DICOM files."""

import nibabel
import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from tests.support import locum

_RECIPE = """
model = { backbone = "small", image_size = 32, bottleneck = [16, 16, 8], slicing.slices = 3 }
train = { steps = 40, batch_size = 8, learning_rate = 0.005 }
"""


def head(shape=(24, 24, 24), spacing=(4, 4, 4), cavity=12.0):
    """In RAS+, a hollow ball of 40 mm, with a bright spot to the right, in front and above."""
    x, y, z = np.ix_(
        *(s * (np.arange(n) - (n - 1) / 2) for n, s in zip(shape, spacing, strict=True))
    )

    def ball(radius, at=0):
        distance = np.sqrt((x - at) ** 2 + (y - at) ** 2 + (z - at) ** 2)
        return 1 / (1 + np.exp((distance - radius) / 2))

    voxels = 400 * ball(40) - 300 * ball(cavity) + 400 * ball(9, at=16)
    return nibabel.Nifti1Image(voxels.round().astype(np.int16), np.diag([*spacing, 1]))


def slices_of(volume, modality="MR", patient="P1"):
    """A data set for each step along the volume's last axis, by the standard's C.7.6.2.1.1."""
    affine = np.diag([-1, -1, 1, 1]) @ volume.affine
    across, down = np.linalg.norm(affine[:3, :2], axis=0)
    study, series, found = uid.generate_uid(), uid.generate_uid(), []
    for index, voxels in enumerate(np.asarray(volume.dataobj).T):
        one = Dataset()
        one.file_meta = FileMetaDataset()
        one.set_pixel_data(np.ascontiguousarray(voxels, np.int16), "MONOCHROME2", 16)
        one.SOPClassUID = uid.CTImageStorage if modality == "CT" else uid.MRImageStorage
        one.Modality, one.PatientID, one.PatientName = modality, patient, "Test^Volume"
        one.StudyInstanceUID, one.SeriesInstanceUID = study, series
        one.ImagePositionPatient = (affine @ [0, 0, index, 1])[:3].round(4).tolist()
        one.ImageOrientationPatient = (affine[:3, :2] / [across, down]).T.ravel().round(6).tolist()
        one.PixelSpacing = [round(float(down), 4), round(float(across), 4)]
        found.append(one)
    return found


def write_series(folder, slices):
    """Under names and numbers that are not in the slices' order."""
    folder.mkdir(parents=True, exist_ok=True)
    for one, number in zip(slices, np.random.default_rng(0).permutation(len(slices)), strict=True):
        one.InstanceNumber = int(number)
        one.save_as(folder / f"{one.SeriesInstanceUID[-6:]}-{number}.dcm", enforce_file_format=True)
    return folder


def train_model(root):
    """On class folders of series, whose cavities are narrow or wide."""
    random = np.random.default_rng(0)
    for number in range(36):
        name, cavity = [("narrow", 7), ("wide", 24)][number % 2]
        volume = head((24, 24, 8), (4, 4, 12), cavity + random.uniform(-2, 2))
        write_series(root / f"data/{name}/p{number}", slices_of(volume, patient=f"p{number}"))
    (root / "recipe.toml").write_text(_RECIPE)
    bundle = root / "model.safetensors"
    locum("train", root / "data", "--config", root / "recipe.toml", "--out", bundle)
    locum("export", bundle, "--out", root / "model.onnx")
