"""What tells a repeated image from a corrected one, and from another picture under its UID."""

import hashlib
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image
from pydicom import Dataset, uid

from locum.common.data.dicom import frames_in, read_values
from locum.common.data.dicom_grey import display
from locum.common.data.dicom_stacks import read_frames
from locum.common.record import Record

_FILING = (
    *("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("StudyInstanceUID", "AccessionNumber", "StudyID", "SeriesInstanceUID"),
)
_LOSSY = (
    *(uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless),
    *(uid.JPEG2000, uid.HTJ2K),
)
# Lossy compression hardly moves the mean of a JPEG block, and so a thumbnail's pixel is no less.
_BLOCK, _THUMBNAIL_SIDE, _TOLERANCE = 8, 32, 8  # pixels, pixels, and levels of 255


def filing(header: Dataset) -> str:
    """A digest of the patient, study and series that an image is filed under."""
    values = [str(header.get(name) or "").strip(" ^") for name in _FILING]
    return hashlib.sha256(ascii(values).encode()).hexdigest()


class Fingerprint(Record):
    filing: str
    syntax: str
    shape: tuple[int, ...]
    values: str  # a digest of the decoded pixels
    is_exact: bool  # whether every encoding of this picture decodes to the same values
    thumbnail: str  # in hexadecimal

    @classmethod
    def of(cls, image: Dataset, path: Path) -> Self:
        """Decodes the image, and so raises if it cannot be read."""
        syntax = image.file_meta.TransferSyntaxUID
        if frames_in(image, path) > 1:
            volume = read_frames(image, path)
            values, shown = volume.values, volume.picture(len(volume) // 2)
        else:
            values = read_values(image, path)
            shown = Image.fromarray(values if values.ndim == 3 else display(values, image, path))
        width, height = (min(_THUMBNAIL_SIDE, max(1, side // _BLOCK)) for side in shown.size)
        canonical = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
        is_rounded = image.PhotometricInterpretation.startswith("YBR_FULL")
        return cls(
            filing=filing(image),
            syntax=syntax,
            shape=values.shape,
            values=hashlib.sha256(canonical.data).hexdigest(),
            is_exact=syntax not in _LOSSY and not is_rounded,
            thumbnail=shown.resize((width, height), Image.Resampling.BOX).tobytes().hex(),
        )

    def has_picture_of(self, other: Self) -> bool:
        """A PACS may compress or decompress an image between two sendings."""
        if self.shape != other.shape:
            return False
        if self.syntax == other.syntax or (self.is_exact and other.is_exact):
            return self.values == other.values
        pairs = zip(bytes.fromhex(self.thumbnail), bytes.fromhex(other.thumbnail), strict=True)
        return self.values == other.values or all(abs(a - b) <= _TOLERANCE for a, b in pairs)

    def corrects(self, other: Self) -> bool:
        """Whether the same picture is now filed elsewhere, or shown through another window."""
        is_redrawn = self.values == other.values and self.thumbnail != other.thumbnail
        return self.filing != other.filing or is_redrawn
