"""A version of the model arrives, and the site makes its own model from it."""

import logging
from collections import Counter
from dataclasses import replace

import numpy as np

from locum.client.adapt.declining import does_harm
from locum.client.adapt.fitting import FitSettings
from locum.client.adapt.kept_visit import visit_to
from locum.client.adapt.received import Received, keep_received, keep_source
from locum.client.adapt.reconcile import reconcile
from locum.client.data import image_folder
from locum.client.federation.contributions import own_part
from locum.client.federation.delivery import take_delivery
from locum.client.federation.policy import Policy
from locum.client.folder import SiteFolder
from locum.client.store.adaptation import last_adaptation
from locum.common.data.table import ImageTable
from locum.common.method.guides import SiteGuides
from locum.common.model.tensors import guide_tensors
from locum.common.protocol.history import Adaptation
from locum.common.protocol.messages import VisitReply, VisitRequest
from locum.common.record import Record

log = logging.getLogger(__name__)

_CURVE_POINTS = 30


class LastDelivery(Record):
    format_version: int = 1
    version: int
    is_declined: bool = False


def last_delivery(folder: SiteFolder) -> LastDelivery | None:
    return folder.store.get("delivery", LastDelivery)


def adaptation(folder: SiteFolder) -> Adaptation:
    """What the site has made of its last version, by now."""
    delivery, last = last_delivery(folder), last_adaptation(folder)
    if not last:
        return "no model"
    if last.rejected:
        return "adaptation rejected"
    return "version declined" if delivery and delivery.is_declined else "adapted"


def take_visit(folder: SiteFolder, request: VisitRequest, policy: Policy) -> VisitReply:
    log.info("Adapting version %d of the shared model", request.version)
    model = take_delivery(folder, request)
    settings = FitSettings(
        sap=policy.within(request.sap), increment=request.increment, seed=request.seed
    )
    own = own_part(folder, request, model)
    images = list(image_folder.scan(folder, volumes=model.manifest.volumes))
    with folder.adapting():
        keep_source(folder, request.source_manifest, request.source)
        if is_declined := does_harm(folder, Received.of(model, settings, own), images):
            log.warning(
                "Version %d does worse on the held-out patients than the last one did, so the "
                "site goes on with that.",
                request.version,
            )
        else:
            keep_received(folder, model, settings, own)
        state = reconcile(folder, images)
        assert state
        visit = visit_to(folder, state.received, state.inputs)
        folder.store.put("delivery", LastDelivery(version=request.version, is_declined=is_declined))
    if fault := state.inputs.fault:
        log.error("No model is made until this is mended: %s", fault)
    outcome = "no model" if fault else adaptation(folder)
    if is_declined or not (request.wants_head and visit.guides):  # The head goes on as it came.
        return VisitReply(version=request.version, adaptation=outcome)
    guides = _of_enough_patients(visit.guides, state.inputs.labels.table, settings)
    return VisitReply.model_validate(
        {
            "version": request.version,
            "adaptation": outcome,
            "head": visit.model.head.state_dict(),
            # With a fault in the tables, nobody knows whose the images are.
            "guides": {} if fault else guide_tensors(guides),
            "losses": {term: _thin(curve) for term, curve in visit.losses.items()},
        }
    )


def _of_enough_patients(guides: SiteGuides, table: ImageTable, settings: FitSettings) -> SiteGuides:
    """Withhold each guide whose images could all be those of too few patients."""
    largest = Counter(table.groups).most_common(settings.sap.min_guide_images - 1)
    kept = (guides.counts > sum(images for _, images in largest)).float()
    means, variances = guides.means * kept[:, None], guides.variances * kept[:, None]
    return replace(guides, counts=guides.counts * kept, means=means, variances=variances)


def _thin(curve: list[float]) -> list[float]:
    return [float(part.mean()) for part in np.array_split(curve, min(_CURVE_POINTS, len(curve)))]
