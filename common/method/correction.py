"""A site's correction of the logits, from its own unlabelled images. It never travels.

Under another camera, the model errs on single images at random, and on all of them alike. The
first is met by asking an image's neighbours, and the second by one bias for each class.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from locum.common.method.settings import CorrectionSettings

MAX_LANDMARKS = 256
# With fewer landmarks than images, no image's features can be solved for from the landmarks.
_IMAGES_PER_LANDMARK = 3
_SIMILARITY_SCALE = 0.05
# Dissent beyond that of this share of the site's own images is taken for evidence, not for noise.
_USUAL_DISSENT, _FADE_POWER = 0.95, 6
_VOTE_SHARPNESS = 3.0
# Added to both shares, so that a class which nobody votes for is made rarer, and never ruled out.
_VOTE_FLOOR = 0.03


class Correction(nn.Module):
    """Calibrated logits (N, classes) to the site's. It is the identity at the start."""

    def __init__(self, features: int, classes: int, landmarks: int) -> None:
        super().__init__()
        self.centre: Tensor = nn.Buffer(torch.zeros(features))
        self.landmarks: Tensor = nn.Buffer(torch.zeros(landmarks, features))  # unit directions
        self.opinions: Tensor = nn.Buffer(torch.zeros(landmarks, classes))  # their mean logits
        self.tolerance: Tensor = nn.Buffer(torch.ones(()))  # the dissent that halves smoothing
        self.smoothing: Tensor = nn.Buffer(torch.zeros(()))
        self.bias: Tensor = nn.Buffer(torch.zeros(classes))
        self.weights: Tensor = nn.Buffer(torch.zeros(features, classes))  # learned from labels

    def directions(self, features: Tensor) -> Tensor:
        return functional.normalize(features - self.centre, dim=1)

    def dissent(self, features: Tensor, logits: Tensor) -> Tensor:
        """Each image's logits, less those of the landmarks near it."""
        nearness = self.directions(features) @ self.landmarks.T / _SIMILARITY_SCALE
        difference = logits - nearness.softmax(dim=1) @ self.opinions
        return difference - difference.mean(dim=1, keepdim=True)

    def smooth(self, features: Tensor, logits: Tensor) -> Tensor:
        """Move each image's logits towards its neighbours'.

        An image that dissents far more than is usual keeps its own. Otherwise a site with only
        nevi would outvote its first melanoma.
        """
        dissent = self.dissent(features, logits)
        surprise = dissent.square().sum(dim=1, keepdim=True).sqrt() / self.tolerance
        return logits - self.smoothing * dissent / (1 + surprise**_FADE_POWER)

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        return self.smooth(features, logits) + self.directions(features) @ self.weights + self.bias


@torch.no_grad()
def fit_correction(
    features: Tensor,
    logits: Tensor,
    source_logits: Tensor,
    prior: Tensor,
    settings: CorrectionSettings,
) -> Correction:
    """`source_logits` is the mean on held-out source images, which added classes lack."""
    count = min(MAX_LANDMARKS, len(features) // _IMAGES_PER_LANDMARK)
    correction = Correction(features.shape[1], logits.shape[1], count)
    correction.centre = features.mean(dim=0)
    directions = correction.directions(features)
    seeds = directions[torch.randperm(len(features))[:count]]
    members = (seeds @ directions.T).topk(min(settings.neighbours, len(features))).indices
    correction.landmarks = functional.normalize(directions[members].mean(dim=1), dim=1)
    correction.opinions = logits[members].mean(dim=1)
    dissent = correction.dissent(features, logits).norm(dim=1)
    correction.tolerance = dissent.quantile(_USUAL_DISSENT).clamp(min=1e-3)
    correction.smoothing.fill_(settings.smoothing)

    shares = vote(correction.smooth(features, logits), prior)
    rarity = ((shares + _VOTE_FLOOR) / (prior + _VOTE_FLOOR)).log()
    # The mean's drift is part camera and part case mix, so only a share of it is undone.
    drift = logits.mean(dim=0)[: len(source_logits)] - source_logits
    drift = functional.pad(drift - drift.mean(), (0, len(prior) - len(drift)))
    bias = settings.prior_shift * rarity - settings.centring * drift
    correction.bias = bias - bias.mean()
    return correction


def vote(logits: Tensor, prior: Tensor) -> Tensor:
    """The class shares of nearly hard predictions.

    Under a shift the mean probability stays near the prior, and EM runs away with the errors.
    """
    return (_VOTE_SHARPNESS * (logits + prior.log())).softmax(dim=1).mean(dim=0)
