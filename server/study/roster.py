"""Which sites are there, how each stands, and which are worth waiting for."""

import logging
import math
import time
from collections import Counter
from collections.abc import Collection, KeysView
from dataclasses import dataclass
from itertools import chain

from flwr.serverapp import Grid

from locum.common.errors import LocumError
from locum.common.protocol.enrolment import key_fingerprint
from locum.common.protocol.messages import Hello, HelloRequest, Request
from locum.common.protocol.version import cure_at_server
from locum.server.deploy.registry import read_registry
from locum.server.folder import ServerFolder
from locum.server.study.calls import Call, CallError
from locum.server.study.screening import screen_figures

log = logging.getLogger(__name__)

# Between two greetings, and so until a change at a site is seen. A quiet site is asked less often.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 10, 60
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
    failed_greeting: bool = False
    pause: float = _SHORTEST_PAUSE
    next_greeting: float = -math.inf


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
        self.failures: dict[str, str] = {}  # each site's last, until it has done a task
        self.connected: dict[str, Connection] = {}  # those that have answered the greeting
        self.members = self._admitted()

    def is_expected(self, site: str) -> bool:
        """Whether a site is here, or was not long ago."""
        away = time.monotonic() - self._last_seen.get(site, self._started)
        near = site in self.connected or away < self._folder.config.study.federation.patience
        return (near or self.simulated) and site in self.members and not self._is_resting(site)

    def is_heard(self, site: str) -> bool:
        """Whether a site has answered a greeting since `greet_soon`."""
        return site in self.connected and self.connected[site].next_greeting > -math.inf

    def unpinned(self, sites: Collection[str]) -> list[tuple[str, str]]:
        """Each pair of these sites in which the first would join no sum with the second."""
        if self.simulated:
            return []
        keys = {(s, key_fingerprint(self.registry.sites[s].public_key or "")) for s in sites}
        lists = ((site, self.hellos[site].pinned) for site in sites)
        return [(s, o) for s, own in lists if own is not None for o, _ in keys - own.items()]

    def acquainted(self, sites: Collection[str]) -> list[str]:
        """These sites, less those whose keys stand in the way of one sum. The last go first."""
        kept, pairs = list(sites), self.unpinned(sites)
        while counts := Counter(chain.from_iterable(pairs)):
            kept.remove(gone := max(reversed(kept), key=counts.__getitem__))
            pairs = [pair for pair in pairs if gone not in pair]
        return kept

    def refresh(self, busy: Collection[str] = ()) -> None:
        """Note who came and went, and greet the newcomers and those whose turn it is."""
        if self.simulated and len(self.connected) == len(self.members):
            return  # None of them ever leaves or changes.
        self.registry = read_registry(self._folder)
        self.members, names, current = self._admitted(), self.registry.admitted, {}
        for node in self._grid.get_nodes():
            site, stay = names.get(node.public_key), (node.node_id, node.last_activated_at)
            if site and stay not in self._connections:
                self.forgive(site)  # Someone may have mended it.
            if site or self.simulated:
                current[stay] = self._connections.pop(stay, Connection(node.node_id, site))
        for gone in self._connections.values():
            if gone.greeting:
                gone.greeting.abandon()
            if gone.greeted:
                log.info("%s has disconnected", gone.site)
        self._connections = current
        due = [c for c in current.values() if not (c.greeted and self.simulated)]
        for connection in due[: SIMULATED_CALLS if self.simulated else None]:
            self._greet(connection, is_busy=connection.site in busy)
        self.connected = {c.site: c for c in current.values() if c.site and c.greeted}
        self._last_seen.update(dict.fromkeys(self.connected, time.monotonic()))

    def call(self, connection: Connection, request: Request) -> Call:
        site = connection.site or "a site"
        # Flower's own limit must not come before the study's.
        life = self._folder.config.study.federation.reply_timeout + 3600
        life = _SIMULATED_LIFE if self.simulated else life
        return Call(self._grid, self._folder.audit, connection.node, site, request, life)

    def blame(self, site: str, error: CallError) -> None:
        """Leave a site alone, for longer after each failure in a row, and then greet it anew."""
        if self.simulated and error.problem == "foreign_images":
            self.note(site, is_foreign=True)  # It had no model yet when it was greeted.
            log.warning("%s %s.", site, error)
            return
        if self.simulated:
            raise LocumError(f"{site} {error}.")
        rest = self._rests.setdefault(site, _Rest())
        seconds = min(_FIRST_REST * 2**rest.failures, _LONGEST_REST)
        rest.failures, rest.until = rest.failures + 1, time.monotonic() + seconds
        if connection := self.connected.pop(site, None):
            connection.greeted = False
            self._last_seen[site] = rest.until
        self.failures[site] = f"It {error}."
        log.warning("%s %s. It is left alone for %d s.", site, error, seconds)

    def forgive(self, site: str) -> None:
        self._rests.pop(site, None)
        self.failures.pop(site, None)

    def note(self, site: str, **changes: object) -> None:
        """What a site would now say in its greeting."""
        self.hellos[site] = self.hellos[site].model_copy(update=changes)

    def greet_soon(self, site: str) -> None:
        """An answer that is on its way may be out of date, and is dropped."""
        if connection := self.connected.get(site):
            if connection.greeting:
                connection.greeting.abandon()
            connection.greeting, connection.next_greeting = None, -math.inf

    def _admitted(self) -> KeysView[str]:
        """The study's sites in its order, then the others."""
        planned = [site.name for site in self._folder.config.study.sites]
        admitted = dict.fromkeys(planned if self.simulated else self.registry.admitted.values())
        return dict.fromkeys(site for site in [*planned, *admitted] if site in admitted).keys()

    def _is_resting(self, site: str) -> bool:
        return time.monotonic() < self._rests.get(site, _Rest()).until

    def _greet(self, connection: Connection, is_busy: bool) -> None:
        site, call = connection.site or "a site", connection.greeting
        if call and call.done_at:
            connection.greeting = None
            try:
                self._hear(connection, call.open(Hello, _screen))
            except CallError as error:
                connection.failed_greeting = True
                self.blame(site, error)
            return
        is_turn = time.monotonic() >= connection.next_greeting and not is_busy
        is_lost = call and call.age > SUSPECT_LOSS_SECONDS and not self.simulated
        if (is_turn or not connection.greeted) and (
            is_lost or not (call or self._is_resting(site))
        ):
            if call:
                call.abandon()
            retired = tuple(map(key_fingerprint, self.registry.revoked_keys))
            connection.greeting = self.call(connection, HelloRequest(retired_keys=retired))

    def _hear(self, connection: Connection, hello: Hello) -> None:
        site = connection.site = connection.site or hello.site
        if not connection.greeted:
            log.log(logging.DEBUG if self.simulated else logging.INFO, "%s is connected", site)
        if connection.failed_greeting:
            connection.failed_greeting = False
            self.forgive(site)
        is_quiet = self.hellos.get(site) == hello
        connection.pause = (
            min(1.5 * connection.pause, _LONGEST_PAUSE) if is_quiet else _SHORTEST_PAUSE
        )
        connection.greeted, connection.next_greeting = True, time.monotonic() + connection.pause
        self.hellos[site] = hello


def _screen(hello: Hello) -> None:
    if cure := cure_at_server(hello.protocol):
        raise CallError(cure)
    screen_figures(hello)
