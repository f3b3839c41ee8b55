"""What viewer.js asks of a server, and what it is told."""

import io
from typing import Self

from PIL import Image
from pydantic import NonNegativeInt, PositiveFloat

from locum.common.data.volumes import Volume
from locum.common.record import Record


class View(Record):
    """How a picture is asked for. Without a `width`, it is shown through its first window."""

    level: float = 0
    width: PositiveFloat | None = None
    slice: NonNegativeInt | None = None  # of a volume. By default it is the middle one.

    def of(self, volume: Volume, index: int) -> Image.Image:
        """One of a volume's slices, through this window."""
        window = (self.level, self.width) if self.width else None
        return volume.picture(min(index, len(volume) - 1), window)


class Window(Record):
    """The range of a picture's values, and the part of it that is shown at first."""

    low: float
    high: float
    level: float
    width: float


class Controls(Record):
    """What a person can change in a picture, besides its size."""

    window: Window | None = None
    slices: int = 1
    plane: str | None = None  # The frames of a loop have none.

    @classmethod
    def of(cls, volume: Volume) -> Self:
        if not volume.window:
            return cls(slices=len(volume))
        (low, high), (level, width) = volume.extent, volume.window
        window = Window(low=low, high=high, level=level, width=width)
        return cls(window=window, slices=len(volume), plane=volume.plane)


def as_jpeg(picture: Image.Image, side: int) -> bytes:
    """No larger than `side`, and with none of the file's tags."""
    picture.thumbnail((side, side))
    picture.info.clear()
    picture.save(out := io.BytesIO(), "JPEG", quality=95, subsampling=0)
    return out.getvalue()
