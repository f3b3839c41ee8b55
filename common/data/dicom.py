"""DICOM pixels as a display would show them. Sections are those of the standard's part 3."""

import warnings
import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, dcmread, pixels, uid
from pydicom.filereader import read_dataset, read_preamble

from locum.common.data import limits
from locum.common.data.depth import Values, bands, to_bytes
from locum.common.data.dicom_decoders import decode_pixels
from locum.common.data.dicom_grey import display, functional_group, number
from locum.common.data.dicom_streams import COLOUR_MODELS
from locum.common.data.dicom_tables import read_palette
from locum.common.data.errors import ImageError
from locum.common.data.limits import check_length, check_shape, inflated_length

# Its warnings are of tags that do not matter here, and can quote a patient's details.
warnings.filterwarnings("ignore", module="pydicom")

RAW = 'a raw "For Processing" image, which is not fit to be seen. Use the one "For Presentation"'
# Classes with rows and columns that are no picture of the patient: segmentations and their kin,
# radiotherapy doses and MR spectra.
_NOT_PICTURES = tuple(f"1.2.840.10008.5.1.4.1.1.{kind}." for kind in ("66", "481.2", "4.2"))
_REQUIRED = ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "PhotometricInterpretation")


def read_header(file: BinaryIO) -> Dataset:
    return read_dicom(file, Path(), stop_before_pixels=True)


def holds_no_image(header: Dataset) -> bool:
    """True of a report, a DICOMDIR, a mask or a dose, and not of an image that is cut short."""
    kind = _sop_class(header)
    if f"{kind}.".startswith(_NOT_PICTURES) or header.get("Modality") in ("SEG", "RTDOSE"):
        return True
    return bool(kind) and "Rows" not in header and "Image Storage" not in kind.name


def frames_in(header: Dataset, path: Path) -> int:
    return int(number(header, "NumberOfFrames", path) or 1)


def has_position(header: Dataset) -> bool:
    return bool(functional_group(header, "PlanePositionSequence").get("ImagePositionPatient"))


def is_slice(header: Dataset) -> bool:
    """Whether it is one cut through the patient, and no scout view from which a scan is planned."""
    is_cut = has_position(header) and "LOCALIZER" not in (header.get("ImageType") or ())
    return is_cut and frames_in(header, Path()) == 1 and not holds_no_image(header)


def is_raw(header: Dataset) -> bool:
    """Whether it holds a detector's values, from which a picture has yet to be made (C.8.11.1)."""
    intent = str(header.get("PresentationIntentType") or "").upper().replace("_", " ")
    return "FOR PROCESSING" in intent or is_raw_class(_sop_class(header))


def is_raw_class(kind: uid.UID) -> bool:
    return kind.name.endswith("For Processing")


def _sop_class(header: Dataset) -> uid.UID:
    kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    return uid.UID(str(kind or ""))


def read_pixels(file: BinaryIO, path: Path) -> NDArray[np.uint8]:
    """(H, W) for grey, and (H, W, 3) for colour."""
    dataset = read_dicom(file, path)
    values = read_values(dataset, path)
    return values if values.ndim == 3 else display(values, dataset, path)


def read_values(dataset: Dataset, path: Path) -> Values:
    """Grey as it is stored, before any rescale or window, and colour as 8-bit RGB."""
    if "Rows" not in dataset or holds_no_image(dataset):
        raise ImageError(path, "the DICOM file holds no image, but a report, mask, dose or such")
    if is_raw(dataset):
        raise ImageError(path, RAW)
    if missing := [name for name in _REQUIRED if not dataset.get(name)]:
        raise ImageError(path, f"the DICOM file has no {missing[0]}, and may be cut short")
    if not any(dataset.get(f"{kind}PixelData") for kind in ("", "Float", "DoubleFloat")):
        raise ImageError(path, "the DICOM file has no PixelData, and may be cut short")
    check_shape(path, dataset.Columns, dataset.Rows, frames_in(dataset, path))
    dataset.NumberOfFrames = 1
    stored, colour_model = decode_pixels(dataset, path)
    # Pixel data can hold more frames than the header admits.
    check_shape(
        path, 0, 0, stored.size // (dataset.Rows * dataset.Columns * dataset.SamplesPerPixel)
    )
    if dataset.SamplesPerPixel == 1 and colour_model == "PALETTE COLOR":
        return _from_palette(stored, dataset, path)
    if dataset.SamplesPerPixel == 3 and colour_model in COLOUR_MODELS:
        return _from_colour(stored, colour_model, dataset)
    if dataset.SamplesPerPixel != 1 or colour_model not in ("MONOCHROME1", "MONOCHROME2"):
        raise ImageError(path, f"{colour_model} pixels of this kind are not supported")
    return stored


def _from_palette(stored: Values, dataset: Dataset, path: Path) -> NDArray[np.uint8]:
    if stored.itemsize > 2:
        raise ValueError("a palette's indices have more than 16 bits")
    low, high = int(stored.min()), int(stored.max())
    used = np.arange(low, high + 1)
    shares = [table.for_values(low, high)(used) for table in read_palette(dataset, path)]
    colours = to_bytes(np.stack(shares, axis=1))
    return np.concatenate([colours[band.astype(np.int32) - low] for band in bands(stored)])


def _from_colour(stored: Values, model: str, dataset: Dataset) -> NDArray[np.uint8]:
    if model.startswith("YBR_FULL"):
        if dataset.BitsStored > 8:
            step = np.float32((_white(stored, dataset.BitsStored) + 1) / 256)  # Grey becomes 128.
            stored = to_bytes(stored, lambda band: band / step / 255)
        stored = stored.astype(np.uint8, copy=False)
        return np.concatenate([pixels.convert_color_space(b, model, "RGB") for b in bands(stored)])
    if dataset.BitsStored == 8:
        return stored.astype(np.uint8, copy=False)
    white = np.float32(_white(stored, dataset.BitsStored))
    return to_bytes(stored, lambda band: band / white)


def _white(colours: Values, bits: int) -> int:
    """Some writers put values of 8 or 12 bits where they declare 16."""
    highest = colours.max()
    return next((w for w in (255, 4095) if bits == 16 and highest <= w), 2**bits - 1)


def read_dicom(file: BinaryIO, path: Path, stop_before_pixels: bool = False) -> Dataset:
    file.seek(0)
    read_preamble(file, force=True)
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        # pydicom inflates the whole file at once, whatever its size.
        chunks = iter(lambda: file.read(2**14), b"")
        check_length(path, inflated_length(chunks, limits.MAX_FILE_BYTES, -zlib.MAX_WBITS))
    file.seek(0)
    dataset = dcmread(file, force=True, stop_before_pixels=stop_before_pixels)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    return dataset
