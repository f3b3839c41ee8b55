"""Classes that the source lacks. Each is one more guide, with the source's covariance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from locum.common.method.guides import SourceGuides

_CARRY_RIDGE = 0.01  # in units of the features' mean variance
# A site's mean differs from the source's partly by its camera, and partly by its new diseases.
DRIFT_SHARE = 0.5
_HALF_SHRUNK = 200  # the width at which the covariance goes halfway to a sphere
_SHARPNESS = 0.4  # Real features are not Gaussian, and their odds would be too sure.
_LEAN = -3.25  # A site that lacks the class should seldom name it.
_FLOOR, _NEVER = -12.0, -1e6  # Log-odds far below the floor would swamp a site's smoothing.


@dataclass(frozen=True)
class AddedGuide:
    count: int  # the images behind it; none once every site that gave it is revoked
    mean: Tensor


def pool(guides: Sequence[AddedGuide]) -> AddedGuide:
    """One guide from several sites' guides of a class."""
    counts = torch.tensor([guide.count for guide in guides], dtype=torch.float32)
    means = torch.stack([guide.mean for guide in guides])
    return AddedGuide(int(counts.sum()), (counts / counts.sum().clamp(min=1)) @ means)


def extended(source: SourceGuides, added: Sequence[AddedGuide]) -> SourceGuides:
    if not added:
        return source
    counts = torch.cat([source.counts, torch.tensor([guide.count for guide in added])])
    means = [guide.mean if guide.count else source.means[0] for guide in added]
    return replace(source, counts=counts, means=torch.cat([source.means, torch.stack(means)]))


def carry(guide: AddedGuide, before: Tensor, after: Tensor) -> AddedGuide:
    """The guide under a changed extractor, given the same images' features under both.

    The change is regressed on the features, and the guide moves as a feature in its place would.
    """
    centre, change = before.mean(dim=0), after - before
    covariance = before.T.cov().double()
    ridge = _CARRY_RIDGE * covariance.diagonal().mean() * torch.eye(len(centre))
    direction = torch.linalg.solve(covariance + ridge, (guide.mean - centre).double()).float()
    moved = change.mean(dim=0) + (before - centre) @ direction @ change / len(before)
    return replace(guide, mean=guide.mean + moved)


def without_drift(source: SourceGuides, features: Tensor, centre: Tensor) -> Tensor:
    """A site's features in the place where added guides lie, given the site's mean."""
    return features - DRIFT_SHARE * (centre - source.centre)


class AddedLogits(nn.Module):
    """Appends the added classes' logits. The source's classes keep theirs, and so their order."""

    def __init__(self, source: SourceGuides, added: Sequence[AddedGuide]) -> None:
        super().__init__()
        self._known = len(source.means)
        guides, counts = extended(source, added), torch.tensor([guide.count for guide in added])
        means = guides.means - source.centre
        # The mean of few images is mostly their own noise.
        trust = counts / (counts + 1)
        means[self._known :] *= trust[:, None]
        covariance = source.cholesky @ source.cholesky.T
        sphere = covariance.diagonal().mean() * torch.eye(len(covariance))
        precision = covariance.lerp(sphere, len(sphere) / (len(sphere) + _HALF_SHRUNK)).inverse()
        weights = precision @ means.T
        # Scaled to be calibrated on draws from the source's guides, which shrinking undid.
        gaps, old = (means * weights.T).sum(dim=1), weights[:, : self._known]
        scale = _SHARPNESS * gaps[: self._known].sum() / (old * (covariance @ old)).sum()
        # What noise remains lengthens the mean, which would make the class look far from all.
        gaps[self._known :] -= (precision * covariance).sum() * trust / (counts + 1)
        bias = -scale * (gaps / 2 + source.centre @ weights)
        bias[self._known :] += torch.where(counts > 0, _LEAN, _NEVER)
        self.weights, self.bias = nn.Buffer(scale * weights), nn.Buffer(bias)

    def odds(self, features: Tensor) -> Tensor:
        """Each added class's log-odds against all of the source's, by the guides' discriminant."""
        scores = features @ self.weights + self.bias
        return scores[:, self._known :] - scores[:, : self._known].logsumexp(dim=1, keepdim=True)

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        added = logits.logsumexp(dim=1, keepdim=True) + self.odds(features).clamp(min=_FLOOR)
        return torch.cat([logits, added], dim=1)
