"""How a classifier that was trained elsewhere had its pictures prepared."""

import math
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from locum.common.config import validate
from locum.common.data.form import Framing, Interpolation
from locum.common.errors import InputError
from locum.common.method.settings import ImageSize, Library
from locum.common.record import Record

# In the scale of 0 to 1, so that figures in grey levels are refused.
_Mean = Annotated[float, Field(ge=0, le=1)]
_Deviation = Annotated[float, Field(gt=0, le=1)]


class Preprocessing(Record):
    """As torchvision's Resize, CenterCrop, ToTensor and Normalize do it."""

    size: ImageSize
    """The side of the square that the network takes."""
    resize: int | None = Field(None, le=4096)
    """The shorter side is scaled to this, and the centre is cut out. Without it nothing is cut."""
    stretch: bool = False
    """Whether both sides are scaled to `resize`."""
    interpolation: Interpolation = "bilinear"
    mean: tuple[_Mean, _Mean, _Mean]
    std: tuple[_Deviation, _Deviation, _Deviation]

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _one_for_all_channels(cls, given: Any) -> Any:
        values = [given] if isinstance(given, int | float) else given
        if isinstance(values, list | tuple) and len(values) not in (1, 3):
            raise ValueError("give one number, or one each for red, green and blue")
        return 3 * values if isinstance(values, list | tuple) and len(values) == 1 else values

    @model_validator(mode="after")
    def _crop_fits(self) -> Self:
        if self.resize is not None and self.resize < self.size:
            raise ValueError("resize must be at least size, which is cut out of it")
        return self

    @property
    def framing(self) -> Framing:
        return Framing(
            resize=self.resize or self.size,
            keep_shape=bool(self.resize) and not self.stretch,
            interpolation=self.interpolation,
        )

    def at(self, size: int | None) -> Self:
        """The same view of a picture, at another size."""
        if size is None:
            return self
        resize = self.resize and round(self.resize * size / self.size)
        return self.model_copy(update={"size": size, "resize": resize})

    @property
    def is_grey(self) -> bool:
        """Whether it treats the three channels alike."""
        return len(set(self.mean)) == len(set(self.std)) == 1

    def __str__(self) -> str:
        framing = self.framing
        sides = "The shorter side is" if framing.keep_shape else "Both sides are"
        is_cut = framing.keep_shape or framing.resize > self.size
        mean, std = (" ".join(f"{x:g}" for x in values) for values in (self.mean, self.std))
        return (
            f"{sides} scaled to {framing.resize} pixels ({self.interpolation})"
            + (f", and the central {self.size} are cut out" if is_cut else "")
            + f". The mean is {mean}, and the std {std}."
        )


def published(library: Library, name: str) -> Preprocessing:
    """What timm's own scripts use for this network. Torchvision leaves it to each script."""
    ask = "Give its size, its mean and its std, and its resize if its pictures were cropped."
    if library != "timm":
        raise InputError(f"A checkpoint does not record how its pictures were prepared. {ask}")
    import timm

    try:
        settings = timm.get_pretrained_cfg(name)
    except RuntimeError:  # It has the network, but no weights of that tag.
        settings = None
    if not settings or settings.crop_mode == "border" or len(set(settings.input_size[1:])) > 1:
        raise InputError(f"timm has no preprocessing for '{name}' that Locum can follow. {ask}")
    size = settings.input_size[1]
    given = {key: getattr(settings, key) for key in ("interpolation", "mean", "std")}
    given |= {"size": size, "resize": math.floor(size / settings.crop_pct)}
    return validate(Preprocessing, given | {"stretch": settings.crop_mode == "squash"}, name)
