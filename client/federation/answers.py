"""How a site answers the server. No Flower."""

import logging

import numpy as np

from locum.client.adapt.fitting import Orders
from locum.client.adapt.kept_visit import visit_to
from locum.client.adapt.received import keep_received, keep_source
from locum.client.adapt.reconcile import reconcile
from locum.client.adapt.unlabelled import TooFewImagesError
from locum.client.data import image_folder
from locum.client.federation import news, secure_sums
from locum.client.federation.contributions import contribute, own_part
from locum.client.federation.disclosure import withhold
from locum.client.federation.final_scores import score_models
from locum.client.federation.kept_extractor import read_holding, take_delivery
from locum.client.federation.policy import Policy
from locum.client.federation.rap_round import take_round
from locum.client.federation.refusals import RefusedError
from locum.client.folder import SiteFolder
from locum.client.store.adaptation import last_adaptation
from locum.client.store.models import ModelStore
from locum.common.method.settings import SapSettings
from locum.common.model.site import SiteModel
from locum.common.model.tensors import class_means_tensors, guide_tensors
from locum.common.protocol.messages import (
    Content,
    Hello,
    HelloRequest,
    MessageError,
    PoolRequest,
    Refusal,
    Reply,
    RoundRequest,
    ScoreRequest,
    SumRequest,
    VisitReply,
    VisitRequest,
)

log = logging.getLogger(__name__)

_CURVE_POINTS = 30


def answer(folder: SiteFolder, request: Content) -> Reply:
    """A failure is logged here, and reaches the server as a code alone."""
    try:
        while True:
            policy = folder.policy()
            reply = _work(folder, request, policy)
            if folder.policy() == policy:  # Or else the work is done again, under the new one.
                return withhold(reply, policy)
    except TooFewImagesError as error:
        log.error("%s", error)
        return Refusal(problem="too_few_images")
    except RefusedError as error:
        log.error("%s", error)
        return Refusal(problem=error.problem)
    except image_folder.ImagesUnavailableError as error:
        log.error("The images are not available: %s", error)
        return Refusal(problem="images_unavailable")
    except Exception as error:
        log.exception("The server's request failed: %s", error)
        return Refusal(problem="failed")


def _work(folder: SiteFolder, request: Content, policy: Policy) -> Reply:
    match request:
        case HelloRequest():
            return Hello(
                site=folder.config.name,
                sends_updates="updates" in policy.shared,
                has_model=bool(ModelStore(folder).index().versions),
                holding=read_holding(folder)[0],
                demands_sums=policy.secure,
                has_labels=news.has_labels(folder),
                classes=news.offered_classes(folder),
            )
        case RoundRequest():
            log.info("Taking part in round %d", request.round)
            return take_round(folder, request, policy, list(image_folder.scan(folder)))
        case PoolRequest():
            return contribute(folder, request, policy)
        case SumRequest():
            return secure_sums.take_step(folder, request, policy)
        case VisitRequest():
            log.info("Adapting the shared model (visit %d)", request.visit)
            return _take_visit(folder, request, policy.within(request.sap))
        case ScoreRequest():
            return score_models(folder, request, policy)
    raise MessageError("the message is not a request")


def _take_visit(folder: SiteFolder, request: VisitRequest, sap: SapSettings) -> VisitReply:
    bundle = take_delivery(folder, request)
    orders = Orders(sap=sap, increment=request.increment, seed=request.seed)
    images = list(image_folder.scan(folder))
    with folder.adapting():
        keep_source(folder, request.source_manifest, request.source)
        keep_received(folder, bundle, orders, own_part(folder, request, bundle))
        state = reconcile(folder, images)
        assert state
        visit, last = visit_to(folder, state.received, state.inputs), last_adaptation(folder)
    if fault := state.inputs.fault:
        log.error("No model is made until this is mended: %s", fault)
    reply = VisitReply(visit=request.visit, rejected=bool(fault or (last and last.rejected)))
    if visit.guides:  # Otherwise the head travels on as it came.
        learned = {
            "head": visit.model.head.state_dict(),
            "guides": guide_tensors(visit.guides),
            "losses": {term: _thin(curve) for term, curve in visit.losses.items()},
        }
        reply = reply.model_copy(update=learned)
    if not reply.rejected and isinstance(state.model, SiteModel):
        offered = state.model.offered(sap.min_guide_images)
        classes = {"classes": tuple(offered), "class_guides": class_means_tensors(offered)}
        reply = reply.model_copy(update=classes)
    return reply


def _thin(curve: list[float]) -> list[float]:
    return [float(part.mean()) for part in np.array_split(curve, min(_CURVE_POINTS, len(curve)))]
