"""The Open Inference Protocol over HTTP, with its extension for binary tensors."""

import base64
import json
import math
from functools import partial
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from locum.common.web.access import RefusalError
from locum.export.predictor import Predictor
from locum.export.service import protocol
from locum.export.service.json_pixels import NOT_PIXELS, read_pixels, split_off_numbers

HEALTH_CHECKS = ("/v2/health/live", "/v2/health/ready")
_HEADER_LENGTH = "Inference-Header-Content-Length"


class _Parameters(BaseModel):
    binary_data_size: int | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False


class _Requested(BaseModel):
    name: str
    parameters: _Parameters = _Parameters()


class _Tensor(_Requested):
    datatype: str
    shape: list[int] = Field(max_length=8)
    data: Any = None


class _Inference(BaseModel):
    id: str | None = None
    inputs: list[_Tensor] = Field(max_length=8)
    outputs: list[_Requested] = Field([], max_length=64)
    parameters: _Parameters = _Parameters()


def _model(request: Request) -> Predictor:
    given = request.path_params
    return protocol.find_model(request.app.state.live, given["name"], given.get("version", ""))


async def _live(request: Request) -> Response:
    return JSONResponse({"live": True, "ready": True})


async def _server(request: Request) -> Response:
    return JSONResponse(protocol.server_metadata())


async def _ready(request: Request) -> Response:
    _model(request)
    return JSONResponse({"name": request.path_params["name"], "ready": True})


async def _metadata(request: Request) -> Response:
    return JSONResponse(protocol.model_metadata(request.path_params["name"], _model(request)))


async def _infer(request: Request) -> Response:
    predictor, body = _model(request), await request.body()
    length = request.headers.get(_HEADER_LENGTH, str(len(body)))
    if not (length.isdecimal() and len(length) < 12):
        raise RefusalError(f"{_HEADER_LENGTH} is not a length.")
    parts = body[: int(length)], body[int(length) :]
    return await run_in_threadpool(_answer, predictor, request.path_params["name"], *parts)


def _answer(predictor: Predictor, name: str, header: bytes, binary: bytes) -> Response:
    header, numbers = split_off_numbers(header)
    try:
        asked = _Inference.model_validate_json(header)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        place = ".".join(map(str, problem["loc"]))
        raise RefusalError(f"This is no inference request. {place} {problem['msg']}.") from error
    inputs = [
        protocol.Input(t.name, t.datatype, t.shape, partial(_content, t, numbers, binary))
        for t in asked.inputs
    ]
    choices = {output.name: output.parameters.binary_data for output in asked.outputs}
    described, raw = [], b""
    for output in protocol.infer(predictor, inputs, list(choices)):
        choice = choices.get(output.name)
        if asked.parameters.binary_data_output if choice is None else choice:
            described.append({**output.header, "parameters": {"binary_data_size": len(output.raw)}})
            raw += output.raw
        else:
            described.append({**output.header, "data": output.listed})
    reply = {
        "model_name": name,
        "model_version": predictor.version,
        **({"id": asked.id} if asked.id else {}),
        "parameters": {"validated": predictor.validated, "validation": predictor.manifest.standing},
        "outputs": described,
    }
    if not raw:
        return JSONResponse(reply)
    text = json.dumps(reply).encode()
    return Response(text + raw, 200, {_HEADER_LENGTH: str(len(text))}, "application/octet-stream")


def _content(tensor: _Tensor, numbers: bytes, binary: bytes) -> bytes | list[bytes]:
    """In JSON, a file is Base64."""
    if tensor.parameters.binary_data_size is not None:
        if tensor.parameters.binary_data_size != len(binary):
            raise RefusalError("binary_data_size is not the length of the binary data.")
        return binary
    if tensor.datatype != "BYTES":
        if tensor.data != []:  # as it is left where it held numbers alone
            raise RefusalError(NOT_PIXELS)
        return read_pixels(numbers, math.prod(tensor.shape))
    try:
        texts = np.array(tensor.data, object).ravel()
        return [base64.b64decode(text, validate=True) for text in texts]
    except (ValueError, TypeError) as error:
        raise RefusalError("In JSON, the data of BYTES is Base64.") from error


ROUTES = [
    Route("/v2", _server),
    *(Route(path, _live) for path in HEALTH_CHECKS),
    *(
        route
        for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
        for route in (
            Route(model, _metadata),
            Route(f"{model}/ready", _ready),
            Route(f"{model}/infer", _infer, methods=["POST"]),
        )
    ),
]
