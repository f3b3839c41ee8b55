"""Making a site's model from the last head that it received, and keeping it fresh."""

import hashlib
import logging
from pathlib import Path

from locum.client.adaptation import TooFewImagesError, Visit, adapt, site_features
from locum.client.cache import FeatureCache, SiteFeatures
from locum.client.case_mix import class_shares
from locum.client.folder import SiteFolder
from locum.client.models import ModelStore
from locum.client.tailoring import with_case_mix
from locum.common.bundle import Bundle
from locum.common.config import read_stored, write_stored
from locum.common.method.settings import Record, SapSettings
from locum.common.network import choose_device
from locum.common.study import Seed
from locum.common.tensors import serialise
from locum.export.writer import export_onnx

log = logging.getLogger(__name__)


class LastAdaptation(Record):
    format_version: int = 1
    sap: SapSettings
    seed: Seed
    images: list[str]  # digests


def receive(
    folder: SiteFolder, bundle: Bundle, images: list[Path], sap: SapSettings, seed: int
) -> Visit:
    """Adapt a head from the server. It is kept, so that later images can start from it again."""
    bundle.save(folder.received)
    return _adapt(folder, bundle, _features(folder, bundle, images), sap, seed)


def refresh(folder: SiteFolder, images: list[Path]) -> None:
    """Follow the image folder, and adapt again when enough is new. Nothing is sent."""
    if not folder.adapted_images.exists():
        FeatureCache(folder.cache).keep_only(images)
        return
    last, bundle = read_stored(LastAdaptation, folder.adapted_images), Bundle.load(folder.received)
    try:
        features = _features(folder, bundle, images)
    except TooFewImagesError:
        return
    if (new := len(set(features.digests) - set(last.images))) >= folder.config.readapt_after:
        log.info("Adapting again, since %d images are new", new)
        _adapt(folder, bundle, features, last.sap, last.seed)


def _features(folder: SiteFolder, bundle: Bundle, images: list[Path]) -> SiteFeatures:
    bundle.extractor.to(choose_device(folder.config.device))
    return site_features(bundle, images, FeatureCache(folder.cache))


def _adapt(
    folder: SiteFolder, bundle: Bundle, features: SiteFeatures, sap: SapSettings, seed: int
) -> Visit:
    visit = adapt(bundle, features.values, folder.config.name, sap, seed)
    write_stored(folder.report, visit.report)
    own, mix = visit.bundle, folder.config.case_mix
    if reason := visit.report.rejected:
        log.warning("The adaptation is rejected, and the earlier head stays: %s.", reason)
        if folder.model.exists() and folder.adapted_images.exists():
            # Noted beside the images of the model that stays, so that they are not tried again.
            seen = {*read_stored(LastAdaptation, folder.adapted_images).images, *features.digests}
            write_stored(
                folder.adapted_images, LastAdaptation(sap=sap, seed=seed, images=sorted(seen))
            )
            return visit
    elif mix:
        shares = class_shares(mix, own.manifest.classes)
        own = with_case_mix(own, features.values, shares, sap, seed)
    own.save(folder.adapted)
    index = ModelStore(folder).add(
        lambda path: export_onnx(own, path),
        hashlib.sha256(serialise(own.tensors(), own.manifest)).hexdigest(),
        0 if reason else len(features.values),
    )
    write_stored(folder.adapted_images, LastAdaptation(sap=sap, seed=seed, images=features.digests))
    newest = index.versions[-1]
    state = "is in use" if newest.number == index.in_use else "waits for `locum site promote`"
    log.info("Model %d, adapted to %d images, %s", newest.number, newest.images, state)
    return visit
