"""Handing the model in use to the hospital's own workstations."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from io import BufferedReader
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from locum.client.folder import SiteFolder
from locum.common.config import read_stored, validate, write_stored
from locum.common.data.outputs import check_outputs
from locum.common.protocol.delivery import MODEL_PATH, WorkstationLink
from locum.common.protocol.enrolment import Host, Port
from locum.common.record import Record
from locum.common.system.digests import RememberedDigest
from locum.common.system.files import write_file
from locum.common.web.access import RefusalError
from locum.common.web.certificates import Certificate, self_signed
from locum.common.web.server import WebServer

log = logging.getLogger(__name__)


class Delivery(Record):
    format_version: int = 1
    host: Host  # as the workstations know this machine
    port: Port
    listen: Host  # the address to listen on
    token: str
    certificate: str
    key: str


def set_up(
    folder: SiteFolder, out: Path, host: str, port: int, listen: str | None, new_secrets: bool
) -> None:
    """Write the workstations' link. Earlier links hold good, unless there are `new_secrets`."""
    check_outputs([out])
    if folder.delivery.exists() and not new_secrets:
        values = read_stored(Delivery, folder.delivery).model_dump()
    else:
        certificate, key = self_signed(["localhost"])  # A workstation does not check the name.
        values = {"token": secrets.token_hex(32), "certificate": certificate, "key": key}
    values |= {"host": host, "port": port, "listen": listen or host}
    delivery = validate(Delivery, values, "the command line")
    public = delivery.model_dump(include={"host", "port", "token", "certificate"})
    write_stored(out, WorkstationLink(site=folder.config.name, **public))
    write_stored(folder.delivery, delivery)


@contextmanager
def delivering(folder: SiteFolder) -> Iterator[None]:
    """Serve the model in use inside the block, if `set_up` was run."""
    if not folder.delivery.exists():
        yield
        return
    delivery, pem = read_stored(Delivery, folder.delivery), folder.run / "delivery.pem"
    write_file(pem, delivery.certificate + delivery.key)  # OpenSSL reads only files.
    server = WebServer(
        [_model_route(folder.model)],
        {},
        host=delivery.listen,
        port=delivery.port,
        token=delivery.token,
        certificate=Certificate(pem, pem),
    )
    log.info("Workstations can fetch the model in use from %s", server.url)
    with server:
        yield


def _model_route(model: Path) -> Route:
    digest = RememberedDigest()

    def send(request: Request) -> Response:
        try:
            file = model.open("rb")
        except FileNotFoundError as error:
            raise RefusalError("No model is in use.", HTTPStatus.NOT_FOUND) from error
        headers = {"ETag": f'"{digest.of(file)}"'}
        if headers["ETag"] in request.headers.get("if-none-match", ""):
            file.close()
            return Response(None, HTTPStatus.NOT_MODIFIED, headers)
        log.info("Sending the model in use to %s", request.client and request.client.host)
        headers["Content-Length"] = str(os.fstat(file.fileno()).st_size)
        return StreamingResponse(_pieces(file), HTTPStatus.OK, headers, "application/octet-stream")

    return Route(MODEL_PATH, send)


def _pieces(file: BufferedReader) -> Iterator[bytes]:
    with file:
        yield from iter(lambda: file.read(2**20), b"")
