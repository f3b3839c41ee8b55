"""Both listeners, and who may speak to them."""

import asyncio
import ipaddress
import logging
import socket
import threading
from http import HTTPStatus
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from locum.common.errors import InputError
from locum.export.service import page, rest, rpc
from locum.export.service.live import LiveModel
from locum.export.service.protocol import RefusalError, check_token

log = logging.getLogger(__name__)

MIN_TOKEN_LENGTH = 16
# Each holds its body and perhaps a decoded image. Further requests wait, unread.
_AT_ONCE, _MAX_CONNECTIONS = 8, 256
_OPEN = {*page.FILES, "/v2/health/live", "/v2/health/ready"}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def serve(
    model: Path, provider: str | None, host: str, ports: tuple[int, int], token: str | None
) -> None:
    """Until interrupted. `ports` are HTTP's and gRPC's, and 0 takes a free one."""
    if token is None and not _is_loopback(host):
        raise InputError(
            f"Other machines can reach {host}, so it needs a token. Put one in the variable "
            "LOCUM_TOKEN, or in a file for --token-file."
        )
    if token is not None and not (len(token) >= MIN_TOKEN_LENGTH and token.isascii()):
        raise InputError(f"A token needs at least {MIN_TOKEN_LENGTH} ASCII characters.")
    live, stop = LiveModel(model, provider), threading.Event()
    family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listener = socket.create_server((host, ports[0]), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {shown}:{ports[0]} ({error.strerror}). Choose another --port."
        ) from error
    calls, grpc_port = rpc.start(live, shown, ports[1], token)
    threading.Thread(target=live.follow, args=(stop,), daemon=True).start()
    print(
        f"Serving '{live.name}' at http://{shown}:{listener.getsockname()[1]}/ "
        f"and over gRPC at {shown}:{grpc_port}",
        flush=True,
    )
    # With no access log, since an address holds the name of a patient's file.
    settings = uvicorn.Config(
        _application(live, token),
        log_level="warning",
        access_log=False,
        limit_concurrency=_MAX_CONNECTIONS,
        timeout_graceful_shutdown=5,
    )
    try:
        uvicorn.Server(settings).run([listener])
    finally:
        stop.set()
        calls.stop(grace=5).wait()


def _application(live: LiveModel, token: str | None) -> Starlette:
    turns = asyncio.Semaphore(_AT_ONCE)

    async def guard(request: Request, call_next: RequestResponseEndpoint) -> Response:
        try:
            _check_caller(request, token)
            if request.method == "POST":
                async with turns:
                    response = await call_next(request)
            else:
                response = await call_next(request)
        except RefusalError as error:
            response = JSONResponse({"error": str(error)}, error.status)
        except ClientDisconnect:
            response = Response(status_code=HTTPStatus.BAD_REQUEST)
        response.headers.update(_HEADERS)
        return response

    middleware = [Middleware(BaseHTTPMiddleware, dispatch=guard)]
    application = Starlette(routes=[*page.ROUTES, *rest.ROUTES], middleware=middleware)
    application.state.live = live
    return application


def _check_caller(request: Request, token: str | None) -> None:
    """Without a token, a web page from elsewhere must not reach us through the user's browser."""
    if token is None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if not _is_loopback(request.url.hostname or "") or origin not in (None, f"http://{host}"):
            raise RefusalError("Open this service as localhost.", HTTPStatus.FORBIDDEN)
    elif request.url.path not in _OPEN:
        check_token(token, request.headers.get("authorization", ""))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
