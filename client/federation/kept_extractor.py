"""The last extractor that a site received. The server sends only what differs from it."""

from contextlib import suppress

from locum.client.folder import SiteFolder
from locum.common.errors import InputError
from locum.common.migrations.extractors import renamed
from locum.common.model.shared import SharedModel
from locum.common.model.tensors import (
    TensorError,
    Tensors,
    nest,
    read_tensors,
    unnest,
    write_tensors,
)
from locum.common.protocol import packed_steps
from locum.common.protocol.messages import Delivery, Holding


def read_holding(folder: SiteFolder) -> tuple[Holding | None, Tensors]:
    with suppress(InputError):  # Missing or damaged: the server will send it whole.
        holding, weights = read_tensors(folder.extractor, Holding)
        return holding, renamed(weights)
    return None, {}


def take_delivery(folder: SiteFolder, request: Delivery) -> SharedModel:
    """The whole bundle, which must have the hash that its manifest states."""
    holding, weights = read_holding(folder)
    is_new = not holding or holding.extractor_hash != request.manifest.extractor_hash
    try:
        if request.step and is_new:
            names = unnest(request.step).get("levels", {})
            start = {name: weights[f"tail.{name}"] for name in names if f"tail.{name}" in weights}
            weights |= {f"tail.{n}": w for n, w in packed_steps.take(request.step, start).items()}
        bundle = SharedModel.from_tensors(
            request.manifest, nest({"extractor": weights}) | request.bundle
        )
    except TensorError:
        folder.extractor.unlink(missing_ok=True)  # The next greeting then asks for all of it.
        raise
    if is_new:
        write_tensors(folder.extractor, Holding.of(bundle), bundle.extractor.state_dict())
    return bundle
