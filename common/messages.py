"""Everything that passes between the server and a site. Nothing else can be sent or received."""

import json
from typing import Annotated, Literal, TypeVar

from pydantic import ConfigDict, Field, TypeAdapter
from safetensors import SafetensorError
from safetensors.torch import load

from locum.common.manifest import Manifest
from locum.common.method.settings import RapSettings, Record, SapSettings
from locum.common.metrics import Metrics
from locum.common.protocol import PROTOCOL
from locum.common.study import Seed, SiteName
from locum.common.tensors import Tensors, nest, serialise, unnest

SapTerm = Literal["replay", "alignment", "quantizer", "distillation"]
BoundTerm = Literal["source", "distance", "earlier", "neighbour", "self_training"]
ScoredStage = Literal["always_majority", "source_only", "after_sap", "travelling"]
Problem = Literal["too_few_images", "images_unavailable", "not_shared", "foreign_code", "failed"]


class MessageError(ValueError):
    """A message does not follow the schema."""


class Content(Record):
    """Fields of type Tensors travel as one safetensors array, and the others as JSON."""

    model_config = ConfigDict(arbitrary_types_allowed=True)


class HelloRequest(Content):
    kind: Literal["hello_request"] = "hello_request"


class Hello(Content):
    """The one reply that every protocol version must spell alike."""

    kind: Literal["hello"] = "hello"
    protocol: int = PROTOCOL
    site: SiteName  # believed in a simulation only: a deployment knows a site by its key
    sends_updates: bool
    has_model: bool


class RoundRequest(Content):
    kind: Literal["round_request"] = "round_request"
    round: int
    seed: Seed
    sites: int
    position: int  # among them, from 0
    sap: SapSettings
    rap: RapSettings
    manifest: Manifest
    bundle: Tensors
    head: Tensors = {}  # the predecessor's, if there is one
    earlier: Tensors = {}  # the predecessors' guides, by position
    neighbour: Tensors = {}


class RoundReply(Content):
    kind: Literal["round_reply"] = "round_reply"
    round: int
    extractor_hash: str = Field(pattern="^[0-9a-f]{64}$")
    stage: Tensors
    quantizer: Tensors
    head: Tensors = {}
    guides: Tensors = {}
    distance_to_predecessor: float | None = None
    losses: dict[BoundTerm, float] = {}


class VisitRequest(Content):
    kind: Literal["visit_request"] = "visit_request"
    visit: int
    seed: Seed
    sap: SapSettings
    manifest: Manifest
    bundle: Tensors


class VisitReply(Content):
    kind: Literal["visit_reply"] = "visit_reply"
    visit: int
    head: Tensors = {}
    guides: Tensors = {}
    losses: dict[SapTerm, Annotated[list[float], Field(max_length=100)]] = {}


class ScoreRequest(Content):
    kind: Literal["score_request"] = "score_request"
    source_manifest: Manifest
    source: Tensors
    final_manifest: Manifest
    final: Tensors


class ScoreReply(Content):
    kind: Literal["score_reply"] = "score_reply"
    stages: dict[ScoredStage, Metrics] = {}


class Refusal(Content):
    """A code, never an exception's text: that could hold a patient's file name."""

    kind: Literal["refusal"] = "refusal"
    problem: Problem


Request = HelloRequest | RoundRequest | VisitRequest | ScoreRequest
Reply = Hello | RoundReply | VisitReply | ScoreReply | Refusal
C = TypeVar("C", bound=Content)

_ANY: TypeAdapter[Request | Reply] = TypeAdapter(
    Annotated[Request | Reply, Field(discriminator="kind")]
)


def encode(content: Content) -> tuple[str, bytes]:
    """The JSON header and the safetensors body of a message."""
    names = {n for n, field in type(content).model_fields.items() if field.annotation == Tensors}
    body = serialise(nest({name: getattr(content, name) for name in names}))
    return content.model_dump_json(exclude=names), body


def decode(header: str, body: bytes) -> Request | Reply:
    try:
        return _ANY.validate_python({**json.loads(header), **unnest(load(body))})
    except (ValueError, TypeError, KeyError, RecursionError, SafetensorError) as error:
        raise MessageError("the message does not follow the schema") from error
