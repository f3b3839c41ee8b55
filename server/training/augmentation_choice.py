"""Which variations suit the source's images, as the images themselves show."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.settings import Augmentation
from locum.server.training.source_data import Examples

_SAMPLE, _THUMBNAIL = 200, 16
# A pixel has colour if its channels differ by more than JPEG's noise, and an image if a tenth of
# its pixels do. A grey set may hold a few such images, as ultrasound does with Doppler.
_CHROMA, _COLOURED_PIXELS, _COLOURED_IMAGES = 12, 0.1, 0.25
# Chest radiographs have a layout of 0.3, and cells, objects and most sets of lesions under 0.05.
_LAYOUT = 0.06


class AugmentationChoice(NamedTuple):
    preset: Augmentation
    reason: str

    def __str__(self) -> str:
        return f"The augmentation is '{self.preset}', because {self.reason}."


def choose_augmentation(
    examples: Examples, setting: Augmentation | Literal["auto"] = "auto"
) -> AugmentationChoice:
    """Grey images are never stained, and anatomy with a fixed layout is never turned over."""
    if setting != "auto":
        return AugmentationChoice(setting, "train.augmentation says so")
    if examples.slicing and examples.slicing.hounsfield:
        return AugmentationChoice("geometric", "every CT scanner measures in the same units")
    if examples.slicing and examples.slicing.plane:
        return AugmentationChoice("radiograph", "the volumes are grey")
    rows = sorted(range(len(examples.labels)), key=list(examples.table.digests).__getitem__)
    images = examples.images[rows[: _SAMPLE // examples.slices]]
    images = images[:, examples.slices // 2] if examples.slicing else images
    if coloured_share(images) < _COLOURED_IMAGES:
        return AugmentationChoice("radiograph", "the images are grey")
    if layout(images) > _LAYOUT + 1 / len(images):  # The more, since few images agree by chance.
        return AugmentationChoice("upright", "the images are in colour, and all lie the same way")
    return AugmentationChoice("strong", "the images are in colour, and lie any way round")


def coloured_share(images: Tensor) -> float:
    """Of the images. A black or a white ground does not count."""
    most, least = images.amax(dim=3), images.amin(dim=3)
    is_ground = (most < 2 * _CHROMA) | (least > 255 - 2 * _CHROMA)
    coloured = ((most - least > _CHROMA) & ~is_ground).sum(dim=(1, 2))
    return float((coloured > _COLOURED_PIXELS * (~is_ground).sum(dim=(1, 2))).float().mean())


def layout(images: Tensor) -> float:
    """How much better two images correlate as they are than with one turned by a quarter.

    Either may be mirrored, as a left eye is to a right one. What a camera puts into every picture
    is taken out first: uneven light is smooth, and a frame looks the same upside down.
    """
    small = functional.adaptive_avg_pool2d(images.mean(dim=3, dtype=torch.float32), _THUMBNAIL)
    small = small - functional.avg_pool2d(small, 5, 1, 2, count_include_pad=False)
    small = functional.normalize((small - small.flip(1, 2)).flatten(1)).view_as(small)

    def likeness(others: Tensor) -> float:
        both = torch.einsum("iyx,mjyx->mij", small, torch.stack([others, others.flip(2)]))
        return float(both.amax(dim=0)[~torch.eye(len(small), dtype=torch.bool)].mean())

    return likeness(small) - likeness(small.rot90(1, (1, 2)))
