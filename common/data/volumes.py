"""A volume or a loop in memory, as a person scrolls through it and as a model takes it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from locum.common.data.depth import Values, extent, stretch, to_bytes
from locum.common.data.errors import ImageError
from locum.common.data.form import PLANES, Plane, Slicing
from locum.common.data.limits import check_stack

Window = tuple[float, float]  # its level and its width

# What a model sees of CT as red, green and blue: air to bone, soft tissue, and brain.
CT_WINDOWS: tuple[Window, ...] = ((0, 2000), (40, 400), (40, 80))
_AIR, _SKIN = -1000, -500  # in Hounsfield units
_SHOWN_SIDE = 512
_KEPT_VALUES, _SAMPLED_VALUES = 40_000_000, 2_000_000
_MARGIN = 1.1  # of a model's view, around the body


@dataclass(frozen=True)
class Volume:
    """Grey voxels in the scanner's units, or the frames of a loop in 8-bit RGB.

    The voxels' axes run from foot to head, from front to back, and from the patient's right to
    their left. What lies outside the scanned field is NaN.
    """

    values: Values
    spacing: tuple[float, ...] = ()  # in millimetres along each axis. A loop has none.
    modality: str = ""  # as DICOM names it, if the file does

    @classmethod
    def of_slices(
        cls, slices: Iterable[Values], shape: tuple[int, ...], steps: Values, path: Path
    ) -> Self:
        """From slices as they are stored.

        Args:
            slices: Each is (rows, columns). Only one at a time is held at its full size.
            shape: Their number, rows and columns.
            steps: For each of those three axes a row, which says how many millimetres one step
                along it goes to the left, to the back and upwards.
            path: The case's name, for an error.
        """
        lengths = np.linalg.norm(steps, axis=1)
        if not (np.isfinite(steps).all() and abs(np.linalg.det(steps)) > 0.1 * lengths.prod()):
            raise ImageError(path, "its orientation or its voxel size is not valid")
        values = _gathered(slices, shape, np.float32, path)
        cosines = (steps / lengths[:, None])[:, ::-1]
        order = max(permutations(range(3)), key=lambda axes: abs(cosines[axes, range(3)]).sum())
        backwards = tuple(np.flatnonzero(cosines[order, range(3)] < 0).tolist())
        spacing = (lengths * shape / values.shape)[list(order)]
        return cls(np.flip(values.transpose(order), backwards), tuple(spacing.tolist()))

    @classmethod
    def of_frames(cls, frames: Iterable[Values], shape: tuple[int, ...], path: Path) -> Self:
        """From a loop's 8-bit pictures, whose number, rows and columns are the `shape`."""
        coloured = (np.asarray(Image.fromarray(frame).convert("RGB")) for frame in frames)
        return cls(_gathered(coloured, (*shape, 3), np.uint8, path))

    def __len__(self) -> int:
        return len(self._across(self.plane)[0]) if self.plane else len(self.values)

    @property
    def plane(self) -> Plane | None:
        """Axial, unless the volume has far fewer slices in another plane. A loop has none."""
        if not self.spacing:
            return None
        fewest, middle, _ = sorted(self.values.shape)
        return PLANES[self.values.shape.index(fewest) if 2 * fewest < middle else 0]

    @cached_property
    def is_ct(self) -> bool:
        """NIfTI names no modality, but only Hounsfield units put much of a scan at -1000."""
        if self.modality or not self.spacing:
            return self.modality == "CT"
        sample = self._sample
        is_air, is_between = abs(sample - _AIR) < 100, abs(sample - _SKIN) < 100
        return bool(is_air.mean() > max(0.01, 3 * is_between.mean()) and (sample > _SKIN).any())

    @cached_property
    def extent(self) -> tuple[float, float]:
        """The lowest and the highest value."""
        return extent(self.values)

    @property
    def window(self) -> Window | None:
        """The one through which it is first shown. A loop has none."""
        if not self.spacing:
            return None
        return CT_WINDOWS[1] if self.is_ct else self._own_window

    def picture(self, index: int, window: Window | None = None) -> Image.Image:
        """One slice in RGB and in its true proportions, as a radiologist would hang it."""
        if not self.plane:
            picture = Image.fromarray(self.values[index])
            picture.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
            return picture
        values, spacing = self._across(self.plane)
        sides = np.multiply(values.shape, spacing)[:0:-1]
        width, height = (max(1, round(_SHOWN_SIDE * side / sides.max())) for side in sides)
        grey = Image.fromarray(_through(values[index], window or self.window or (0, 1)))
        return grey.resize((width, height), Image.Resampling.BILINEAR).convert("RGB")

    def width(self, plane: Plane, hounsfield: bool) -> float:
        """The side in millimetres of a square that holds the body, in this plane."""
        values, spacing = self._across(plane)
        return _side(_body(values, self._skin(hounsfield)), spacing)

    def stack(self, slicing: Slicing, size: int) -> NDArray[np.uint8]:
        """What a model takes: (slices, size, size, 3).

        The body is cut into slabs of equal thickness, and each is averaged, so every voxel counts.
        Red, green and blue are a slab's three thirds, or in CT three windows. A loop gives evenly
        spaced frames.
        """
        count, square, bilinear = slicing.slices, (size, size), Image.Resampling.BILINEAR
        if not self.plane:
            frames = self.values[(2 * np.arange(count) + 1) * len(self) // (2 * count)]
            return np.stack([np.array(Image.fromarray(f).resize(square, bilinear)) for f in frames])
        hounsfield = self.is_ct if slicing.hounsfield is None else slicing.hounsfield
        windows = CT_WINDOWS if hounsfield else (self._own_window,)
        values, spacing = self._across(slicing.plane or self.plane)
        body = _body(values, self._skin(hounsfield))
        half = max(slicing.width_mm or 0, _side(body, spacing)) / 2 / np.array(spacing[1:])
        views = zip(values.shape[1:], body[1:].mean(axis=1), half, strict=True)
        rows, columns = (
            _resampling(n, mid - half_width, mid + half_width, size) for n, mid, half_width in views
        )
        ground = windows[0][0] - windows[0][1] / 2
        depths = _resampling(len(values), body[0, 0], body[0, 1], 3 * count // len(windows))
        slabs = np.full((len(depths), size, size), ground, np.float32)
        for one, shares in zip(values, depths.T / depths.sum(axis=1), strict=True):
            if (within := np.flatnonzero(shares)).size:
                above = np.nan_to_num(one - np.float32(ground), posinf=0, neginf=0).clip(min=0)
                slabs[within] += shares[within, None, None] * (rows @ above @ columns.T)
        channels = np.stack([_through(slabs, window) for window in windows], axis=1)
        return np.moveaxis(channels.reshape(count, 3, size, size), 1, -1).copy()

    def _across(self, plane: Plane) -> tuple[Values, list[float]]:
        """The slices of a plane, with the head or else the front at the top, and their spacing."""
        first = PLANES.index(plane)
        order = [first, *(axis for axis in range(3) if axis != first)]
        values = self.values.transpose(order)
        return values[:, ::-1] if first else values, [self.spacing[axis] for axis in order]

    @cached_property
    def _sample(self) -> Values:
        sample = _thinned(self.values)[0]
        return np.append(sample[np.isfinite(sample)], [0] * (not np.isfinite(sample).any()))

    @cached_property
    def _own_window(self) -> Window:
        """By percentiles, so that neither a few bright voxels nor much air changes the look."""
        sample = self._sample
        black, top = np.percentile(sample, (0.5, 99.9))
        body = sample[sample > black + (top - black) / 10]
        white = np.percentile(body, 99.5) if body.size else black + 1
        return float(black + white) / 2, float(white - black)

    def _skin(self, hounsfield: bool) -> float:
        """The value above which a voxel is taken to be of the body."""
        level, width = self._own_window
        return _SKIN if hounsfield else level - 0.35 * width


def _gathered(slices: Iterable[Values], shape: tuple[int, ...], kind: type, path: Path) -> Values:
    """In one array. The slices of a large volume are shrunk until it fits."""
    count, rows, columns, *channels = shape
    check_stack(path, count, rows, columns)
    factor = math.ceil(math.sqrt(math.prod(shape) / _KEPT_VALUES))
    height, width = -(-rows // factor), -(-columns // factor)
    values: Values = np.empty((count, height, width, *channels), kind)
    for place, one in zip(values, slices, strict=True):
        picture = Image.fromarray(one.astype(kind, copy=False))
        place[:] = picture.resize((width, height), Image.Resampling.BOX)
    return values


def _thinned(values: Values) -> tuple[Values, list[int]]:
    """Enough of the voxels for statistics, and the stride along each axis."""
    strides = [math.ceil(length / _SAMPLED_VALUES ** (1 / 3)) for length in values.shape]
    return values[tuple(slice(None, None, stride) for stride in strides)], strides


def _body(values: Values, skin: float) -> Values:
    """Where the body starts and ends along each axis, in voxels: (3, 2). Stray specks are left."""
    sample, strides = _thinned(values)
    inside = sample > skin if (sample > skin).any() else np.ones(sample.shape, bool)
    ends = []
    for axis, stride in enumerate(strides):
        counts = inside.sum(axis=tuple({0, 1, 2} - {axis})) + 1e-9
        shares = np.append(0, counts.cumsum() / counts.sum())
        edges = np.minimum(stride * np.arange(len(shares)), values.shape[axis])
        ends.append(np.interp((0.002, 0.998), shares, edges))
    return np.array(ends)


def _side(body: Values, spacing: list[float]) -> float:
    return _MARGIN * float((np.ptp(body, axis=1) * spacing)[1:].max())


def _resampling(length: int, start: float, end: float, count: int) -> NDArray[np.float32]:
    """The weights (count, length) that average a line of voxels over equal parts of a span.

    No part is taken to be shorter than a voxel, which makes it a linear interpolation.
    """
    step = (end - start) / count
    centres, half_width = start + step * (np.arange(count)[:, None] + 0.5), max(step, 1) / 2
    edges = np.arange(length + 1).clip(centres - half_width, centres + half_width)
    return (np.diff(edges) / (2 * half_width)).astype(np.float32)


def _through(values: Values, window: Window) -> NDArray[np.uint8]:
    level, width = window
    return to_bytes(values, lambda band: stretch(band, level - width / 2, level + width / 2))
