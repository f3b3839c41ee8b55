"""Grey DICOM pixels as a display would show them. Sections are those of the standard's part 3."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.multival import MultiValue

from locum.common.data.depth import Shares, Values, bands, extent, stretch, to_bytes
from locum.common.data.dicom_tables import read_table
from locum.common.data.errors import ImageError

Step = Callable[[Values], Values]

_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")  # which may as well be a decimal comma
_WORD = 2**16


def display(stored: Values, dataset: Dataset, path: Path) -> NDArray[np.uint8]:
    """Rescale, window and invert, in that order (C.11.1, C.11.2 and C.7.6.3.1.2)."""
    rescale, is_padding = _rescale(stored, dataset, path), _padding(stored, dataset)

    def values(band: Values) -> Values:
        return np.where(is_padding(band), np.nan, rescale(band))

    low, high = extent(map(values, bands(stored)))
    levels = np.arange(256)
    has_fractions = stored.dtype.kind == "f" or bool((rescale(levels) % 1).any())
    window = _window(dataset, low, high, has_fractions, path)
    if window and low < high and not np.ptp(window(np.linspace(low, high, 256))):
        raise ImageError(
            path,
            "its VOILUTSequence, or its WindowCenter and WindowWidth, show the picture as one "
            f"flat tone: they miss its values, which run from {low:g} to {high:g}",
        )
    if stored.dtype == np.uint8 and dataset.BitsStored == 8 and (rescale(levels) == levels).all():
        low, high = 0, 255
    is_negative = _is_negative(dataset)

    def show(band: Values) -> Shares:
        found = values(band)
        shares = window(found) if window else stretch(found, low, high)
        return np.where(np.isfinite(found), 1 - shares if is_negative else shares, 0)

    return to_bytes(stored, show)


@dataclass(frozen=True)
class Grey:
    """A picture's values in the modality's units, for a person to choose a window on."""

    values: Values  # NaN outside the scanned field
    is_negative: bool
    low: float
    high: float
    level: float  # of the file's first window, or else of one that holds every value
    width: float

    @classmethod
    def of(cls, stored: Values, dataset: Dataset, path: Path) -> Self:
        rescale, is_padding = _rescale(stored, dataset, path), _padding(stored, dataset)
        parts = (np.where(is_padding(band), np.nan, rescale(band)) for band in bands(stored))
        values = np.concatenate([part.astype(np.float32) for part in parts])
        low, high = extent(bands(values))
        module = functional_group(dataset, "FrameVOILUTSequence")
        level, width = number(module, "WindowCenter", path), number(module, "WindowWidth", path)
        if level is None or width is None or width <= 0:
            level, width = (low + high) / 2, high - low or 1
        return cls(values, _is_negative(dataset), low, high, level, width)

    def through(self, level: float, width: float) -> NDArray[np.uint8]:
        black, white = sorted((level - width / 2, level + width / 2), reverse=self.is_negative)
        return to_bytes(self.values, lambda band: stretch(band, black, white))


def number(dataset: Dataset, name: str, path: Path) -> float | None:
    """A tag's first number, or None if it is empty. Some writers put a decimal comma."""
    try:
        value = dataset.get(name)
        value = value[0] if isinstance(value, MultiValue) else value
        if not (text := "" if value is None else str(value).strip()):
            return None
        if math.isfinite(found := float(text.replace(",", "."))) and not _THOUSANDS.fullmatch(text):
            return found
    except (ValueError, OverflowError):
        pass
    raise ImageError(path, f"its tag {name} holds no valid number")


def functional_group(dataset: Dataset, name: str) -> Dataset:
    """An enhanced image keeps these attributes in its functional groups (C.7.6.16)."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if (group := dataset.get(groups)) and (found := group[0].get(name)):
            return found[0]
    return dataset


def _is_negative(dataset: Dataset) -> bool:
    shape = dataset.get("PresentationLUTShape")
    return dataset.PhotometricInterpretation == "MONOCHROME1" or shape == "INVERSE"


def _is_little_endian(dataset: Dataset) -> bool:
    return dataset.file_meta.TransferSyntaxUID.is_little_endian


def _rescale(stored: Values, dataset: Dataset, path: Path) -> Step:
    """By the modality's table or its line. No scanner means a slope of 0."""
    module = functional_group(dataset, "PixelValueTransformationSequence")
    if table := read_table(module, "ModalityLUTSequence", _is_little_endian(dataset), path):
        return table.for_values(*extent(bands(stored)))
    slope = number(module, "RescaleSlope", path) or 1
    intercept = number(module, "RescaleIntercept", path) or 0
    return lambda band: band.astype(np.float64) * slope + intercept


def _window(
    dataset: Dataset, low: float, high: float, has_fractions: bool, path: Path
) -> Step | None:
    """The first table or window, for values from `low` to `high` (C.11.2.1.1 to C.11.2.1.3)."""
    module = functional_group(dataset, "FrameVOILUTSequence")
    if table := read_table(module, "VOILUTSequence", _is_little_endian(dataset), path):
        look_up, white = table.for_values(low, high), table.white
        return lambda values: look_up(values) / white
    centre, width = number(module, "WindowCenter", path), number(module, "WindowWidth", path)
    if centre is None or width is None or width <= 0:
        return None
    function = module.get("VOILUTFunction")
    if function == "SIGMOID":
        return lambda values: (1 + np.tanh(2 * (values - centre) / width)) / 2
    # The default function is made for whole numbers, and has no width under 1.
    if function == "LINEAR_EXACT" or width < 1 or (width <= 2 and has_fractions):
        return lambda values: ((values - centre) / width + 0.5).clip(0, 1)
    if width == 1:
        return lambda values: (values > centre - 0.5).astype(np.float32)
    return lambda values: ((values - centre + 0.5) / (width - 1) + 0.5).clip(0, 1)


def _padding(stored: Values, dataset: Dataset) -> Step:
    """Which pixels are outside the scanned field (C.7.5.1.1.2)."""
    given = (dataset.get("PixelPaddingValue"), dataset.get("PixelPaddingRangeLimit"))
    if not isinstance(given[0], int):
        return lambda band: np.zeros(band.shape, bool)
    # They have the pixels' sign, whatever their own type says.
    half = _WORD // 2 if stored.dtype.kind == "i" else 0
    ends = [(end + half) % _WORD - half for end in given if isinstance(end, int)]
    return lambda band: (min(ends) <= band) & (band <= max(ends))
