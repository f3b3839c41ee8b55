"""A web server for one of Locum's pages: on loopback, unless it has a token."""

import socket
import threading
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Self

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from locum.common.errors import InputError, LocumError
from locum.common.system.addresses import is_every_address, with_port
from locum.common.web.access import RefusalError, check_exposure
from locum.common.web.assets import CONTENT_TYPES, SHARED_FILES
from locum.common.web.certificates import Certificate
from locum.common.web.connections import Connection
from locum.common.web.guard import Guard, explain


class WebServer:
    """Listens as soon as it is made. `run` serves until interrupted, and `with` in a thread.

    `files` maps an address to one of the page's files. These and `open_paths` need no token.
    A route may raise `RefusalError` or `LocumError`, whose message the page then shows.
    Port 0 takes a free one.
    """

    def __init__(
        self,
        routes: Sequence[BaseRoute],
        files: Mapping[str, Path],
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        token: str | None = None,
        certificate: Certificate | None = None,
        open_paths: Collection[str] = (),
        max_body_bytes: int = 2**20,
    ) -> None:
        check_exposure(host, token)
        if certificate:
            certificate.check()
        files = {**SHARED_FILES, **files}
        application = Starlette(
            routes=[*(_file_route(*entry) for entry in files.items()), *routes],
            exception_handlers={RefusalError: explain, LocumError: explain},
        )
        self.state = application.state  # which a route finds as `request.app.state`
        self._listener = _listen(host, port)
        self.port: int = self._listener.getsockname()[1]
        name = socket.gethostname() if is_every_address(host) else host
        self.url = f"{'https' if certificate else 'http'}://{with_port(name, self.port)}/"
        settings = uvicorn.Config(
            Guard(application, token, {*files, *open_paths}, max_body_bytes),
            http=Connection,
            loop="asyncio",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,  # An address can hold the name of a patient's file.
            ssl_certfile=certificate.chain if certificate else None,
            ssl_keyfile=certificate.key if certificate else None,
            timeout_graceful_shutdown=5,
        )
        self._server = uvicorn.Server(settings)
        self._thread = threading.Thread(target=self.run, name="web", daemon=True)

    def run(self) -> None:
        with self._listener:
            self._server.run([self._listener])

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.should_exit = True
        self._thread.join()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {with_port(host, port)} ({error.strerror}). Choose another port."
        ) from error


def _file_route(path: str, file: Path) -> Route:
    content, kind = file.read_bytes(), CONTENT_TYPES[file.suffix]

    async def send(request: Request) -> Response:
        return Response(content, media_type=kind)

    return Route(path, send)
