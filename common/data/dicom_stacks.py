"""A DICOM series or a file of several frames, as one volume. Sections are of the standard's part 3.

A slice's place comes from its position in the patient. File names and instance numbers often
disagree with that.
"""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from pydicom import Dataset, encaps
from pydicom.pixels.utils import get_expected_length

from locum.common.data.depth import Values
from locum.common.data.dicom import frames_in, has_position, read_dicom, read_values
from locum.common.data.dicom_grey import Grey, display, functional_group, number
from locum.common.data.errors import ImageError, naming_faults
from locum.common.data.limits import check_length, check_stack
from locum.common.data.volumes import Volume

File = Path | bytes

_SAME_PLACE = 0.01  # millimetres
_GAP = 1.5  # times the usual step


class _Slice(NamedTuple):
    """Where a slice lies (C.7.6.2.1.1)."""

    position: Values
    steps: Values  # in millimetres, to the next row and to the next column
    thickness: float
    shape: tuple[int, int]

    @classmethod
    def of(cls, header: Dataset, path: Path) -> Self:
        def numbers(group: str, name: str, count: int) -> Values:
            found = np.array(functional_group(header, group).get(name) or [], float, ndmin=1)
            if len(found) != count or not np.isfinite(found).all():
                raise ImageError(path, f"it has no valid {name}, so its place is not known")
            return found

        directions = numbers("PlaneOrientationSequence", "ImageOrientationPatient", 6)
        spacing = numbers("PixelMeasuresSequence", "PixelSpacing", 2)
        thickness = number(
            functional_group(header, "PixelMeasuresSequence"), "SliceThickness", path
        )
        return cls(
            numbers("PlanePositionSequence", "ImagePositionPatient", 3),
            directions.reshape(2, 3)[::-1] * spacing[:, None],
            abs(thickness or 1),
            (header.Rows, header.Columns),
        )


def read_series(files: Sequence[File], path: Path) -> Volume:
    """The volume of these single-frame files, in any order. A copy of a slice counts once."""
    files, slices, modality = _surveyed(files, path)
    order, heights = _in_order(slices, path)

    def voxels() -> Iterator[Values]:
        for place in order:
            with _opened(files[place], path) as dataset:
                yield _voxels(dataset, path)

    return _assembled(voxels(), slices[0], heights, modality, path)


def check_series(files: Sequence[File], path: Path) -> None:
    """Raise an ImageError unless these are the slices of one volume. It reads only headers."""
    _in_order(_surveyed(files, path)[1], path)


def read_frames(dataset: Dataset, path: Path) -> Volume:
    """A volume if the frames lie in different places, and else a loop in their own order."""
    count, frames = frames_in(dataset, path), _Frames(dataset, path)
    if has_position(dataset):
        slices = [_Slice.of(frames.at(index), path) for index in range(count)]
        if np.ptp([one.position for one in slices], axis=0).max() > _SAME_PLACE:
            order, heights = _in_order(slices, path)
            voxels = (_voxels(frames.at(index), path) for index in order)
            return _assembled(voxels, slices[0], heights, str(dataset.get("Modality", "")), path)

    def pictures() -> Iterator[Values]:
        for frame in map(frames.at, range(count)):
            values = read_values(frame, path)
            yield values if values.ndim == 3 else display(values, frame, path)

    return Volume.of_frames(pictures(), (count, dataset.Rows, dataset.Columns), path)


class _Frames:
    """Turns a data set into one of its frames at a time, which is then read as any picture is."""

    def __init__(self, dataset: Dataset, path: Path) -> None:
        count, content = frames_in(dataset, path), dataset.get("PixelData") or b""
        check_stack(path, count, dataset.Rows, dataset.Columns)
        self._dataset, self._groups = dataset, dataset.get("PerFrameFunctionalGroupsSequence")
        if dataset.file_meta.TransferSyntaxUID.is_encapsulated:
            streams = encaps.generate_frames(content, number_of_frames=count)
            self._parts = [encaps.encapsulate([stream]) for stream in streams]
        else:
            length = get_expected_length(dataset) // count
            starts = range(0, len(content) - length + 1, length)
            self._parts = [content[start : start + length] for start in starts]
        if len(self._parts) != count or (self._groups and len(self._groups) != count):
            raise ImageError(path, f"it does not hold the {count} frames that it states")
        dataset.NumberOfFrames = 1

    def at(self, index: int) -> Dataset:
        self._dataset.PixelData = self._parts[index]
        if self._groups:
            self._dataset.PerFrameFunctionalGroupsSequence = [self._groups[index]]
        return self._dataset


@contextmanager
def _opened(file: File, path: Path, only_header: bool = False) -> Iterator[Dataset]:
    """A fault is that of the whole series, and names the slice."""
    try:
        with (
            naming_faults(path),
            io.BytesIO(file) if isinstance(file, bytes) else file.open("rb") as opened,
        ):
            check_length(path, opened.seek(0, io.SEEK_END))
            yield read_dicom(opened, path, stop_before_pixels=only_header)
    except ImageError as error:
        name = "a slice" if isinstance(file, bytes) else f"the slice {file.name}"
        raise ImageError(path, f"{name} cannot be read: {error.cause}") from error


def _surveyed(files: Sequence[File], path: Path) -> tuple[list[File], list[_Slice], str]:
    """The distinct files, their places and their modality, if they are of one series."""
    check_stack(path, len(files), 0, 0)
    found: dict[tuple[str, str, bytes], tuple[File, _Slice]] = {}
    modality = ""
    for place, file in enumerate(files):
        with _opened(file, path, only_header=True) as header:
            one, modality = _Slice.of(header, path), str(header.get("Modality", ""))
            names = str(header.get("SeriesInstanceUID")), str(header.get("SOPInstanceUID", place))
            found.setdefault((*names, one.position.tobytes()), (file, one))
    if len(series := Counter(uid for uid, *_ in found)) > 1:
        sizes = " and ".join(str(count) for _, count in series.most_common(2))
        raise ImageError(
            path,
            f"{len(series)} series are mixed here, {'the largest ' * (len(series) > 2)}of {sizes} "
            "slices. Give each series a folder of its own",
        )
    if len(found) < 2:
        raise ImageError(path, "not a volume, which this model needs: it has under two slices")
    return [file for file, _ in found.values()], [one for _, one in found.values()], modality


def _in_order(slices: Sequence[_Slice], path: Path) -> tuple[list[int], Values]:
    """The slices' indices along their normal, and how far along it each lies."""
    first = slices[0]
    slack = 0.01 * abs(first.steps).max()
    if any(s.shape != first.shape or abs(s.steps - first.steps).max() > slack for s in slices):
        raise ImageError(
            path, "its slices differ in their size or their orientation. Keep those of one volume"
        )
    heights = np.array([one.position for one in slices]) @ _normal(first)
    order = np.argsort(heights).tolist()
    gaps, thickness = np.diff(heights[order]), np.array([slices[n].thickness for n in order])
    if gaps.min() < _SAME_PLACE:
        raise ImageError(
            path,
            "several slices lie in one place, as where echoes, phases or series are mixed. Keep "
            "those of one volume",
        )
    # A scan may go on in thicker slices, which lie farther apart.
    thickness = np.maximum(thickness[1:], thickness[:-1])
    usual = np.quantile(gaps / thickness, 0.25, method="lower") * thickness
    if (gaps > _GAP * usual).any():
        at = int(np.argmax(gaps / usual))
        raise ImageError(
            path,
            f"a slice is missing: slices {at + 1} and {at + 2} of the {len(order)} lie "
            f"{gaps[at]:.3g} mm apart, and the others {usual[at]:.3g} mm. Copy or send the whole "
            "series again",
        )
    return order, heights[order]


def _normal(one: _Slice) -> Values:
    normal = np.cross(*one.steps[::-1])
    return normal / (np.linalg.norm(normal) or 1)


def _voxels(dataset: Dataset, path: Path) -> Values:
    """In the modality's units, in which each slice may have a scale of its own."""
    if (stored := read_values(dataset, path)).ndim == 3:
        raise ImageError(path, "it is in colour, and a volume must be grey")
    grey = Grey.of(stored, dataset, path)
    return -grey.values if grey.is_negative and dataset.get("Modality") != "CT" else grey.values


def _assembled(
    voxels: Iterator[Values], first: _Slice, heights: Values, modality: str, path: Path
) -> Volume:
    """Evenly spaced, so that a thick slice stands for several thin ones."""
    gaps = np.diff(heights)
    is_even = gaps.max() < 1.2 * gaps.min()
    step = gaps.mean() if is_even else max(gaps.min(), gaps.mean() / 4)
    repeats = np.ones(len(heights), int)
    if not is_even:
        edges = [heights[0] - gaps[0] / 2, *(heights[:-1] + gaps / 2), heights[-1] + gaps[-1] / 2]
        repeats = np.diff(np.round((edges - edges[0]) / step).astype(int))
    slices = (one for one, times in zip(voxels, repeats, strict=True) for _ in range(times))
    steps = np.stack([step * _normal(first), *first.steps])
    volume = Volume.of_slices(slices, (int(repeats.sum()), *first.shape), steps, path)
    return replace(volume, modality=modality)
