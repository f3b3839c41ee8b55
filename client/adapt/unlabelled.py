"""What a site learns from its unlabelled images alone. Only this may leave as a head or guides."""

from dataclasses import dataclass, field

from torch import Tensor

from locum.client.adapt import guard
from locum.common.errors import InputError
from locum.common.method.findings_adapter import adapter_type
from locum.common.method.guides import SiteGuides
from locum.common.method.sap import adapt_head
from locum.common.method.seeding import evenly, seeded
from locum.common.method.settings import SapSettings
from locum.common.method.shift import Shift
from locum.common.method.site_adapter import MOST_IMAGES, SiteAdapter
from locum.common.model.shared import SharedModel

MIN_IMAGES = 16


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
    fitted = adapter_of(model, settings).fit(features)
    if settings.method == "locum":
        features = features - fitted.offset_
    earlier = [guides for name, guides in model.site_guides.items() if name != site]
    with seeded(seed):
        result = adapt_head(
            features, model.head, model.quantizer, model.guides, earlier, fitted.prior_, settings
        )
        if reason := guard.check_head(model, result.head):
            return Visit(site, model, shift, failed=reason)
    adapted = model.after_visit(site, result.head, result.guides)
    return Visit(site, adapted, shift, guides=result.guides, losses=result.losses)


def adapter_of(model: SharedModel, settings: SapSettings) -> SiteAdapter:
    """On the source's own guides, since the pool comes from labels."""
    return adapter_type(model.guides)(model.guides, model.guide_weight, settings.estimator)
