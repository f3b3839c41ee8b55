"""How a network that was trained elsewhere had its pictures prepared."""

import json
import math
import tempfile
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from PIL import Image
from pydantic import Field, field_validator, model_validator

from locum.common.config import validate
from locum.common.data.form import Form, Framing, Interpolation
from locum.common.errors import InputError
from locum.common.method.settings import ImageSize, Library
from locum.common.record import Record

# In the scale of 0 to 1, so that figures in grey levels are refused.
_Mean = Annotated[float, Field(ge=0, le=1)]
_Deviation = Annotated[float, Field(gt=0, le=1)]
_SAME_PIXELS = 0.01  # the mean difference that rounding can make, in that scale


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
    if not settings:
        raise InputError(f"timm has no preprocessing for '{name}' that Locum can follow. {ask}")
    return of_timm(settings.to_dict(), name, ask)


def of_timm(settings: Mapping[str, Any], name: str, cure: str = "") -> Preprocessing:
    """From a `pretrained_cfg`."""
    channels, size, width = settings.get("input_size") or (0, 0, 0)
    if settings.get("crop_mode") == "border" or size != width or channels != 3:
        raise InputError(f"timm has no preprocessing for '{name}' that Locum can follow. {cure}")
    given = {key: settings.get(key) for key in ("interpolation", "mean", "std")}
    given |= {"size": size, "resize": max(size, math.floor(size / settings.get("crop_pct", 0.875)))}
    return validate(Preprocessing, given | {"stretch": settings.get("crop_mode") == "squash"}, name)


def of_processor(settings: Mapping[str, Any], model_type: object, name: str) -> Preprocessing:
    """From a preprocessor_config.json, with the library's own class and never one from a hub.

    Each class reads its settings in its own way. So the usual readings are tried on a picture, and
    the one that gives the class's own pixels is taken.
    """
    processor = _processor(settings, model_type, name)
    noise = np.random.default_rng(0).integers(256, size=(15, 20, 3), dtype=np.uint8)
    picture = Image.fromarray(noise).resize((640, 480), Image.Resampling.BICUBIC)
    [theirs] = processor(picture, return_tensors="np")["pixel_values"]
    size, own = theirs.shape[-1], processor.to_dict()
    mean, std = (own["image_mean"], own["image_std"]) if own.get("do_normalize") else (0, 1)
    interpolation = Image.Resampling(own.get("resample", 2)).name.lower()
    lengths = {*dict(own["size"]).values(), size, int(size / (own.get("crop_pct") or 0.875))}

    def error(reading: Preprocessing) -> float:
        pixels = np.asarray(Form(size, framing=reading.framing).fit(picture)) / 255
        return float(np.abs(theirs.transpose(1, 2, 0) * reading.std + reading.mean - pixels).mean())

    given = {"size": size, "interpolation": interpolation, "mean": mean, "std": std}
    readings = [
        validate(Preprocessing, given | {"resize": length, "stretch": stretch}, name)
        for length, stretch in product(sorted(filter(None, lengths)), (True, False))
        if length >= size and theirs.shape == (3, size, size)
    ]
    if not readings or error(best := min(readings, key=error)) > _SAME_PIXELS:
        raise InputError(
            f"{name} prepares its pictures in a way that Locum cannot follow. It can scale them, "
            "cut out a central square and normalise them."
        )
    return best


def _processor(settings: Mapping[str, Any], model_type: object, name: str) -> Any:
    from transformers import AutoImageProcessor

    with tempfile.TemporaryDirectory() as folder:  # which holds no code, whatever the origin does
        own = {key: value for key, value in settings.items() if key != "auto_map"}
        Path(folder, "preprocessor_config.json").write_text(json.dumps(own))
        Path(folder, "config.json").write_text(json.dumps({"model_type": model_type}))
        try:
            return AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        except (ValueError, KeyError, TypeError, AttributeError, OSError) as error:
            raise InputError(
                f"The installed transformers does not know how {name} prepares its pictures, and "
                "Locum runs no code from a hub."
            ) from error
