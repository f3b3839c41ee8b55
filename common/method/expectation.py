"""Where each class is expected at a site that has said nothing of itself."""

from torch import Tensor

from locum.common.method.guides import SourceGuides
from locum.common.method.linear import Linear
from locum.common.method.shift import among_classes

# The variance of the class means, over that of a class's distance from its place among the others.
STEADINESS_OF_NEW = 0.75
_TRAVELLED_WORTH = 3  # the most images of its own that a site should take a travelled class for
_TRUSTED = 0.9  # A mean with more of its class than this in it is left as it is.


def expected_discriminant(guides: SourceGuides, known: int) -> Linear:
    """The classes from `known` on are not the source's, and have only travelled."""
    term = guides.discriminant_of(expected_means(guides, known), guides.centre)
    return term.only(guides.counts > 0)


def expected_means(guides: SourceGuides, known: int) -> Tensor:
    """A mean of few images is partly noise, which would put its class far from every image.

    So it is drawn towards its place among the other classes, which few images do tell. A class
    that has only travelled also carries another hospital's camera, however many images it has.
    """
    worth, means = guides.counts.clone(), guides.means.clone()
    worth[known:] = worth[known:] / (1 + worth[known:] / _TRAVELLED_WORTH)
    trust = worth / (worth + STEADINESS_OF_NEW * overlap(guides, known))
    for row in (trust < _TRUSTED).nonzero()[:, 0].tolist():
        others = [other for other in range(known) if other != row]
        means[row] = place_among(guides.over(others), means[row]).lerp(means[row], trust[row])
    return means


def place_among(guides: SourceGuides, point: Tensor) -> Tensor:
    """The nearest point in the span of the class means."""
    middle = guides.means.mean(dim=0)
    return middle + among_classes(guides, point - middle)


def overlap(guides: SourceGuides, known: int) -> Tensor:
    """The variance within a class, over that between the source's classes.

    Where the classes lie far apart, they also differ much from site to site, and a few images say
    a lot. Where they overlap, as diseases do, the mean of a few images is mostly noise.
    """
    between = (guides.means[:known] @ guides.metric).var(dim=0).sum().clamp(min=1e-6)
    return guides.class_variance / between
