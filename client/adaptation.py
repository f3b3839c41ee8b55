"""SAP at one site. `locum adapt` and the ClientApp both come here."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from locum.client.cache import Encoder, FeatureCache, SiteFeatures
from locum.common.bundle import Bundle
from locum.common.errors import InputError, LocumError
from locum.common.method.guides import SiteGuides
from locum.common.method.moments import estimate_mix
from locum.common.method.sap import adapt_head
from locum.common.method.seeding import seeded
from locum.common.method.settings import SapSettings
from locum.common.network import Network

MIN_IMAGES = 16


class TooFewImagesError(InputError):
    def __init__(self, found: int) -> None:
        super().__init__(
            f"Adaptation needs at least {MIN_IMAGES} distinct, readable images, and found {found}."
        )


@dataclass(frozen=True)
class Visit:
    bundle: Bundle  # with this site's adapter
    guides: SiteGuides
    losses: dict[str, list[float]]


def site_features(bundle: Bundle, images: Sequence[Path], cache: FeatureCache) -> SiteFeatures:
    manifest = bundle.manifest
    encoder = Encoder(
        "features", manifest.extractor_hash, manifest.model.image_size, bundle.extractor
    )
    return cache.encode(images, encoder)


@torch.no_grad()
def site_mix(bundle: Bundle, features: Tensor, settings: SapSettings) -> Tensor:
    """The class shares that the site is taken to have."""
    if settings.mix == "source":
        return bundle.guides.shares
    probabilities = Network(bundle).probabilities(features)
    predictions = torch.from_numpy(bundle.manifest.calibration.decide(probabilities.numpy()))
    return estimate_mix(bundle.guides, features, predictions)


def adapt(
    bundle: Bundle, features: SiteFeatures, site: str, settings: SapSettings, seed: int
) -> Visit:
    """Adapt the bundle's head to a site. What was particular to another is left behind."""
    if len(features.values) < MIN_IMAGES:
        raise TooFewImagesError(len(features.values))
    bundle = bundle.travelling()
    earlier = [guides for name, guides in bundle.site_guides.items() if name != site]
    mix = site_mix(bundle, features.values, settings)
    with seeded(seed):
        result = adapt_head(
            features.values, bundle.head, bundle.quantizer, bundle.guides, earlier, mix, settings
        )
    if not all(
        p.isfinite().all() for p in (*result.head.parameters(), *result.adapter.parameters())
    ):
        raise LocumError("Adaptation diverged. Lower sap.head_rate and sap.adapter_rate.")
    adapted = bundle.after_visit(site, result.head, result.guides, result.adapter)
    return Visit(adapted, result.guides, result.losses)
