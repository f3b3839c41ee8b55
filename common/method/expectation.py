"""Where each class is expected at a site that has said nothing of itself."""

from torch import Tensor

from locum.common.method.guides import SourceGuides
from locum.common.method.linear import Linear
from locum.common.method.shift import among_classes

# The variance of the class means, over that of a class's distance from its place among the others.
STEADINESS_OF_NEW = 0.75
_TRAVELLED_WORTH = 3  # the most images of its own that a site should take a travelled class for
# Noise and cameras put a new class's mean too far out, even in the span of the other classes.
_REACH = 2 / 3


def expected_discriminant(guides: SourceGuides, known: int) -> Linear:
    """The classes from `known` on are not the source's, and have only travelled."""
    term = guides.discriminant_of(expected_means(guides, known), guides.centre)
    return term.only(guides.counts > 0)


def expected_means(guides: SourceGuides, known: int) -> Tensor:
    """A class that has only travelled carries another hospital's camera, whatever its count.

    That would put it far from every image, so it is drawn towards its place among the source's.
    """
    means, source = guides.means.clone(), guides.over(range(known))
    worth = guides.counts / (1 + guides.counts / _TRAVELLED_WORTH)
    trust = worth / (worth + STEADINESS_OF_NEW * overlap(guides, known))
    for row in range(known, len(means)):
        means[row] = place_among(source, means[row]).lerp(means[row], trust[row])
    return means


def place_among(guides: SourceGuides, point: Tensor) -> Tensor:
    """The nearest point in the span of the class means, drawn towards their middle."""
    middle = guides.means.mean(dim=0)
    return middle + _REACH * among_classes(guides, point - middle)


def overlap(guides: SourceGuides, known: int) -> Tensor:
    """The variance within a class, over that between the source's classes.

    Where the classes lie far apart, they also differ much from site to site, and a few images say
    a lot. Where they overlap, as diseases do, the mean of a few images is mostly noise.
    """
    between = (guides.means[:known] @ guides.metric).var(dim=0).sum() / guides.class_variance
    noise = (1 / guides.counts[:known]).mean()  # The source's own means have some too.
    return 1 / (between - noise).clamp(min=float(between) / 3 + 1e-6)
