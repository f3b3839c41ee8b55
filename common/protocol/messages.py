"""Everything that passes between the server and a site. Nothing else can be sent or received."""

import json
import zlib
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, TypeAdapter
from safetensors import SafetensorError
from safetensors.torch import load

from locum.common.method.settings import IncrementSettings, RapSettings, SapSettings
from locum.common.model.manifest import Manifest
from locum.common.model.shared import SharedModel
from locum.common.model.tensors import Tensors, nest, serialise, unnest
from locum.common.names import MAX_NEW_CLASSES, ClassName, Seed, SiteName
from locum.common.protocol.secure_sum.terms import MAX_SITES, Blob, Hex16, Keys, Parts, Terms
from locum.common.protocol.version import PROTOCOL
from locum.common.record import Record
from locum.common.scoring.comparison import Gain
from locum.common.scoring.scores import Metrics

SapTerm = Literal["replay", "alignment", "quantizer", "distillation"]
BoundTerm = Literal["source", "distance", "earlier", "neighbour"]
ScoredStage = Literal["always_majority", "source_only", "after_sap", "travelling"]
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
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
Step = Literal["advertise", "deal", "mask", "confirm", "reveal"]


class MessageError(ValueError):
    """A message does not follow the schema."""


class Content(Record):
    """Fields of type Tensors travel as one safetensors array, and the others as JSON."""

    model_config = ConfigDict(arbitrary_types_allowed=True)


class Holding(Record):
    """The extractor that a site last received, and so need not be sent again."""

    format_version: int = 1
    frozen_hash: Digest
    extractor_hash: Digest

    @classmethod
    def of(cls, bundle: SharedModel) -> Self:
        frozen = bundle.extractor.encoder.hash
        return cls(frozen_hash=frozen, extractor_hash=bundle.manifest.extractor_hash)


class Offer(Record):
    """Values that wait at a site for a secure sum."""

    subject: Digest  # of the model and the settings. Only values with one subject are summed.
    part: Hex16  # the site's name for them
    summed_with: Parts = Field({}, max_length=MAX_SITES)  # the only sum that they may join, if any


class Delivery(Content):
    """A request that brings a bundle, less what the site holds."""

    manifest: Manifest
    bundle: Tensors
    step: Tensors = {}  # from the last stage that the site holds to this bundle's


class HelloRequest(Content):
    kind: Literal["hello_request"] = "hello_request"


class Hello(Content):
    """A site's greeting. It names the protocol, so that the server can say who has to upgrade."""

    kind: Literal["hello"] = "hello"
    protocol: int = PROTOCOL
    site: SiteName  # believed in a simulation only: a deployment knows a site by its key
    sends_updates: bool
    has_model: bool
    holding: Holding | None = None
    demands_sums: bool = False
    has_labels: bool = False
    classes: Digest | None = None  # of the new classes that a visit would bring


class RoundRequest(Delivery):
    kind: Literal["round_request"] = "round_request"
    round: int
    sites: int
    position: int  # among them, from 0
    secure: bool = False  # whether the update is to wait for a secure sum
    same_sites: bool = False  # whether that must be over the same sites in every round
    seed: Seed
    sap: SapSettings
    rap: RapSettings
    head: Tensors = {}  # the predecessor's, if there is one
    earlier: Tensors = {}  # the nearest predecessors' guides, by position
    neighbour: Tensors = {}


class RoundReply(Content):
    kind: Literal["round_reply"] = "round_reply"
    round: int
    extractor_hash: Digest
    offer: Offer | None = None  # in place of the next two
    stage: Tensors = {}  # a packed step
    quantizer: Tensors = {}
    head: Tensors = {}
    guides: Tensors = {}
    distance_to_predecessor: float | None = None
    losses: dict[BoundTerm, float] = {}


class PoolRequest(Delivery):
    kind: Literal["pool_request"] = "pool_request"
    new_class: ClassName | None = None  # None for the source's classes
    secure: bool
    settled: tuple[Hex16, ...] = ()  # the site's parts in earlier batches


class PoolReply(Content):
    kind: Literal["pool_reply"] = "pool_reply"
    offer: Offer | None = None  # None where the site has nothing new
    statistics: Tensors = {}  # the offered values, unless they wait for a secure sum


class SumRequest(Content):
    """One step of a secure sum, with what the other sites sent in the step before."""

    kind: Literal["sum_request"] = "sum_request"
    terms: Terms
    step: Step
    keys: dict[SiteName, Keys] = {}
    sealed: dict[SiteName, Blob] = {}  # by dealer
    survivors: tuple[SiteName, ...] = ()
    signatures: dict[SiteName, Blob] = {}


class SumReply(Content):
    """Each step fills one field."""

    kind: Literal["sum_reply"] = "sum_reply"
    keys: Keys | None = None
    sealed: dict[SiteName, Blob] = {}  # by receiver
    masked: Tensors = {}
    signature: Blob | None = None
    shares: dict[SiteName, Hex16] = {}  # by dealer


class VisitRequest(Delivery):
    kind: Literal["visit_request"] = "visit_request"
    visit: int
    seed: Seed
    sap: SapSettings
    increment: IncrementSettings
    # The model before the study, which the site compares its own with, less the frozen weights.
    source_manifest: Manifest
    source: Tensors
    # What the bundle's pool holds from this very site, whose own labels must count once.
    parts: tuple[Hex16, ...] = ()
    classes: tuple[str, ...] = ()
    class_guides: Tensors = {}


class VisitReply(Content):
    kind: Literal["visit_reply"] = "visit_reply"
    visit: int
    rejected: bool | None = None  # by the site's guard. A site with a budget does not tell.
    head: Tensors = {}
    guides: Tensors = {}
    losses: dict[SapTerm, Annotated[list[float], Field(max_length=100)]] = {}
    # They replace those that the site offered before. With None, those stay.
    classes: tuple[ClassName, ...] | None = Field(None, max_length=MAX_NEW_CLASSES)
    class_guides: Tensors = {}


class ScoreRequest(Content):
    kind: Literal["score_request"] = "score_request"
    source_manifest: Manifest
    source: Tensors
    final_manifest: Manifest
    final: Tensors


class ScoreReply(Content):
    kind: Literal["score_reply"] = "score_reply"
    stages: dict[ScoredStage, Metrics] = {}
    gain: Gain | None = None  # of the site's model over the source's


class Refusal(Content):
    """A code, never an exception's text: that could hold a patient's file name."""

    kind: Literal["refusal"] = "refusal"
    problem: Problem


Request = HelloRequest | RoundRequest | PoolRequest | SumRequest | VisitRequest | ScoreRequest
Reply = Hello | RoundReply | PoolReply | SumReply | VisitReply | ScoreReply | Refusal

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
