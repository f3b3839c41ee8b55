"""How far an image lies from what a site usually sees."""

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.guides import FAMILIAR_SHARE, SourceGuides, squared_distances
from locum.common.method.seeding import seeded

COMPONENTS = 64
_FEWEST = 100  # With fewer images, all are needed for the radius.
_IMAGES_PER_COMPONENT = 4


def fit_familiarity(
    guides: SourceGuides, images: Tensor, examples: Tensor
) -> tuple[Tensor, Tensor]:
    """The site's principal components (COMPONENTS, features) and its radius, given its own guides.

    They are the directions in which its images vary more than the source's do. Distances along
    them are scaled down, or the radius would be so wide that pictures of another kind lay within
    it. The radius also holds the `examples` of new classes, which the images may lack.
    """
    points = (images - guides.centre) @ guides.whitening
    centres = (guides.means - guides.centre) @ guides.whitening
    components = points[:0]
    if len(points) >= _FEWEST:
        is_held_out = torch.arange(len(points)) % 3 == 0
        fitted, points = points[~is_held_out], points[is_held_out]
        residuals = fitted - centres[squared_distances(fitted, centres).argmin(dim=1)]
        count = min(COMPONENTS, len(fitted) // _IMAGES_PER_COMPONENT, points.shape[1] // 2)
        with seeded(0):
            _, lengths, directions = torch.svd_lowrank(residuals, count)
        deviations = (lengths / len(fitted) ** 0.5).clamp(min=1)
        components = (directions * (1 - 1 / deviations).sqrt()).T
    groups = points, (examples - guides.centre) @ guides.whitening
    centres = scaled_down(components, centres)
    distances = (squared_distances(scaled_down(components, g), centres) for g in groups)
    radius = torch.stack([_bound(d.amin(dim=1)) for d in distances if len(d)])
    return functional.pad(components, (0, 0, 0, COMPONENTS - len(components))), radius.max().sqrt()


def _bound(distances: Tensor) -> Tensor:
    """Halfway between two images. For one that lay on it, rounding would decide the flag."""
    first = int(FAMILIAR_SHARE * (len(distances) - 1))
    return distances.sort().values[first : first + 2].mean()


def scaled_down(components: Tensor, whitened: Tensor) -> Tensor:
    """Whitened rows, scaled down along the components."""
    return whitened - whitened @ components.T @ components
