"""What a model takes in."""

from typing import Literal, NamedTuple, get_args

from PIL import Image
from pydantic import Field

from locum.common.record import Record

Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]
Plane = Literal["axial", "coronal", "sagittal"]

PLANES: tuple[Plane, ...] = get_args(Plane)
_MAX_ASPECT = 16


class Framing(Record):
    """How a model that was trained elsewhere had its pictures cut to size."""

    resize: int = Field(ge=1, le=4096)
    """The length in pixels that a picture is scaled to, before its centre is cut out."""
    keep_shape: bool = True
    """Whether that is the length of the shorter side, or of both sides."""
    interpolation: Interpolation = "bilinear"
    """The filter that scales it."""


class Slicing(Record):
    """How a volume is cut into the slices that a model takes."""

    slices: int = Field(8, ge=1, le=64)
    """The number of slabs that a volume is cut into, or of frames that are taken from a loop."""
    plane: Plane | None = None
    """Axial, coronal or sagittal. By default it is axial, unless the source has far fewer slices in
    another plane."""
    hounsfield: bool | None = None
    """Whether the volumes are CT, and are seen through fixed windows. By default the source's
    volumes show it."""
    width_mm: float | None = Field(None, gt=0)
    """The side of a slice in millimetres. By default the source's bodies fit into it. A wider body
    is shrunk to fit."""


class Form(NamedTuple):
    size: int  # the side of the square, in pixels
    # In place of 2-D pictures. True is the sheet of an earlier release, and None takes anything.
    volumes: Slicing | bool | None = False
    framing: Framing | None = None  # without one, the whole picture is stretched to the square

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one case's pixels. A volume's slices come first."""
        slices = [self.volumes.slices] if isinstance(self.volumes, Slicing) else []
        return *slices, self.size, self.size, 3

    @property
    def least(self) -> int | None:
        """The size down to which a JPEG may be reduced while it is decoded."""
        return None if self.framing else self.size  # Other tools decode it whole.

    def fit(self, picture: Image.Image) -> Image.Image:
        """With a framing, the same pixels as torchvision's Resize and CenterCrop give."""
        if not self.framing:
            return picture.resize((self.size, self.size), Image.Resampling.BILINEAR)
        length, scaling = self.framing.resize, Image.Resampling[self.framing.interpolation.upper()]
        width = height = length
        if self.framing.keep_shape:
            width, height = (int(length * side / min(picture.size)) for side in picture.size)
        left, top = (round((side - self.size) / 2) for side in (width, height))
        box = left, top, left + self.size, top + self.size
        if max(width, height) <= _MAX_ASPECT * length:
            return picture.resize((width, height), scaling).crop(box)
        # A thin strip would be scaled to a huge picture, only for most of it to be cut off.
        x0, y0, x1, y1 = (edge * min(picture.size) / length for edge in box)
        return picture.resize((self.size, self.size), scaling, (x0, y0, x1, y1))


# For finding out whether a file can be read at all.
ANY = Form(32, volumes=None)
