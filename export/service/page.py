"""The page, and the requests that it makes. An image stays in memory for its request alone."""

import base64
import csv
import io
from pathlib import Path

from PIL import Image
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from locum.common.config import validate
from locum.common.data.folders import IMAGE_SUFFIXES
from locum.common.data.images import Content, decode, read_volume
from locum.common.data.limits import MAX_SLICES
from locum.common.data.series import kind_of
from locum.common.data.sheets import as_line
from locum.common.model.manifest import NOTICE
from locum.common.web.viewing import Controls, View, as_jpeg
from locum.export.predictor import ABOUT_FINDINGS, Prediction, Predictor
from locum.export.service.memory import BUDGET
from locum.export.service.protocol import find_model, max_request_bytes, unpack
from locum.export.tables import as_row

_STATIC = Path(__file__).with_name("static")
FILES = {
    "/": _STATIC / "page.html",
    **{f"/{file.name}": file for kind in ("*.css", "*.js") for file in _STATIC.glob(kind)},
}
_PREVIEW_SIZE, _LARGEST_SIZE = 320, 1024


def _about(predictor: Predictor) -> dict[str, object]:
    manifest = predictor.manifest
    return {
        "version": predictor.version,
        "validated": predictor.validated,
        "standing": manifest.standing,
        "site": manifest.adapted_to,
        "titles": {name: manifest.title(name) for name in manifest.classes},
        "findings": {"thresholds": predictor.thresholds, "about": ABOUT_FINDINGS}
        if manifest.findings
        else None,
        "volumes": manifest.volumes,
        "held_back": manifest.held_back,
        "alerts": {
            name: {"setting": str(alert), "is_assured": alert.is_assured}
            for name, alert in manifest.alerts.items()
        },
        "columns": list(as_row(predictor, Prediction(Path()))),
        "suffixes": sorted(IMAGE_SUFFIXES),
        "notice": NOTICE,
        "max_bytes": max_request_bytes(predictor),
    }


async def _model(request: Request) -> Response:
    live = request.app.state.live
    return JSONResponse({**_about(live.predictor), "problem": live.problem})


async def _predict(request: Request) -> Response:
    predictor, content = request.app.state.live.predictor, await _case(request)
    name = Path(request.query_params.get("name", "image"))

    @BUDGET.decoding(content)
    def answer() -> Response:
        result = predictor.predict_one(name, content)
        row, preview = as_row(predictor, result), None
        if not result.error:  # A browser cannot show TIFF or DICOM itself.
            preview = _data_url(decode(name, _PREVIEW_SIZE, content), _PREVIEW_SIZE)
        line = as_line(row.values())
        return JSONResponse(
            {
                "result": {**row, "path": name.as_posix(), "findings": result.findings},
                "csv": {"header": as_line(row), "line": line, "cells": next(csv.reader([line]))},
                "preview": preview,
                "model": _about(predictor),
            }
        )

    return await run_in_threadpool(answer)


async def _heat_map(request: Request) -> Response:
    live, asked = request.app.state.live, request.query_params
    predictor = find_model(live, live.name, asked.get("version", ""))
    content = await _case(request)
    draw = BUDGET.decoding(content)(predictor.heat_map)
    image = await run_in_threadpool(draw, "the image", asked.get("class", ""), content)
    return JSONResponse({"image": _data_url(image)})


async def _slices(request: Request) -> Response:
    """All of a volume's at once, since the service keeps nothing from which to draw the next."""
    window = {name: value for name, value in request.query_params.items() if name != "series"}
    view, content = validate(View, window, "The address"), await _case(request)

    @BUDGET.decoding(content)
    def answer() -> Response:
        volume = read_volume("the volume", content)
        slices = [_data_url(view.of(volume, index)) for index in range(len(volume))]
        return JSONResponse({"slices": slices, "controls": Controls.of(volume).model_dump()})

    return await run_in_threadpool(answer)


async def _kind(request: Request) -> Response:
    """Whether the file that starts with these bytes is one slice of a series, or is damaged."""
    kind = await run_in_threadpool(kind_of, io.BytesIO(await request.body()))
    return JSONResponse({"is_slice": bool(kind.series), "is_damaged": kind.is_damaged})


async def _case(request: Request) -> Content:
    body = await request.body()
    return unpack(body, MAX_SLICES) if "series" in request.query_params else body


def _data_url(image: Image.Image, side: int = _LARGEST_SIZE) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(as_jpeg(image, side)).decode()


ROUTES = [
    Route("/api/model", _model),
    Route("/api/predict", _predict, methods=["POST"]),
    Route("/api/heat-map", _heat_map, methods=["POST"]),
]
FILE_ROUTES = [  # which run no model
    Route("/api/slices", _slices, methods=["POST"]),
    Route("/api/kind", _kind, methods=["POST"]),
]
