"""A site's answer to a round: one vector, with the parts that are asked for and may leave."""

import logging

from locum.client.data import image_folder
from locum.client.data.feature_cache import FeatureCache
from locum.client.federation.contributions import contribute
from locum.client.federation.delivery import take_delivery
from locum.client.federation.policy import Policy
from locum.client.federation.rap_round import sample_tokens, site_update
from locum.client.federation.refusals import RefusedError
from locum.client.federation.secure_sums import offer
from locum.client.federation.summand import Summand
from locum.client.federation.trust import check_peers
from locum.client.folder import SiteFolder
from locum.client.store.ledger import read_ledger
from locum.common.method.seeding import derive_seed
from locum.common.model.computing import choose_device
from locum.common.model.shared import SharedModel
from locum.common.model.tensors import from_arrays
from locum.common.protocol.messages import RoundReply, RoundRequest
from locum.common.protocol.summands import UPDATES, digest, kind_of, update_words
from locum.common.protocol.travelling import without_encoder
from locum.common.record import Record

log = logging.getLogger(__name__)


class _LastUpdate(Record):
    format_version: int = 1
    subject: str
    losses: dict[str, float]


def take_round(folder: SiteFolder, request: RoundRequest, policy: Policy) -> RoundReply:
    log.info("Taking part in round %d", request.round)
    check_peers(folder, policy, {})
    model, vector, losses = take_delivery(folder, request), {}, dict[str, float]()
    if request.wants_update:
        vector[UPDATES], losses = _update(folder, request, model, policy)
    if request.wants_labels:
        vector |= contribute(folder, request, model, policy)
    ledger = read_ledger(folder.store)
    unmasked = {part: summand for part, summand in vector.items() if not summand.is_masked}
    for summand in unmasked.values():
        summand.note_leaving(folder)
    values = from_arrays({part: summand.words for part, summand in unmasked.items()})
    return RoundReply.model_validate(
        {
            "round": request.round,
            "offers": offer(folder, {p: s for p, s in vector.items() if s.is_masked}, policy),
            "ids": {part: summand.id for part, summand in unmasked.items() if summand.id},
            "is_repeated": any(s.id and ledger.find(s.id) for s in vector.values()),
            "losses": losses,
        }
        | {
            kind: {part: words for part, words in values.items() if kind_of(part) == kind}
            for kind in map(kind_of, values)
        }
    )


def _update(
    folder: SiteFolder, request: RoundRequest, model: SharedModel, policy: Policy
) -> tuple[Summand, dict[str, float]]:
    """A round that is asked again gets the same values, whatever has become of the images."""
    is_masked = UPDATES in request.masked
    if UPDATES not in policy.shared or (policy.secure and not is_masked):
        raise RefusedError("not_shared", "The policy does not let an update leave as was asked.")
    # The sites of one sum must be given all this alike, or a server could zero the others' updates.
    given = request.model_dump(mode="json", include={"manifest", "round", "seed", "sap", "rap"})
    subject, last = digest(without_encoder(model), given), folder.store.get("update", _LastUpdate)
    if not last or last.subject != subject:
        model.extractor.to(choose_device(folder.config.device))
        images = list(image_folder.scan(folder, volumes=model.manifest.volumes))
        tokens = sample_tokens(model, images, FeatureCache(folder.cache))
        seed = derive_seed(request.seed, *folder.config.name.encode())
        update, losses = site_update(model, tokens, request.sap, request.rap, seed)
        last = _LastUpdate(subject=subject, losses=losses)
        folder.store.put("update", last, {UPDATES: update_words(update, model)})
    return Summand(folder.store.arrays("update")[UPDATES], subject, is_masked), last.losses
