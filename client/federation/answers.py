"""How a site answers the server. No Flower."""

import logging

from locum.client.adapt.unlabelled import TooFewImagesError
from locum.client.data import image_folder
from locum.client.federation.disclosure import withhold
from locum.client.federation.greeting import greet
from locum.client.federation.policy import Policy
from locum.client.federation.refusals import RefusedError
from locum.client.federation.round import take_round
from locum.client.federation.secure_sums import take_step
from locum.client.federation.visit import take_visit
from locum.client.folder import SiteFolder
from locum.common.protocol.messages import (
    Content,
    HelloRequest,
    MessageError,
    Refusal,
    Reply,
    RoundRequest,
    SumRequest,
    VisitRequest,
)

log = logging.getLogger(__name__)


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
            return greet(folder, request, policy)
        case RoundRequest():
            return take_round(folder, request, policy)
        case SumRequest():
            return take_step(folder, request, policy)
        case VisitRequest():
            return take_visit(folder, request, policy)
    raise MessageError("the message is not a request")
