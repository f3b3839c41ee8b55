"""DICOM pixels as a display would show them. Sections are those of the standard's part 3."""

import warnings
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, dcmread, pixels, uid
from pydicom.filereader import read_dataset, read_preamble
from pydicom.multival import MultiValue

from locum.common.data.errors import ImageError
from locum.common.data.grey import stretch, to_bytes
from locum.common.data.limits import check_length, check_shape

# Its warnings are of tags that do not matter here, and can quote a patient's details.
warnings.filterwarnings("ignore", module="pydicom")

_EXTRA = "In Locum's source folder, run: pip install '.[dicom]'"


def read_header(file: BinaryIO) -> Dataset:
    return _read(file, Path(), stop_before_pixels=True)


def holds_no_image(header: Dataset) -> bool:
    """True of a report or a DICOMDIR, and not of an image that is cut short."""
    kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    return bool(kind) and "Rows" not in header and "Image Storage" not in uid.UID(kind).name


def read_pixels(file: BinaryIO, path: Path) -> NDArray[np.uint8]:
    """(H, W) for grey, and (H, W, 3) for colour."""
    dataset = _read(file, path)
    if "Rows" not in dataset:
        raise ImageError(path, "the DICOM file holds no image")
    check_shape(path, dataset.Columns, dataset.Rows, int(dataset.get("NumberOfFrames") or 1))
    stored = _decode(dataset, path)
    # Pixel data can hold more frames than the header admits.
    check_shape(
        path, 0, 0, stored.size // (dataset.Rows * dataset.Columns * dataset.SamplesPerPixel)
    )
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = pixels.apply_color_lut(stored, dataset)[..., :3]
        # Some writers put 8-bit entries in a table that is declared as 16-bit.
        return to_bytes(colours / np.float32(65535 if colours.max() > 255 else 255))
    if dataset.SamplesPerPixel == 3:  # pydicom has turned YBR into RGB, and left the tag.
        if dataset.BitsStored == 8:
            return stored.astype(np.uint8)
        return to_bytes(stored / np.float32(2**dataset.BitsStored - 1))
    if dataset.PhotometricInterpretation not in ("MONOCHROME1", "MONOCHROME2"):
        raise ImageError(path, f"{dataset.PhotometricInterpretation} pixels are not supported")
    return to_bytes(_grey(stored, dataset))


def _read(file: BinaryIO, path: Path, stop_before_pixels: bool = False) -> Dataset:
    file.seek(0)
    read_preamble(file, force=True)
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        _check_inflated_length(file, path)
    file.seek(0)
    dataset = dcmread(file, force=True, stop_before_pixels=stop_before_pixels)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    return dataset


def _check_inflated_length(file: BinaryIO, path: Path) -> None:
    """pydicom inflates the whole file at once, whatever its size."""
    inflater, length = zlib.decompressobj(-zlib.MAX_WBITS), 1
    while not inflater.eof and (chunk := file.read(2**14)):
        length += len(inflater.decompress(chunk))
        check_length(path, length)


def _decode(dataset: Dataset, path: Path) -> NDArray[Any]:
    syntax = dataset.file_meta.TransferSyntaxUID
    decoder = pixels.get_decoder(syntax)
    if not decoder.is_available:
        raise ImageError(path, f"{syntax.name} needs a decoder. {_EXTRA}")
    is_deep_jpeg = syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8
    if is_deep_jpeg and "pylibjpeg" not in decoder.available_plugins:
        raise ImageError(
            path,
            "12-bit lossy JPEG needs a decoder under the GPL, which Locum does not install. "
            "If you accept its terms, run: pip install pylibjpeg pylibjpeg-libjpeg",
        )
    # pydicom would try GDCM first, which reports a damaged stream by ending the process.
    plugin = next((p for p in _plugins(syntax, dataset) if p in decoder.available_plugins), "")
    if not plugin and decoder.available_plugins == ("pillow",):
        raise ImageError(path, f"{syntax.name} of this depth needs a decoder. {_EXTRA}")
    return pixels.pixel_array(dataset, decoding_plugin=plugin)


def _plugins(syntax: uid.UID, dataset: Dataset) -> tuple[str, ...]:
    """Pillow takes JPEG 2000 except for deep colour, and JPEG of 8 bits."""
    is_deep = dataset.BitsStored > 8
    by_pillow = not is_deep or (
        syntax in uid.JPEG2000TransferSyntaxes and dataset.SamplesPerPixel == 1
    )
    return ("pydicom", *["pillow"] * by_pillow, "pyjpegls", "pylibjpeg")


def _grey(stored: NDArray[Any], dataset: Dataset) -> NDArray[np.floating]:
    """Rescale, window and invert, in that order (C.11.1, C.11.2 and C.7.6.3.1.2)."""
    rescale = _module(dataset, "PixelValueTransformationSequence")
    values, window = (
        pixels.apply_modality_lut(stored, rescale),
        _module(dataset, "FrameVOILUTSequence"),
    )
    if tables := window.get("VOILUTSequence"):
        shown = pixels.apply_voi(np.rint(values).astype(np.int32), window)
        shares = shown / np.float32(2 ** tables[0].LUTDescriptor[2] - 1)
    elif window.get("WindowCenter") is not None and _first(window.get("WindowWidth") or 0) > 0:
        shares = _windowed(values.astype(np.float32), window)
    elif stored.dtype == np.uint8 and dataset.BitsStored == 8 and np.array_equal(values, stored):
        shares = stored / np.float32(255)
    else:
        shares = stretch(
            values.astype(np.float32), _padding(stored, dataset) | ~np.isfinite(values)
        )
    is_negative = dataset.PhotometricInterpretation == "MONOCHROME1"
    if is_negative or dataset.get("PresentationLUTShape") == "INVERSE":
        shares = 1 - shares
    return np.where(_padding(stored, dataset), 0, shares)


def _module(dataset: Dataset, name: str) -> Dataset:
    """An enhanced image keeps these attributes in its functional groups (C.7.6.16)."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if (group := dataset.get(groups)) and (found := group[0].get(name)):
            found[0].file_meta = dataset.file_meta  # for the byte order of a look-up table
            return found[0]
    return dataset


def _windowed(values: NDArray[np.floating], window: Dataset) -> NDArray[np.floating]:
    """The first window, by C.11.2.1.2 and C.11.2.1.3."""
    centre, width = _first(window.WindowCenter), _first(window.WindowWidth)
    match window.get("VOILUTFunction"):
        case "SIGMOID":
            return (1 + np.tanh(2 * (values - centre) / width)) / 2
        case "LINEAR_EXACT":
            return ((values - centre) / width + 0.5).clip(0, 1)
    if width <= 1:
        return (values > centre - 0.5).astype(np.float32)
    return ((values - centre + 0.5) / (width - 1) + 0.5).clip(0, 1)


def _padding(stored: NDArray[Any], dataset: Dataset) -> NDArray[np.bool_]:
    """The pixels outside the scanned field (C.7.5.1.1.2)."""
    if (value := dataset.get("PixelPaddingValue")) is None:
        return np.zeros(stored.shape, bool)
    low, high = sorted((value, dataset.get("PixelPaddingRangeLimit", value)))
    return (low <= stored) & (stored <= high)


def _first(value: Any) -> float:
    return float(value[0] if isinstance(value, MultiValue) else value)
