"""A first, closed-form alignment of a site's features with the guides."""

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.guides import SourceGuides

# Added to both covariances, in units of the guides' mean variance. Directions that vary less
# than this, as most do at a small site, are left nearly as they are.
RIDGE = 0.2


def estimate_mix(guides: SourceGuides, features: Tensor, predictions: Tensor) -> Tensor:
    """A site's class shares: those predicted for familiar images, and the source's for the rest.

    Aligning to the wrong mix moves images into classes that the site lacks. But far from the
    guides a prediction is an artefact of the camera, and following it would change nothing.
    """
    familiar = guides.distances(features).amin(dim=1) <= guides.radius
    votes = functional.one_hot(predictions, len(guides.means)).to(features.dtype)
    return votes.where(familiar[:, None], guides.shares).mean(dim=0)


def mixture_moments(guides: SourceGuides, mix: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and covariance of the guides, mixed in the given shares."""
    mean = mix @ guides.means
    offsets = guides.means - mean
    return mean, guides.cholesky @ guides.cholesky.T + (offsets.T * mix) @ offsets


def transport(features: Tensor, mean: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
    """The map f -> f T + b that gives features these moments and moves them least.

    T = C^-1/2 (C^1/2 S C^1/2)^1/2 C^-1/2, from the features' covariance C to the target S.
    """
    ridge = RIDGE * covariance.diagonal().mean() * torch.eye(len(mean))
    own, target = (features.T.cov() + ridge).double(), (covariance + ridge).double()
    root = _square_root(own)
    inverse_root = root.inverse()
    matrix = (inverse_root @ _square_root(root @ target @ root) @ inverse_root).to(features.dtype)
    return matrix, mean - features.mean(dim=0) @ matrix


def _square_root(matrix: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    return (vectors * values.clamp(min=0).sqrt()) @ vectors.T
