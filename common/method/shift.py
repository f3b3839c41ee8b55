"""Signs of how a site differs from the source. None needs a label."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.guides import SourceGuides
from locum.common.method.seeding import evenly

_SAMPLE, _NEIGHBOURS = 2000, 5
# Each step sets in at the first value of its sign, and is taken whole from the second on.
_CAMERA, _CLUSTERING, _ANY_SHIFT = (0.6, 0.9), (0.52, 0.65), (0.12, 0.22)
_VARIETY = (1.1, 1.45)


@dataclass(frozen=True)
class Shift:
    camera: float  # the mean's move that no mix of the classes explains, in radii of a class
    clustering: float  # how far above chance an image's neighbours share its prediction
    variety: float  # how much more the images vary among the classes than those of one class do
    distance: float  # between the two means, over the source's standard deviation
    likeness: float  # the cosine between the two covariances
    spread: float  # the site's standard deviation, over the source's

    @classmethod
    def measure(cls, guides: SourceGuides, features: Tensor) -> Self:
        move = features.mean(dim=0) - guides.centre
        centred = evenly(features, _SAMPLE) - features.mean(dim=0)
        offsets = guides.means - guides.centre
        total = guides.covariance + (offsets.T * guides.shares) @ offsets
        unexplained = (move - among_classes(guides, move)) @ guides.metric
        predictions = guides.discriminant(centred + guides.centre).argmax(dim=1)
        return cls(
            camera=float(unexplained.norm() / guides.class_variance.sqrt()),
            clustering=_agreement(centred @ guides.metric, predictions),
            variety=_variety(guides, centred),
            distance=float(move.norm() / total.trace().sqrt()),
            likeness=_likeness(centred, total),
            spread=float((centred.var(dim=0).sum() / total.trace()).sqrt()),
        )

    @property
    def new_camera(self) -> float:
        """From 0 to 1: how plainly the camera or the stain has changed.

        The move of a site that seems to see one class may be that class's own look, so it does
        not count.
        """
        return _ramp(self.camera, *_CAMERA) * _ramp(self.variety, *_VARIETY)

    @property
    def clusters(self) -> float:
        """From 0 to 1: how plainly the images fall into their classes by themselves.

        At a site that is just like the source it is 0, since there the guides are right already.
        """
        return _ramp(self.clustering, *_CLUSTERING) * _ramp(self.camera, *_ANY_SHIFT)


def among_classes(guides: SourceGuides, move: Tensor) -> Tensor:
    """The part of a move that other class shares could also cause. Only it changes evidence."""
    offsets = (guides.means - guides.means.mean(dim=0)).double()
    inverse = torch.linalg.pinv(offsets @ guides.metric.double(), rtol=1e-4)
    return ((move @ guides.metric).double() @ inverse @ offsets).to(move.dtype)


def neighbours(points: Tensor) -> Tensor:
    """The rows nearest to each, by direction."""
    directions = functional.normalize(points, dim=1)
    return (directions @ directions.T).topk(min(_NEIGHBOURS + 1, len(points))).indices[:, 1:]


def _agreement(points: Tensor, predictions: Tensor) -> float:
    """Cohen's kappa between an image's prediction and those of its nearest neighbours."""
    agreed = (predictions[neighbours(points)] == predictions[:, None]).float().mean()
    chance = (predictions.bincount() / len(predictions)).square().sum()
    return float((agreed - chance) / (1 - chance).clamp(min=0.05))


def _variety(guides: SourceGuides, centred: Tensor) -> float:
    """The variance in the span of the class means over the rest, here and within a class."""
    means = (guides.means - guides.means.mean(dim=0)) @ guides.metric
    span = guides.metric @ torch.linalg.svd(means, full_matrices=False).Vh[: len(means) - 1].T
    here, whole = (centred @ span).square().sum(), (centred @ guides.metric).square().sum()
    within = (span * (guides.covariance @ span)).sum()
    return float(here * (guides.class_variance - within) / ((whole - here) * within + 1e-12))


def _likeness(centred: Tensor, covariance: Tensor) -> float:
    """The site's own norm comes from pairs of different images, or few would look unlike any."""
    count, pairs = len(centred), (centred @ centred.T).square()
    own = ((pairs.sum() - pairs.trace()) / (count * (count - 1))).clamp(min=0).sqrt()
    shared = (centred @ covariance * centred).sum() / count
    return float((shared / (own * covariance.norm() + 1e-30)).clamp(max=1))


def _ramp(value: float, start: float, end: float) -> float:
    return min(1.0, max(0.0, (value - start) / (end - start)))
