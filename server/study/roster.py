"""Which sites are there, and which are worth waiting for."""

import logging
import time
from collections.abc import KeysView
from dataclasses import dataclass

from flwr.serverapp import Grid

from locum.common.errors import LocumError
from locum.common.protocol.messages import Hello, HelloRequest, Request
from locum.common.protocol.version import cure_at_server
from locum.server.deploy.registry import read_registry
from locum.server.folder import ServerFolder
from locum.server.study.calls import Call, CallError

log = logging.getLogger(__name__)

# A SuperNode that fails to fetch a message, or to send its reply, drops it and stays connected.
SUSPECT_LOSS_SECONDS = 120
_SIMULATED_LIFE = 30 * 86400  # of a message, where no reply is ever too late
# At one time. Flower's engine looks through every waiting message for every node, again and again.
SIMULATED_CALLS = 16
_FIRST_REST, _LONGEST_REST = 15, 900


@dataclass
class Connection:
    """One stay of a node. A site that restarts has lost whatever it was sent."""

    node: int
    site: str | None  # by its key; in a simulation, None until it has said
    greeting: Call | None = None
    greeted: bool = False


@dataclass
class _Rest:
    failures: int = 0  # in a row
    until: float = 0.0


class Roster:
    def __init__(self, grid: Grid, folder: ServerFolder) -> None:
        self._grid = grid
        self._folder = folder
        self._started = time.monotonic()
        self._connections: dict[tuple[int, str], Connection] = {}
        self._last_seen: dict[str, float] = {}
        self._rests: dict[str, _Rest] = {}
        self.simulated = folder.config.endpoint is None
        self.registry = read_registry(folder)
        self.hellos: dict[str, Hello] = {}  # each site's latest
        self.foreign = set[str]()  # They have said that their images are not the source's kind.
        self.connected: dict[str, Connection] = {}  # those that have answered the greeting
        self.members = self._admitted()

    def is_expected(self, site: str) -> bool:
        """Whether a site is here, or was not long ago."""
        away = time.monotonic() - self._last_seen.get(site, self._started)
        near = site in self.connected or away < self._folder.config.study.federation.patience
        return (near or self.simulated) and site in self.members and not self._is_resting(site)

    def refresh(self) -> None:
        """Note who came and went, and greet the newcomers."""
        if self.simulated and len(self.connected) == len(self.members):
            return  # None of them ever leaves.
        self.registry = read_registry(self._folder)
        self.members, names, current = self._admitted(), self.registry.admitted, {}
        for node in self._grid.get_nodes():
            site, stay = names.get(node.public_key), (node.node_id, node.last_activated_at)
            if site and stay not in self._connections:
                self.forgive(site)  # Someone may have mended it.
                self.foreign.discard(site)
            if site or self.simulated:
                current[stay] = self._connections.pop(stay, Connection(node.node_id, site))
        for gone in self._connections.values():
            if gone.greeting:
                gone.greeting.abandon()
            if gone.greeted:
                log.info("%s has disconnected", gone.site)
        self._connections = current
        strangers = [connection for connection in current.values() if not connection.greeted]
        for connection in strangers[: SIMULATED_CALLS if self.simulated else None]:
            self._greet(connection)
        self.connected = {c.site: c for c in current.values() if c.site and c.greeted}
        self._last_seen.update(dict.fromkeys(self.connected, time.monotonic()))

    def call(self, connection: Connection, request: Request) -> Call:
        site = connection.site or "a site"
        # Flower's own limit must not come before the study's.
        life = self._folder.config.study.federation.reply_timeout + 3600
        life = _SIMULATED_LIFE if self.simulated else life
        return Call(self._grid, self._folder.audit, connection.node, site, request, life)

    def rest(self, site: str, reason: str) -> None:
        """Leave a site alone, for longer after each failure in a row, and then greet it anew."""
        if self.simulated:
            raise LocumError(f"{site} {reason}.")
        rest = self._rests.setdefault(site, _Rest())
        seconds = min(_FIRST_REST * 2**rest.failures, _LONGEST_REST)
        rest.failures, rest.until = rest.failures + 1, time.monotonic() + seconds
        if connection := self.connected.pop(site, None):
            connection.greeted = False
            self._last_seen[site] = rest.until
        log.warning("%s %s. It is left alone for %d s.", site, reason, seconds)

    def note(self, site: str, **news: object) -> None:
        """What a site would now say in its greeting."""
        self.hellos[site] = self.hellos[site].model_copy(update=news)

    def forgive(self, site: str) -> None:
        self._rests.pop(site, None)

    def _admitted(self) -> KeysView[str]:
        """The study's sites in its order, then the others."""
        planned = [site.name for site in self._folder.config.study.sites]
        admitted = dict.fromkeys(planned if self.simulated else self.registry.admitted.values())
        return dict.fromkeys(site for site in [*planned, *admitted] if site in admitted).keys()

    def _is_resting(self, site: str) -> bool:
        return time.monotonic() < self._rests.get(site, _Rest()).until

    def _greet(self, connection: Connection) -> None:
        site, call = connection.site or "a site", connection.greeting
        if connection.greeted or self._is_resting(site):
            return
        if call and call.done_at:
            connection.greeting = None
            try:
                hello = call.open(Hello, _check_protocol)
            except CallError as error:
                self.rest(site, str(error))
                return
            connection.site, connection.greeted = connection.site or hello.site, True
            self.hellos[connection.site] = hello
            log.log(logging.DEBUG if self.simulated else logging.INFO, "%s is connected", site)
        elif call is None or (call.age > SUSPECT_LOSS_SECONDS and not self.simulated):
            if call:
                call.abandon()
            connection.greeting = self.call(connection, HelloRequest())


def _check_protocol(hello: Hello) -> None:
    if cure := cure_at_server(hello.protocol):
        raise CallError(cure)
