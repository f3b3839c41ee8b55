"""Where a class that other hospitals added is expected at a site that has no example of it."""

import torch
from torch import Tensor

from locum.common.method.guides import SourceGuides
from locum.common.method.linear import Linear

# The variance of the class means, over that of a class's distance from its place among the others.
_MEAN_PRECISION = 0.75
_MOST_TRAVELLED = 3  # the most images of its own that a site should take a travelled class for
# Noise and cameras put a new class's mean too far out, even in the span of the other classes.
_SHRINKAGE = 2 / 3


def expected_discriminant(guides: SourceGuides, known: int) -> Linear:
    """The classes from `known` on are not the source's, and have only travelled."""
    term = guides.discriminant_of(expected_means(guides, known), guides.centre)
    return term.only(guides.is_described)


def expected_means(guides: SourceGuides, known: int) -> Tensor:
    """A class that has only travelled carries another hospital's camera, whatever its count.

    That would put it far from every image, so it is drawn towards its place among the source's.
    A finding travels without its camera, and the pool has allowed for its noise.
    """
    if guides.questions.findings:
        return guides.means
    means, source = guides.means.clone(), guides.over(range(known))
    effective = guides.counts / (1 + guides.counts / _MOST_TRAVELLED)
    trust = effective / (effective + _MEAN_PRECISION * source.overlap)
    for row in range(known, len(means)):
        means[row] = place_among(source, means[row]).lerp(means[row], trust[row])
    return means


def place_among(guides: SourceGuides, point: Tensor) -> Tensor:
    """The nearest point in the span of the class means, drawn towards their middle."""
    middle = guides.means.mean(dim=0)
    inside = (point - middle) @ guides.metric @ guides.span @ guides.span.T
    return middle + _SHRINKAGE * torch.linalg.solve(guides.metric.T, inside)
