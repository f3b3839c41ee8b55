"""What a batch of the pool asks of a site, and whether the server takes it in. No Flower."""

import logging
from collections.abc import Mapping
from functools import reduce
from operator import add

import torch

from locum.common.method.statistics import Statistics
from locum.common.model.tensors import TensorError
from locum.common.protocol.history import Batch
from locum.common.protocol.messages import Holding, PoolRequest
from locum.server.study.coordinator import Coordinator
from locum.server.study.screening import screen_batch

log = logging.getLogger(__name__)


def pool_request(
    coordinator: Coordinator,
    site: str,
    holding: Holding | None,
    new_class: str | None,
    secure: bool,
) -> PoolRequest:
    bundle, step = coordinator.state.delivery(holding)
    return PoolRequest(
        manifest=coordinator.state.bundle.manifest,
        bundle=bundle,
        step=step,
        new_class=new_class,
        secure=secure,
        settled=tuple(coordinator.state.history.parts_of(site)),
    )


def finish_batch(
    coordinator: Coordinator, parts: Mapping[str, str], statistics: Statistics, secure: bool
) -> Batch:
    """The whole pool is judged against the model without it, so that losses cannot add up."""
    state, bundle = coordinator.state, coordinator.state.bundle
    batch = Batch(
        parts=dict(parts),
        new_classes=statistics.classes[len(bundle.manifest.source_classes) :],
        secure=secure,
        state="refused",
    )
    title = f"Batch {len(state.history.batches) + 1} of the pool, from {', '.join(parts)}"
    try:
        screen_batch(statistics)
        floor = coordinator.aggregator.validate(bundle.with_pool(state.inherited))
        floor -= 100 * coordinator.study.federation.pool_tolerance
        total = reduce(add, state.batches.values(), statistics)
        validation = coordinator.aggregator.validate(bundle.with_pool(total))
        images = round(float(statistics.counts.sum()))
        batch = batch.model_copy(update={"images": images, "validation": validation})
        if validation < floor:
            raise TensorError(f"source validation falls to {validation:.1f}%, below {floor:.1f}%")
    except (TensorError, torch.linalg.LinAlgError) as error:  # type: ignore[attr-defined]
        coordinator.commit(state.adding(batch))
        log.warning("%s, is refused: %s.", title, error)
        return batch
    batch = batch.model_copy(update={"state": "pooled"})
    coordinator.commit(state.adding(batch, statistics))
    way = "as a secure sum" if secure else "unmasked"
    log.info("%s: %d labelled images, %s", title, images, way)
    return batch


def give_up_batch(coordinator: Coordinator, parts: Mapping[str, str]) -> None:
    """So that its other sites go on to their next labels."""
    lost = Batch(parts=dict(parts), secure=True, state="lost")
    coordinator.commit(coordinator.state.adding(lost))
    log.warning("The secure sum over %s can no longer be completed.", ", ".join(parts))
