"""The sites, as the server reaches them through Flower's Grid."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from flwr.app import Message
from flwr.serverapp import Grid

from locum.common.config import write_stored
from locum.common.envelope import seal, unseal
from locum.common.errors import LocumError
from locum.common.messages import Hello, HelloRequest, MessageError, Refusal, Reply, Request
from locum.common.protocol import PROTOCOL
from locum.common.tensors import TensorError
from locum.server.calls import Call
from locum.server.folder import ServerFolder
from locum.server.registry import read_registry
from locum.server.status import Activity

log = logging.getLogger(__name__)

R = TypeVar("R", bound=Reply)

POLL_SECONDS = 0.25
_REST_SECONDS = (15, 900)  # after a site's first failure in a row, and at most


@dataclass
class _Connection:
    """One stay of a node. A site that restarts has lost whatever it was sent."""

    node: int
    site: str | None  # by its key; in a simulation, None until it has said
    greeting: Call | None = None
    hello: Hello | None = None


class Fleet:
    def __init__(self, grid: Grid, folder: ServerFolder) -> None:
        self._grid = grid
        self._folder = folder
        self._limits = folder.config.study.federation
        self._started = time.monotonic()
        self._connections: dict[tuple[int, str], _Connection] = {}
        self._last_seen: dict[str, float] = {}
        self._failures: dict[str, tuple[int, float]] = {}  # in a row, and when to try again
        self._activity = Activity()
        self.simulated = folder.config.endpoint is None
        self.registry = read_registry(folder)
        self.hellos: dict[str, Hello] = {}  # each site's latest

    @property
    def members(self) -> list[str]:
        """The admitted sites: the study's in its order, then the others."""
        planned = [site.name for site in self._folder.config.study.sites]
        admitted = planned if self.simulated else list(self.registry.admitted.values())
        return [site for site in dict.fromkeys([*planned, *admitted]) if site in admitted]

    @property
    def connected(self) -> dict[str, _Connection]:
        return {c.site: c for c in self._connections.values() if c.site and c.hello}

    def is_expected(self, site: str) -> bool:
        """Whether a site is worth waiting for: it is here, or was not long ago."""
        away = time.monotonic() - self._last_seen.get(site, self._started)
        patient = self.simulated or site in self.connected or away < self._limits.patience
        return patient and site in self.members and not self._is_resting(site)

    def refresh(self) -> None:
        """Note who came and went, and greet the newcomers."""
        self.registry = read_registry(self._folder)
        names = self.registry.admitted
        current = {}
        for node in self._grid.get_nodes():
            if self.simulated or node.public_key in names:
                key = (node.node_id, node.last_activated_at)
                site = names.get(node.public_key)
                if key not in self._connections:
                    self._failures.pop(site or "", None)  # Someone may have mended it.
                current[key] = self._connections.pop(key, _Connection(node.node_id, site))
        for gone in self._connections.values():
            if gone.greeting:
                gone.greeting.abandon()
            if gone.hello:
                log.info("%s has disconnected", gone.site)
        self._connections = current
        for connection in current.values():
            self._greet(connection)
        self._last_seen.update(dict.fromkeys(self.connected, time.monotonic()))

    def announce(self, doing: str, awaiting: Sequence[str] = (), quietly: bool = False) -> None:
        """Tell `server status`, and the log, what the study is at."""
        before = self._activity
        now = Activity(doing=doing, awaiting=tuple(awaiting), connected=tuple(self.connected))
        self._activity = now
        if now == before or self.simulated:
            return
        write_stored(self._folder.activity, now)
        if not quietly and (now.doing, now.awaiting) != (before.doing, before.awaiting):
            log.info("%s", now)

    def gather(
        self, requests: Mapping[str, Request], kind: type[R], screen: Callable[[R], None]
    ) -> dict[str, R]:
        """The replies that pass `screen`, without those of sites that fail, are late or stay away.

        A site that comes back in time is asked again, which every request is safe for.
        """
        waiting = dict(requests)
        calls: dict[str, Call] = {}
        replies: dict[str, R] = {}
        deadline = time.monotonic() + self._limits.reply_timeout
        while waiting:
            time.sleep(POLL_SECONDS)
            # Before the refresh, so that a node whose absence ended its call is seen to be gone.
            done = {site for site, call in calls.items() if call.is_done}
            self.refresh()
            self.announce(self._activity.doing, list(waiting), quietly=True)
            for site in list(waiting):
                connection, call = self.connected.get(site), calls.get(site)
                if call and site in done and not _is_flowers_notice(call, connection):
                    del waiting[site]
                    if (reply := self._open(site, call, kind, screen)) is not None:
                        replies[site] = reply
                elif not self.is_expected(site):
                    del waiting[site]
                    log.warning("Going on without %s, which is not there", site)
                elif time.monotonic() > deadline and not self.simulated:
                    del waiting[site]
                    self._fail(site, "did not answer in time")
                elif connection and not (call and call.session is connection):
                    if call:
                        call.abandon()
                    calls[site] = self._call(connection, waiting[site])
        for call in calls.values():
            call.abandon()
        return {site: reply for site, reply in replies.items() if site in self.members}

    def _greet(self, connection: _Connection) -> None:
        site, call = connection.site or "a site", connection.greeting
        if connection.hello or self._is_resting(site):
            return
        if call is None:
            connection.greeting = self._call(connection, HelloRequest())
        elif call.is_done:
            connection.greeting = None
            if hello := self._open(site, call, Hello, _check_protocol):
                connection.site, connection.hello = connection.site or hello.site, hello
                self.hellos[connection.site] = hello
                log.log(logging.DEBUG if self.simulated else logging.INFO, "%s is connected", site)

    def _call(self, connection: _Connection, request: Request) -> Call:
        message = Message(
            seal(request, self._folder.audit, connection.site or "a site"),
            dst_node_id=connection.node,
            message_type="query" if isinstance(request, HelloRequest) else "train",
            ttl=self._limits.reply_timeout + 86400,  # Flower's own limit must not come first.
        )
        return Call(self._grid, message, connection)

    def _open(self, site: str, call: Call, kind: type[R], screen: Callable[[R], None]) -> R | None:
        """No text from a site is logged, so that none can plant a patient's name here."""
        try:
            if call.reply is None or call.reply.has_error():
                raise MessageError("Flower reports an error in its place")
            content = unseal(call.reply.content, self._folder.audit, site)
            if isinstance(content, Refusal):
                self._fail(site, f"could not do its part ({content.problem}); see its site.log")
                return None
            if not isinstance(content, kind):
                raise MessageError("it is not of the kind that was asked for")
            screen(content)
        except (MessageError, TensorError) as error:
            self._folder.audit.record("rejected", site, kind.model_fields["kind"].default)
            self._fail(site, f"sent a reply that is rejected: {error}")
            return None
        if kind is not Hello:
            self._failures.pop(site, None)
        return content

    def _fail(self, site: str, reason: str) -> None:
        """Rest a site, for longer after each failure in a row, and then greet it anew."""
        if self.simulated:
            raise LocumError(f"{site} {reason}.")
        count = self._failures.get(site, (0, 0))[0]
        rest = min(_REST_SECONDS[0] * 2**count, _REST_SECONDS[1])
        self._failures[site] = (count + 1, time.monotonic() + rest)
        if connection := self.connected.get(site):
            connection.hello = None
        self._last_seen[site] = time.monotonic() + rest
        log.warning("%s %s. It is asked again in %d s.", site, reason, rest)

    def _is_resting(self, site: str) -> bool:
        return time.monotonic() < self._failures.get(site, (0, 0))[1]


def _is_flowers_notice(call: Call, connection: _Connection | None) -> bool:
    """Flower answers for a node that has gone. That is an absence, not the site's failure."""
    return call.session is not connection and not (call.reply and call.reply.has_content())


def _check_protocol(hello: Hello) -> None:
    if hello.protocol != PROTOCOL:
        raise MessageError(f"it speaks protocol {hello.protocol}, and this server {PROTOCOL}")
