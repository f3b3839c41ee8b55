"""What a site learns from its unlabelled images alone. Only this may leave as a head or guides."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from locum.client.adapt import guard
from locum.common.errors import InputError
from locum.common.method.calibration import estimate_prior, floored
from locum.common.method.guides import SiteGuides
from locum.common.method.offset import site_offset
from locum.common.method.sap import adapt_head
from locum.common.method.seeding import evenly, seeded
from locum.common.method.settings import SapSettings
from locum.common.method.shift import Shift
from locum.common.method.site_fit import MOST_IMAGES
from locum.common.model.shared import SharedModel

MIN_IMAGES = 16
_MIX_STEPS = 5


class TooFewImagesError(InputError):
    def __init__(self, found: int, copies: int = 0) -> None:
        super().__init__(
            f"Adaptation needs at least {MIN_IMAGES} distinct, readable images, and found {found}"
            + (f", with {copies} copies" if copies else "")
            + ". The earlier model stays."
        )


@dataclass(frozen=True)
class Visit:
    site: str
    model: SharedModel  # that travels on. It is as it came where either reason below is set.
    shift: Shift
    foreign: str | None = None  # why the images seem to be nothing to adapt to
    failed: str | None = None  # why the head that SAP trained is of no use
    guides: SiteGuides | None = None
    losses: dict[str, list[float]] = field(default_factory=dict)


def visit(
    model: SharedModel, features: Tensor, site: str, settings: SapSettings, seed: int
) -> Visit:
    """Measure the shift, and run SAP. Neither looks at the pool, which comes from labels."""
    if len(features) < MIN_IMAGES:
        raise TooFewImagesError(len(features))
    features = evenly(features, MOST_IMAGES)
    shift = Shift.measure(model.guides, features)
    if reason := guard.check_images(shift):
        return Visit(site, model, shift, foreign=reason)
    if settings.method == "locum":
        features = features - site_offset(
            model.guides, model.guide_weight, features, shift, mix=None
        )
    earlier = [guides for name, guides in model.site_guides.items() if name != site]
    with seeded(seed):
        mix = guessed_mix(model, features)
        result = adapt_head(
            features, model.head, model.quantizer, model.guides, earlier, mix, settings
        )
        if reason := guard.check_head(model, result.head):
            return Visit(site, model, shift, failed=reason)
    adapted = model.after_visit(site, result.head, result.guides)
    return Visit(site, adapted, shift, guides=result.guides, losses=result.losses)


@torch.no_grad()
def guessed_mix(model: SharedModel, features: Tensor) -> Tensor:
    """The class shares in which the source is compared with the site."""
    evidence = model.head_evidence(features, len(model.guides.means)) + model.linear(features)
    return floored(estimate_prior(evidence, model.guides.shares, _MIX_STEPS))
