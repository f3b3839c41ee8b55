"""The DICOM listener, which answers C-ECHO and hands each C-STORE to an inbox."""

import logging
import socket
import socketserver
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any

from pydicom import Dataset
from pynetdicom import AE, evt
from pynetdicom.presentation import PresentationContext
from pynetdicom.transport import ThreadedAssociationServer

from locum.common.errors import InputError, LocumError
from locum.common.pacs import negotiation
from locum.common.pacs.inbox import Inbox, RefusedError
from locum.common.pacs.settings import PacsSettings

log = logging.getLogger(__name__)

# pynetdicom holds an image in memory until it is whole, so these two bound the memory.
MAX_IMAGE_BYTES, MAX_CONNECTIONS = 256 * 2**20, 8
_MAX_GREETING_BYTES = 2**20
_SILENT_SECONDS = 60
_MAX_WARNINGS = 1000  # in the time below
_QUIET_SECONDS = 600  # between two copies of one warning, since a PACS tries again and again


@contextmanager
def listening(settings: PacsSettings, inbox: Inbox, base: Path) -> Iterator[int]:
    """Receive images in the background, and give the port. The settings' paths start at `base`."""
    tls = settings.tls.context(ssl.Purpose.CLIENT_AUTH, base) if settings.tls else None
    try:
        server = _Server(settings, inbox, tls)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"Cannot listen for images on {settings.host}, port {settings.port} ({error}). "
            "Choose another pacs.host or pacs.port."
        ) from error
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    port = server.server_address[1]
    log.info("Listening for DICOM images as %s on %s, port %d", settings.title, settings.host, port)
    try:
        yield port
    finally:
        server.stop()


def _entity(settings: PacsSettings) -> AE:
    entity = AE(settings.title)
    entity.require_called_aet, entity.require_calling_aet = True, list(settings.senders)
    entity.maximum_associations, entity.maximum_pdu_size = MAX_CONNECTIONS, 2**20
    entity.network_timeout = _SILENT_SECONDS
    return entity


def _offered(event: evt.Event) -> list[PresentationContext]:
    return event.assoc.requestor.requested_contexts


class _Metered(socket.socket):
    """Takes only so many bytes between two of our answers. pynetdicom has no such limit."""

    allowance = _MAX_GREETING_BYTES

    def recv(self, size: int = 1024, flags: int = 0) -> bytes:
        data = super().recv(size, flags)
        self.allowance -= len(data)
        if self.allowance < 0:
            log.warning("A message that is too large for a DICOM image was cut off.")
            self.shutdown(socket.SHUT_RDWR)
            raise ConnectionAbortedError
        return data

    def send(self, data: Any, flags: int = 0) -> int:
        self.allowance = MAX_IMAGE_BYTES
        return super().send(data, flags)


class _MeteredTls(_Metered, ssl.SSLSocket):
    pass


class _Server(ThreadedAssociationServer):
    daemon_threads = True

    def __init__(self, settings: PacsSettings, inbox: Inbox, tls: ssl.SSLContext | None) -> None:
        self._settings, self._inbox, self._tls = settings, inbox, tls
        self._warned: dict[str, float] = {}
        if tls:
            tls.sslsocket_class = _MeteredTls
        super().__init__(_entity(settings), (settings.host, settings.port), settings.title, [])
        self.bind(evt.EVT_REQUESTED, self._requested)
        self.bind(evt.EVT_SOP_COMMON, lambda event: negotiation.as_storage(_offered(event)))
        self.bind(evt.EVT_ACCEPTED, self._accepted)
        self.bind(evt.EVT_REJECTED, self._rejected)
        self.bind(evt.EVT_C_STORE, self._store)
        self.bind(evt.EVT_RELEASED, lambda event: inbox.release(event.assoc))

    def server_activate(self) -> None:
        """Only here is the host's name an address, and the port is not yet open."""
        settings = self._settings
        if not (ip_address(self.server_address[0]).is_loopback or settings.addresses or self._tls):
            raise InputError(
                f"With pacs.host = {settings.host!r} other machines can connect, and any of them "
                "can claim an AE title. Under [pacs], give the PACS's IP address, as in "
                'addresses = ["10.1.2.3"], or add [pacs.tls] to demand its certificate.'
            )
        super().server_activate()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Before a byte is read from the caller."""
        caller, allowed = ip_address(client_address[0]), self._settings.addresses
        caller = getattr(caller, "ipv4_mapped", None) or caller
        if allowed and not any(caller in ip_network(network) for network in allowed):
            self._warn(f"{caller} was turned away. To let it in, add it to pacs.addresses.")
            return False
        return True

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        """TLS starts here, since in pynetdicom one silent caller would block all the others."""
        connection: socket.socket = _Metered(fileno=request.detach())
        connection.settimeout(_SILENT_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        try:
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
        except OSError as error:
            cause = getattr(error, "reason", None) or error.strerror or "no answer"
            self._warn(
                f"TLS with {client_address[0]} failed ({cause}). The PACS must use TLS, with a "
                "certificate that pacs.tls.ca holds or has signed."
            )
        else:
            super().process_request_thread(connection, client_address)

    def service_actions(self) -> None:
        """The server calls this several times a second."""
        super().service_actions()
        try:
            self._inbox.gather()
        except (LocumError, OSError) as error:
            self._warn(f"The slices that have arrived are not yet gathered into series: {error}")

    def stop(self) -> None:
        # pynetdicom's own shutdown() expects a server that it has started itself.
        socketserver.BaseServer.shutdown(self)
        self.server_close()
        for association in self.active_associations:
            association.abort()

    def _requested(self, event: evt.Event) -> None:
        event.assoc.acceptor.supported_contexts = negotiation.supported(_offered(event))

    def _accepted(self, event: evt.Event) -> None:
        for refusal in negotiation.refusals(_offered(event), event.assoc.rejected_contexts):
            self._warn(f"Not accepted from {event.assoc.requestor.ae_title}: {refusal}")

    def _store(self, event: evt.Event) -> Dataset:
        answer = Dataset()
        try:
            self._inbox.take(event.encoded_dataset(), event.assoc)
            answer.Status = 0
        except RefusedError as error:
            self._warn(f"An image from {event.assoc.requestor.ae_title} was refused. {error}")
            answer.Status, answer.ErrorComment = int(error.status), error.comment
        return answer

    def _rejected(self, event: evt.Event) -> None:
        caller, settings = event.assoc.requestor, self._settings
        assert caller.primitive
        if (called := caller.primitive.called_ae_title) != settings.title:
            cause = f"It called {called!r}, and pacs.title is {settings.title!r}."
        elif caller.ae_title not in settings.senders:
            cause = "To let it in, add it to pacs.senders."
        else:
            cause = f"{MAX_CONNECTIONS} connections are open already."
        self._warn(f"{caller.ae_title!r} at {caller.address} was turned away. {cause}")

    def _warn(self, text: str) -> None:
        now = time.monotonic()
        recent = {old: at for old, at in self._warned.items() if now - at < _QUIET_SECONDS}
        if text not in recent and len(recent) < _MAX_WARNINGS:
            log.warning("%s", text)
            self._warned = {**recent, text: now}
