"""A site's part in one RAP round."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from locum.client.adapt.guard import check_images
from locum.client.adapt.unlabelled import MIN_IMAGES, TooFewImagesError, adapter_of
from locum.client.data.feature_cache import FeatureCache
from locum.client.federation.kept_extractor import take_delivery
from locum.client.federation.policy import Policy
from locum.client.federation.refusals import RefusedError
from locum.client.federation.summand import Round, Summand
from locum.client.federation.trust import check_peers
from locum.client.folder import SiteFolder
from locum.common.method.rap import RapTask, distance_between, local_update
from locum.common.method.sap import fit_site_guides
from locum.common.method.seeding import derive_seed, seeded
from locum.common.method.shift import Shift
from locum.common.model.computing import choose_device, in_batches
from locum.common.model.shared import SharedModel
from locum.common.model.tensors import guide_tensors, unnest
from locum.common.protocol import packed_steps
from locum.common.protocol.messages import RoundReply, RoundRequest
from locum.common.protocol.summands import Update, UpdateGrid, digest

# A round looks at a few hundred images, so more than this would only cost memory.
MAX_IMAGES = 4000


def take_round(
    folder: SiteFolder, request: RoundRequest, policy: Policy, images: Sequence[Path]
) -> RoundReply:
    """It is given the `images`, since leaving out the held-out patients means reading labels."""
    is_hidden = request.secure and request.same_sites
    if "updates" not in policy.shared or (policy.secure and not is_hidden):
        raise RefusedError("not_shared", "The policy does not let an update leave as was asked.")
    check_peers(folder, policy, {})
    bundle = take_delivery(folder, request)
    subject, grid = _subject(request, bundle), UpdateGrid.of(bundle)
    request = request.model_copy(update={"sap": policy.within(request.sap)})
    if policy.secure:
        # These differ from site to site. With them a server could zero the others' updates, or
        # repeat a sum in which one site's update alone has changed.
        seed = derive_seed(*f"{subject} {folder.config.name}".encode())
        own = {"head": {}, "earlier": {}, "neighbour": {}, "seed": seed}
        request = request.model_copy(update=own)
    bundle.extractor.to(choose_device(folder.config.device))
    cache = FeatureCache(folder.cache)
    cache.keep_only(images)
    activations = cache.sample(images, bundle.extractor.encoder, MAX_IMAGES).values
    if len(activations) < MIN_IMAGES:
        raise TooFewImagesError(len(activations))
    if not request.secure:
        return learn_round(request, bundle, activations)
    # Not packed: a sum of a few sites' six-bit levels could be taken apart.
    reply, update = _learn(request, bundle, activations)
    origin = Round(number=request.round, same_sites=request.same_sites)
    summand = Summand(folder, subject, grid.words(update), origin)
    return reply.model_copy(update={"offer": summand.offer()})


def learn_round(request: RoundRequest, bundle: SharedModel, activations: Tensor) -> RoundReply:
    """`bundle` is the site's own copy of the request's, whose tail is trained in place."""
    reply, update = _learn(request, bundle, activations)
    unmasked = {"stage": packed_steps.pack(update.change), "quantizer": update.gradient}
    return reply.model_copy(update=unmasked)


def _learn(
    request: RoundRequest, bundle: SharedModel, activations: Tensor
) -> tuple[RoundReply, Update]:
    extractor = bundle.extractor
    features = in_batches(extractor.tail, activations)
    # Images that the guard refuses must not train the extractor of every other site.
    shift = Shift.measure(bundle.guides, features)
    if reason := check_images(shift):
        raise RefusedError("foreign_images", f"This site takes no part in the round: {reason}.")
    # RAP is to remove the offset, so that is left in. Only the guesses of classes go without it.
    offset = adapter_of(bundle, request.sap).fit(features).offset_
    task = rap_task(request, bundle, features)
    guides = fit_site_guides(features, bundle.head, bundle.guides, request.sap, offset)
    with seeded(request.seed):
        stage = extractor.tail.trainable()
        update = local_update(activations, extractor.tail, stage, bundle.quantizer, task)
        adjacent = str(request.position - 1) in unnest(request.earlier)
        distance = distance_between(bundle.head, task.earlier[-1], guides) if adjacent else None
    reply = RoundReply(
        round=request.round,
        extractor_hash=bundle.manifest.extractor_hash,
        head=update.head.state_dict(),
        guides=guide_tensors(guides),
        distance_to_predecessor=distance,
        losses=update.losses,
    )
    return reply, Update(update.stage, update.quantizer)


def _subject(request: RoundRequest, bundle: SharedModel) -> str:
    """All that the sites of one sum must be given alike. The manifest has the extractor's hash."""
    tensors = {k: v for k, v in bundle.tensors().items() if not k.startswith("extractor/")}
    common = {"manifest", "round", "sites", "same_sites", "sap", "rap"}
    return digest(tensors, request.model_dump(mode="json", include=common))


def rap_task(request: RoundRequest, bundle: SharedModel, features: Tensor) -> RapTask:
    """Other sites' guides are one round old, so here alone their extractor may differ."""
    earlier = unnest(request.earlier)
    return RapTask(
        head=bundle.head_from(request.head) if request.head else bundle.head,
        source=bundle.guides,
        mix=adapter_of(bundle, request.sap).fit(features).prior_,
        earlier=[bundle.site_guides_from(earlier[key]) for key in sorted(earlier, key=int)],
        neighbour=bundle.site_guides_from(request.neighbour) if request.neighbour else None,
        sites=request.sites,
        sap=request.sap,
        rap=request.rap,
    )
