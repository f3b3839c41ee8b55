"""How a site answers the server. No Flower."""

import logging

import numpy as np

from locum.client.adaptation import TooFewImagesError, adapt, site_features
from locum.client.cache import FeatureCache
from locum.client.folder import SiteFolder
from locum.client.meta_training import take_round
from locum.common.bundle import Bundle
from locum.common.data.folders import list_images
from locum.common.messages import (
    Content,
    Hello,
    HelloRequest,
    MessageError,
    Refusal,
    Reply,
    RoundRequest,
    VisitReply,
    VisitRequest,
)
from locum.common.network import choose_device
from locum.common.tensors import guide_tensors
from locum.export.writer import export_onnx

log = logging.getLogger(__name__)

_CURVE_POINTS = 30


def answer(folder: SiteFolder, request: Content) -> Reply:
    """A failure is logged here, and reaches the server as a code alone."""
    config = folder.config
    try:
        match request:
            case HelloRequest():
                return Hello(site=config.name)
            case RoundRequest():
                images, cache = list_images(config.images), FeatureCache(folder.cache)
                return take_round(request, images, cache, choose_device(config.device))
            case VisitRequest():
                return _receive_head(folder, request)
        raise MessageError("the message is not a request")
    except TooFewImagesError as error:
        log.error("%s", error)
        return Refusal(problem="too_few_images")
    except Exception:
        log.exception("The server's request failed")
        return Refusal(problem="failed")


def _receive_head(folder: SiteFolder, request: VisitRequest) -> VisitReply:
    config = folder.config
    bundle = Bundle.from_tensors(request.manifest, request.bundle)
    bundle.extractor.to(choose_device(config.device))
    features = site_features(bundle, list_images(config.images), FeatureCache(folder.cache))
    visit = adapt(bundle, features, config.name, request.sap, request.seed)
    visit.bundle.save(folder.adapted)
    export_onnx(visit.bundle, folder.model)
    return VisitReply(
        visit=request.visit,
        head=visit.bundle.head.state_dict(),
        guides=guide_tensors(visit.guides),
        losses={term: _thin(curve) for term, curve in visit.losses.items()},
    )


def _thin(curve: list[float]) -> list[float]:
    return [float(part.mean()) for part in np.array_split(curve, min(_CURVE_POINTS, len(curve)))]
