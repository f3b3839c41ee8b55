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

from locum.common.data.folders import IMAGE_SUFFIXES
from locum.common.data.images import decode
from locum.common.data.sheets import as_line
from locum.common.model.manifest import NOTICE
from locum.export.predictor import Prediction, Predictor
from locum.export.service.memory import BUDGET
from locum.export.service.protocol import MAX_REQUEST_BYTES, find_model
from locum.export.tables import as_row

_STATIC = Path(__file__).with_name("static")
FILES = {
    "/": _STATIC / "page.html",
    **{f"/{file.name}": file for kind in ("*.css", "*.js") for file in _STATIC.glob(kind)},
}
_PREVIEW_SIZE = 320


def _about(predictor: Predictor) -> dict[str, object]:
    manifest = predictor.manifest
    return {
        "version": predictor.version,
        "validated": predictor.validated,
        "standing": manifest.standing,
        "site": manifest.adapted_to,
        "titles": {name: manifest.title(name) for name in manifest.classes},
        "held_back": manifest.held_back,
        "alerts": {
            name: {"setting": str(alert), "is_assured": alert.is_assured}
            for name, alert in manifest.alerts.items()
        },
        "columns": list(as_row(predictor, Prediction(Path()))),
        "suffixes": sorted(IMAGE_SUFFIXES),
        "notice": NOTICE,
        "max_bytes": MAX_REQUEST_BYTES,
    }


async def _model(request: Request) -> Response:
    live = request.app.state.live
    return JSONResponse({**_about(live.predictor), "problem": live.problem})


async def _predict(request: Request) -> Response:
    predictor, content = request.app.state.live.predictor, await request.body()
    name = Path(request.query_params.get("name", "image"))

    @BUDGET.decoding(content)
    def answer() -> Response:
        result = predictor.predict_one(name, content)
        row, preview = as_row(predictor, result), None
        if not result.error:  # A browser cannot show TIFF or DICOM itself.
            image = decode(name, _PREVIEW_SIZE, content)
            image.thumbnail((_PREVIEW_SIZE, _PREVIEW_SIZE))
            preview = _data_url(image)
        line = as_line(row.values())
        return JSONResponse(
            {
                "result": {**row, "path": name.as_posix()},
                "csv": {"header": as_line(row), "line": line, "cells": next(csv.reader([line]))},
                "preview": preview,
                "model": _about(predictor),
            }
        )

    return await run_in_threadpool(answer)


async def _heat_map(request: Request) -> Response:
    live, asked = request.app.state.live, request.query_params
    predictor = find_model(live, live.name, asked.get("version", ""))
    content = await request.body()
    draw = BUDGET.decoding(content)(predictor.heat_map)
    image = await run_in_threadpool(draw, "the image", asked.get("class", ""), content)
    return JSONResponse({"image": _data_url(image)})


def _data_url(image: Image.Image) -> str:
    image.save(encoded := io.BytesIO(), "JPEG", quality=88)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()


ROUTES = [
    Route("/api/model", _model),
    Route("/api/predict", _predict, methods=["POST"]),
    Route("/api/heat-map", _heat_map, methods=["POST"]),
]
