"""Everything that passes between the server and a site. Nothing else can be sent or received."""

import json
import zlib
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, PositiveInt, TypeAdapter
from safetensors import SafetensorError
from safetensors.torch import load

from locum.common.method.settings import IncrementSettings, RapSettings, SapSettings
from locum.common.model.manifest import MAX_CLASSES, Manifest
from locum.common.model.tensors import Tensors, nest, serialise, unnest
from locum.common.names import MAX_NEW_CLASSES, ClassName, Seed, SiteName
from locum.common.protocol.history import Adaptation, ScoredStage
from locum.common.protocol.secure_sum.offers import Hex16, Hex32, Offer
from locum.common.protocol.version import PROTOCOL
from locum.common.record import Record
from locum.common.scoring.comparison import Gain
from locum.common.scoring.scores import Metrics

SapTerm = Literal["replay", "alignment", "quantizer", "distillation"]
BoundTerm = Literal["source", "distance", "earlier"]
Part = Annotated[str, Field(pattern=r"^(updates|statistics|classes \d{1,4})$")]
Problem = Literal[
    "too_few_images",
    "images_unavailable",
    "foreign_images",
    "not_shared",
    "unknown_peers",
    "summed_before",
    "foreign_code",
    "failed",
]


class MessageError(ValueError):
    """A message does not follow the schema."""


class Content(Record):
    """Fields of type Tensors travel as one safetensors array, and the others as JSON."""

    model_config = ConfigDict(arbitrary_types_allowed=True)


class HelloRequest(Content):
    """The server sends it again and again, since a site can only answer."""

    kind: Literal["hello_request"] = "hello_request"
    retired_keys: tuple[str, ...] = ()  # the fingerprints of those that the server has shut out


class Hello(Content):
    """How a site stands. It names the protocol, so that the server can say who has to upgrade."""

    kind: Literal["hello"] = "hello"
    protocol: int = PROTOCOL
    site: SiteName  # believed in a simulation only: a deployment knows a site by its key
    encoder: Hex32 | None = None  # the hash of the one that it holds
    version: int | None = None  # the last that it was sent
    adaptation: Adaptation | None = None  # A site with a budget does not tell.
    sends_updates: bool = False
    is_foreign: bool = False  # whether its images seem to be of another kind than the source's
    demands_sums: bool = False
    # The fingerprints of the keys that it sums with. None where it takes the server's word.
    pinned: dict[SiteName, str] | None = None
    labels: Hex32 | None = None  # It changes when the site may have more for the pool.
    # Its own, with their images. They travel once the coordinator approves.
    classes: dict[ClassName, PositiveInt] | None = Field(None, max_length=MAX_NEW_CLASSES)
    stages: dict[ScoredStage, Metrics] = {}
    gain: Gain | None = None  # of the site's model over the source's


class Delivery(Content):
    """A request that brings a version of the model, less the encoder if the site holds that."""

    version: int
    manifest: Manifest
    bundle: Tensors
    seed: Seed
    sap: SapSettings


class RoundRequest(Delivery):
    kind: Literal["round_request"] = "round_request"
    round: int
    rap: RapSettings
    new_classes: tuple[str, ...] = Field((), max_length=MAX_CLASSES)  # that are approved
    masked: tuple[str, ...] = ()  # the kinds that are to wait for a secure sum
    # Only these differ from site to site.
    wants_update: bool = False
    wants_labels: bool = False
    settled: tuple[Hex16, ...] = ()  # the site's statistics in earlier rounds
    reopened: Hex16 | None = None  # those that it is to offer again, for a sum that was cut off


class RoundReply(Content):
    """The site's vector. Each part is offered for a secure sum, or else sent under its kind."""

    kind: Literal["round_reply"] = "round_reply"
    round: int
    offers: dict[Part, Offer] = {}
    updates: Tensors = {}
    statistics: Tensors = {}
    classes: Tensors = {}
    ids: dict[Part, Hex16] = {}  # of the statistics that are sent unmasked
    is_repeated: bool = False  # whether it offers statistics again, and so may have newer ones
    losses: dict[BoundTerm, float] = {}

    @property
    def unmasked(self) -> Tensors:
        return self.updates | self.statistics | self.classes


class SumRequest(Content):
    kind: Literal["sum_request"] = "sum_request"
    step: Literal["mask", "reveal"]
    sums: dict[Part, dict[SiteName, Offer]]  # that the site is in


class SumReply(Content):
    """Each step fills one field, with an entry for each part."""

    kind: Literal["sum_reply"] = "sum_reply"
    masked: Tensors = {}
    keys: dict[Part, Hex32] = {}


class VisitRequest(Delivery):
    """The site makes its own model from this version."""

    kind: Literal["visit_request"] = "visit_request"
    wants_head: bool  # whether the head is to travel on from this site
    increment: IncrementSettings
    # The model before the study, less the encoder, which the site compares its own with.
    source_manifest: Manifest
    source: Tensors
    # The site's statistics in the pool, which must count once: those in sums, and the others.
    pooled: tuple[Hex16, ...] = ()
    pooled_alone: Tensors = {}


class VisitReply(Content):
    kind: Literal["visit_reply"] = "visit_reply"
    version: int
    adaptation: Adaptation | None = None
    head: Tensors = {}
    guides: Tensors = {}
    losses: dict[SapTerm, Annotated[list[float], Field(max_length=100)]] = {}


class Refusal(Content):
    """A code, never an exception's text: that could hold a patient's file name."""

    kind: Literal["refusal"] = "refusal"
    problem: Problem


Request = HelloRequest | RoundRequest | SumRequest | VisitRequest
Reply = Hello | RoundReply | SumReply | VisitReply | Refusal

_ANY: TypeAdapter[Request | Reply] = TypeAdapter(
    Annotated[Request | Reply, Field(discriminator="kind")]
)


def encode(content: Content) -> tuple[str, bytes]:
    """A message's JSON header, and its safetensors body in a zlib stream."""
    names = {n for n, field in type(content).model_fields.items() if field.annotation == Tensors}
    body = serialise(nest({name: getattr(content, name) for name in names}))
    # Weights hold no repeats to search for, so Huffman codes alone are as small and far quicker.
    packer = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
    return content.model_dump_json(exclude=names), packer.compress(body) + packer.flush()


def decode(header: str, body: bytes) -> Request | Reply:
    try:
        # Such a code takes a bit or more for each byte, which bounds what a body can grow to.
        tensors = load(zlib.decompressobj().decompress(body, 8 * len(body) + 1))
        return _ANY.validate_python({**json.loads(header), **unnest(tensors)})
    except (ValueError, TypeError, KeyError, RecursionError, SafetensorError, zlib.error) as error:
        raise MessageError("the message does not follow the schema") from error
