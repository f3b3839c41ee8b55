"""Taking in a version of the model. The site keeps the encoder, so that it is sent only once."""

from contextlib import suppress

from locum.client.folder import SiteFolder
from locum.common.errors import InputError
from locum.common.model.shared import SharedModel
from locum.common.model.tensors import (
    TensorError,
    Tensors,
    read_header,
    read_tensors,
    write_tensors,
)
from locum.common.protocol.messages import Delivery
from locum.common.protocol.secure_sum.offers import Hex32
from locum.common.protocol.travelling import encoder_tensors, with_encoder
from locum.common.record import Record


class _Header(Record):
    format_version: int = 1
    encoder: Hex32


def held_encoder(folder: SiteFolder) -> str | None:
    """Its hash. Where the file is missing or damaged there is none, and the server sends it."""
    with suppress(InputError):
        return read_header(folder.extractor, _Header).encoder
    return None


def take_delivery(folder: SiteFolder, request: Delivery) -> SharedModel:
    held = held_encoder(folder)
    try:
        encoder: Tensors = read_tensors(folder.extractor, _Header)[1] if held else {}
        model = with_encoder(request.manifest, request.bundle, encoder)
    except (TensorError, InputError):
        folder.extractor.unlink(missing_ok=True)  # The next greeting then asks for all of it.
        raise
    if held != (brought := model.extractor.encoder.hash):
        write_tensors(
            folder.extractor, _Header(encoder=brought), encoder_tensors(model), folder.weights
        )
    return model
