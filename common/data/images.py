"""The one reader and the one resize, shared by training, adaptation and prediction."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from locum.common.data.arrays import from_array
from locum.common.data.errors import ImageError, naming_faults
from locum.common.data.form import Form, Slicing
from locum.common.data.limits import TOO_MANY_PIXELS, check_length, check_shape
from locum.common.data.nifti import is_nifti, read_nifti
from locum.common.data.pictures import eight_bits, read_picture
from locum.common.data.threads import map_in_order
from locum.common.data.volumes import Volume
from locum.common.migrations.sheets import read_sheet

Pixels = NDArray[np.uint8]
ImageLike: TypeAlias = str | os.PathLike[str] | Image.Image | NDArray[Any]
Images: TypeAlias = ImageLike | Iterable[ImageLike]
Content: TypeAlias = bytes | list[bytes] | tuple[bytes, ...]  # of a file, or of a series' slices
T = TypeVar("T")

_NO_VOLUME = (
    "not a volume, which this model needs. Give a NIfTI file, a DICOM file of several frames, or "
    "the folder of a DICOM series"
)


def read_image(image: ImageLike, form: Form, content: Content | None = None) -> Pixels:
    """Upright RGB pixels of `form.shape`, as the model takes them."""
    if isinstance(form.volumes, Slicing):
        return read_volume(image, content).stack(form.volumes, form.size)
    return np.asarray(form.fit(_decode(image, form.least, content, form.volumes)).convert("RGB"))


def read_volume(image: ImageLike, content: Content | None = None) -> Volume:
    """A NIfTI file, a DICOM file of several frames, or a series' folder.

    With `content`, the path is only a name.
    """
    with naming_faults(path := image_name(image)):
        if not isinstance(image, str | os.PathLike) or not (volume := _volume(path, content)):
            raise ImageError(path, _NO_VOLUME)
        return volume


def read_images(images: Images, form: Form) -> Iterator[Pixels | ImageError]:
    """Read in threads and in order, giving the error in place of an unreadable image."""
    return map_images(lambda _, read: read, images, form)


def stack_images(images: Images, form: Form) -> Pixels:
    """All the images as (N, *form.shape). One that cannot be read raises its error."""
    rows = []
    for read in read_images(images, form):
        if isinstance(read, ImageError):
            raise read
        rows.append(read)
    return np.array(rows, np.uint8).reshape(-1, *form.shape)


def map_images(
    work: Callable[[Path, Pixels | ImageError], T], images: Images, form: Form
) -> Iterator[T]:
    """Call `work` with each image's name and its pixels or error, in threads and in order."""

    def attempt(image: ImageLike, name: Path) -> Pixels | ImageError:
        try:
            return read_image(image, form)
        except ImageError as error:
            return error if error.path == name else ImageError(name, error.cause)

    def begin() -> Iterator[tuple[Path, Pixels | ImageError | None]]:
        for index, image in enumerate(each_image(images)):
            name = image_name(image, index)
            # What is in memory is read at once, since its owner may close or reuse it.
            yield name, None if isinstance(image, str | os.PathLike) else attempt(image, name)

    def finish(begun: tuple[Path, Pixels | ImageError | None]) -> T:
        name, read = begun
        return work(name, attempt(name, name) if read is None else read)

    return map_in_order(finish, begin())


def each_image(images: Images) -> Iterable[ImageLike]:
    """One image or many, as many. An array is one image, unless it is 4-D or holds paths."""
    if isinstance(images, np.ndarray):
        return images if images.ndim == 4 or images.dtype.kind in "OU" else [images]
    return [images] if isinstance(images, str | os.PathLike | Image.Image) else images


def image_name(image: ImageLike, index: int = 0) -> Path:
    """A file's path. An image in memory is called by its place in the list, as `<image 0>`."""
    return Path(image) if isinstance(image, str | os.PathLike) else Path(f"<image {index}>")


def decode(
    image: ImageLike, at_least: int | None = None, content: Content | None = None
) -> Image.Image:
    """An upright 8-bit RGB image, which of a volume is its middle slice.

    A JPEG file is decoded at reduced size, down to `at_least`. With `content`, the path is only a
    name.
    """
    picture = _decode(image, at_least, content, volumes=None)
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _decode(
    image: ImageLike, at_least: int | None, content: Content | None, volumes: bool | None
) -> Image.Image:
    """Grey stays grey, which takes a quarter of the memory."""
    with naming_faults(path := image_name(image)):
        try:
            if isinstance(image, str | os.PathLike):
                return _decode_file(path, at_least, content, volumes)
            if volumes:
                raise ImageError(path, "not a NIfTI file, which this model needs")
            if isinstance(image, np.ndarray):
                return from_array(image, path)
            if isinstance(image, Image.Image):
                check_shape(path, *image.size, frames=1)
                return _from_pil(image)
            raise ImageError(path, f"a {type(image).__name__} is no path, PIL image or NumPy array")
        except Image.DecompressionBombError as error:
            raise ImageError(path, TOO_MANY_PIXELS) from error
        except UnidentifiedImageError as error:
            cause = "not a JPEG, PNG, BMP, TIFF, WebP, DICOM or NIfTI image"
            raise ImageError(path, cause) from error


def _from_pil(image: Image.Image) -> Image.Image:
    """The caller's image is left as it is."""
    shown = eight_bits(image).copy()
    shown.getexif()[ExifTags.Base.Orientation] = image.getexif().get(ExifTags.Base.Orientation, 1)
    ImageOps.exif_transpose(shown, in_place=True)
    return shown


def _decode_file(
    path: Path, at_least: int | None, content: Content | None, volumes: bool | None
) -> Image.Image:
    if volumes is None and (volume := _volume(path, content)):
        return volume.picture(len(volume) // 2)
    if _is_series(path, content):
        needed = "a NIfTI volume" if volumes else "one picture"
        raise ImageError(path, f"a folder or a series, and this model needs {needed}")
    with _opened(path, content) as file:
        if is_nifti(file):
            if not volumes:
                raise ImageError(path, "a 3-D volume, and this model takes 2-D pictures")
            return read_sheet(file, path)
        if volumes:
            raise ImageError(path, "not a NIfTI volume, which this model needs")
        if not is_dicom(file):
            return read_picture(file, path, at_least)
        from locum.common.data.dicom import read_pixels  # pydicom is slow to import.

        return Image.fromarray(read_pixels(file, path))


def _volume(path: Path, content: Content | None) -> Volume | None:
    """None for a file that holds one picture."""
    if _is_series(path, content):
        from locum.common.data.dicom_stacks import read_series
        from locum.common.data.series import slices_in

        return read_series(content if isinstance(content, list | tuple) else slices_in(path), path)
    with _opened(path, content) as file:
        if is_nifti(file):
            return read_nifti(file, path)
        if not is_dicom(file):
            return None
        from locum.common.data.dicom import frames_in, holds_no_image, read_dicom, read_header
        from locum.common.data.dicom_stacks import read_frames

        if holds_no_image(header := read_header(file)) or frames_in(header, path) < 2:
            return None
        return read_frames(read_dicom(file, path), path)


def _is_series(path: Path, content: Content | None) -> bool:
    return path.is_dir() if content is None else isinstance(content, list | tuple)


@contextmanager
def _opened(path: Path, content: Content | None) -> Iterator[BinaryIO]:
    assert not isinstance(content, list | tuple)
    check_length(path, path.stat().st_size if content is None else len(content))
    with path.open("rb") if content is None else io.BytesIO(content) as file:
        yield file


def is_dicom(file: BinaryIO) -> bool:
    """By its mark, or without a preamble by its first tag, which is of group 2 or 8."""
    start = file.read(132)
    file.seek(0)
    return start[128:] == b"DICM" or (start[:2] in (b"\2\0", b"\x08\0") and start[3:4] == b"\0")
