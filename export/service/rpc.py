"""The Open Inference Protocol over gRPC."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPStatus
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from open_inference.grpc import protocol as messages

from locum.common.errors import InputError
from locum.common.system.addresses import with_port
from locum.common.web.access import RefusalError, check_token
from locum.common.web.certificates import Certificate
from locum.export.service import protocol
from locum.export.service.json_pixels import MAX_PARTS, NOT_PIXELS
from locum.export.service.live import LiveModel
from locum.export.service.metrics import timing
from locum.export.service.wire import count_parts

# A call has a thread while its message arrives, but takes a turn only to work on it.
_THREADS, _MAX_CALLS, _TURNS = 32, 64, 4
UPLOAD_SECONDS, _IDLE_SECONDS = 120, 300
_OPEN = ("ServerLive", "ServerReady")
_CODES = {
    HTTPStatus.UNAUTHORIZED: grpc.StatusCode.UNAUTHENTICATED,
    HTTPStatus.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    HTTPStatus.SERVICE_UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
}


def start(
    live: LiveModel, host: str, port: int, token: str | None, certificate: Certificate | None
) -> tuple[grpc.Server, int]:
    turns = threading.Semaphore(_TURNS)
    # On the wire, one message is the same as a stream of one. As a stream it is not read for us,
    # so the token can be checked first.
    handlers: dict[str, Any] = {
        name: grpc.stream_unary_rpc_method_handler(
            partial(_handle, name, partial(answer, live), None if name in _OPEN else token, turns)
        )
        for name, answer in _METHODS.items()
    }
    server = grpc.server(
        ThreadPoolExecutor(_THREADS),
        [grpc.method_handlers_generic_handler("inference.GRPCInferenceService", handlers)],
        maximum_concurrent_rpcs=_MAX_CALLS,
        options=[
            ("grpc.max_receive_message_length", protocol.max_request_bytes(live.predictor)),
            ("grpc.max_connection_idle_ms", 1000 * _IDLE_SECONDS),
            ("grpc.so_reuseport", 0),  # By default a second server would silently share the port.
        ],
    )
    place = with_port(host, port)
    try:
        if certificate:
            pair = certificate.key.read_bytes(), certificate.chain.read_bytes()
            port = server.add_secure_port(place, grpc.ssl_server_credentials([pair]))
        else:
            port = server.add_insecure_port(place)
    except RuntimeError as error:
        raise InputError(f"Cannot listen on {place}. Choose another --grpc-port.") from error
    server.start()
    return server, port


def _handle(
    name: str,
    answer: Callable[[Any], Any],
    token: str | None,
    turns: threading.Semaphore,
    stream: Iterator[bytes],
    context: Any,
) -> Any:
    try:
        check_token(token, dict(context.invocation_metadata()).get("authorization", ""))
        content = b"" if name in _OPEN else _receive(stream, context)  # Those two are empty.
        with turns:
            return answer(_parse(getattr(messages, f"{name}Request"), content)).SerializeToString()
    except RefusalError as error:
        context.abort(_CODES.get(error.status, grpc.StatusCode.INVALID_ARGUMENT), str(error))


def _receive(stream: Iterator[bytes], context: Any) -> bytes:
    patience = threading.Timer(UPLOAD_SECONDS, context.cancel)
    patience.start()
    try:
        return next(stream)
    except (StopIteration, grpc.RpcError) as error:
        raise RefusalError("The request did not arrive.") from error
    finally:
        patience.cancel()


def _parse(kind: Any, content: bytes) -> Any:
    try:
        if count_parts(memoryview(content), kind.DESCRIPTOR, MAX_PARTS) > MAX_PARTS:
            raise RefusalError(f"Besides its UINT8 pixels, a request may hold {MAX_PARTS} values.")
        return kind.FromString(content)
    except DecodeError as error:
        raise RefusalError(f"This is no {kind.__name__}.") from error


def _model_ready(live: LiveModel, request: Any) -> Any:
    try:
        protocol.find_model(live, request.name, request.version)
    except RefusalError:
        return messages.ModelReadyResponse(ready=False)
    return messages.ModelReadyResponse(ready=True)


def _model_metadata(live: LiveModel, request: Any) -> Any:
    predictor = protocol.find_model(live, request.name, request.version)
    return messages.ModelMetadataResponse(**protocol.model_metadata(request.name, predictor))


@timing("grpc")
def _infer(live: LiveModel, request: Any) -> Any:
    predictor = protocol.find_model(live, request.model_name, request.model_version)
    inputs = [
        protocol.Input(t.name, t.datatype, t.shape, partial(_content, t, request))
        for t in request.inputs[:2]
    ]
    outputs = protocol.infer(predictor, inputs, [wanted.name for wanted in request.outputs])
    return messages.ModelInferResponse(
        model_name=request.model_name,
        model_version=predictor.version,
        id=request.id,
        parameters={
            "validated": messages.InferParameter(bool_param=predictor.validated),
            "validation": messages.InferParameter(string_param=predictor.manifest.standing),
        },
        outputs=[messages.ModelInferResponse.InferOutputTensor(**o.header) for o in outputs],
        raw_output_contents=[output.raw for output in outputs],
    )


def _content(tensor: Any, request: Any) -> bytes | list[bytes]:
    if request.raw_input_contents:
        return request.raw_input_contents[0]
    if tensor.datatype == "BYTES":
        return list(tensor.contents.bytes_contents)
    try:
        return bytes(iter(tensor.contents.uint_contents))
    except ValueError as error:
        raise RefusalError(NOT_PIXELS) from error


_METHODS: dict[str, Callable[[LiveModel, Any], Any]] = {
    "ServerLive": lambda *_: messages.ServerLiveResponse(live=True),
    "ServerReady": lambda *_: messages.ServerReadyResponse(ready=True),
    "ServerMetadata": lambda *_: messages.ServerMetadataResponse(**protocol.server_metadata()),
    "ModelReady": _model_ready,
    "ModelMetadata": _model_metadata,
    "ModelInfer": _infer,
}
