"""The Open Inference Protocol over gRPC."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

import grpc
from open_inference.grpc import protocol as messages
from open_inference.grpc import service

from locum.common.errors import InputError
from locum.export.service import protocol
from locum.export.service.live import LiveModel
from locum.export.service.protocol import RefusalError

_THREADS, _MAX_CALLS = 4, 64
_CODES = {
    HTTPStatus.UNAUTHORIZED: grpc.StatusCode.UNAUTHENTICATED,
    HTTPStatus.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
}


def start(live: LiveModel, host: str, port: int, token: str | None) -> tuple[grpc.Server, int]:
    server = grpc.server(
        ThreadPoolExecutor(_THREADS),
        maximum_concurrent_rpcs=_MAX_CALLS,
        # By default a second server would silently share the port.
        options=[
            ("grpc.max_receive_message_length", protocol.MAX_REQUEST_BYTES),
            ("grpc.so_reuseport", 0),
        ],
    )
    service.add_GRPCInferenceServiceServicer_to_server(_Service(live, token), server)
    try:
        port = server.add_insecure_port(f"{host}:{port}")
    except RuntimeError as error:
        raise InputError(f"Cannot listen on {host}:{port}. Choose another --grpc-port.") from error
    server.start()
    return server, port


class _Service(service.GRPCInferenceServiceServicer):
    """The methods are named by the protocol."""

    def __init__(self, live: LiveModel, token: str | None) -> None:
        self._live, self._token = live, token

    @contextmanager
    def _guarded(self, context: Any) -> Iterator[None]:
        try:
            given = dict(context.invocation_metadata()).get("authorization", "")
            protocol.check_token(self._token, given)
            yield
        except RefusalError as error:
            context.abort(_CODES.get(error.status, grpc.StatusCode.INVALID_ARGUMENT), str(error))

    def ServerLive(self, request: Any, context: Any) -> Any:
        return messages.ServerLiveResponse(live=True)

    def ServerReady(self, request: Any, context: Any) -> Any:
        return messages.ServerReadyResponse(ready=True)

    def ServerMetadata(self, request: Any, context: Any) -> Any:
        with self._guarded(context):
            return messages.ServerMetadataResponse(**protocol.server_metadata())

    def ModelReady(self, request: Any, context: Any) -> Any:
        with self._guarded(context):
            try:
                protocol.find_model(self._live, request.name, request.version)
            except RefusalError:
                return messages.ModelReadyResponse(ready=False)
            return messages.ModelReadyResponse(ready=True)

    def ModelMetadata(self, request: Any, context: Any) -> Any:
        with self._guarded(context):
            predictor = protocol.find_model(self._live, request.name, request.version)
            return messages.ModelMetadataResponse(
                **protocol.model_metadata(request.name, predictor)
            )

    def ModelInfer(self, request: Any, context: Any) -> Any:
        with self._guarded(context):
            predictor = protocol.find_model(self._live, request.model_name, request.model_version)
            raw = request.raw_input_contents
            inputs = [
                protocol.Input(t.name, t.datatype, t.shape, raw[0] if raw else _content(t))
                for t in request.inputs[:2]
            ]
            outputs = protocol.infer(predictor, inputs, [wanted.name for wanted in request.outputs])
            tensor = messages.ModelInferResponse.InferOutputTensor
            return messages.ModelInferResponse(
                model_name=request.model_name,
                model_version=protocol.version_of(predictor),
                id=request.id,
                parameters={"validated": messages.InferParameter(bool_param=predictor.validated)},
                outputs=[tensor(**output.header) for output in outputs],
                raw_output_contents=[output.raw for output in outputs],
            )


def _content(tensor: Any) -> bytes | list[bytes]:
    if tensor.datatype == "BYTES":
        return list(tensor.contents.bytes_contents)
    try:
        return bytes(iter(tensor.contents.uint_contents))
    except ValueError as error:
        raise RefusalError("Pixels are UINT8: whole numbers from 0 to 255.") from error
