"""Getting answers from sites that restart, fall silent or lose messages."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic

from flwr.serverapp import Grid

from locum.common.protocol.messages import Hello, HelloRequest, Request
from locum.server.deploy.activity import WHEN_AWAY
from locum.server.folder import ServerFolder
from locum.server.study.calls import Call, CallError, R
from locum.server.study.roster import SIMULATED_CALLS, SUSPECT_LOSS_SECONDS, Connection, Roster

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
_SIMULATED_POLL_SECONDS = 0.02  # There a look costs nothing, and a visit may be as short.
_DOWNLOAD_SECONDS = 30  # from the SuperLink to this process, over loopback
_WHEN_LATE = "If it is only slow, raise reply_timeout in server.json and restart the server"


@dataclass(eq=False)
class Task(Generic[R]):
    """A request that is sent again whenever it is lost, which every request is safe for."""

    site: str
    request: Request
    kind: type[R]
    screen: Callable[[R], None]
    deadline: float
    is_done: bool = False
    reply: R | None = None  # It stays None if the site fails, is late or stays away.
    connection: Connection | None = None  # the one over which it was last sent
    call: Call | None = None
    probe: Call | None = None

    def keep_alive(self, roster: Roster, connection: Connection) -> None:
        """A SuperNode answers in order. So if it answers a later greeting, it has lost this."""
        overtaken = self.probe and self.probe.done_at
        lost = overtaken and time.monotonic() > overtaken + _DOWNLOAD_SECONDS
        if self.call is None or connection is not self.connection or lost:
            self.abandon()
            self.connection, self.probe = connection, None
            self.call = roster.call(connection, self.request)
        elif self.call.age > SUSPECT_LOSS_SECONDS and not (self.probe or roster.simulated):
            self.probe = roster.call(connection, HelloRequest())

    def abandon(self) -> None:
        for call in filter(None, (self.call, self.probe)):
            call.abandon()
        if self.probe and self.probe.is_answered:
            with suppress(CallError):
                self.probe.open(Hello, lambda _: None)  # for the audit log


class Fleet:
    def __init__(self, grid: Grid, folder: ServerFolder) -> None:
        self.roster = Roster(grid, folder)
        self.meanwhile: Callable[[], object] = lambda: None  # what goes on during a `gather`
        self._timeout = folder.config.study.federation.reply_timeout
        self._tasks: list[Task[Any]] = []

    @property
    def awaited(self) -> list[str]:
        """The sites that owe a reply."""
        return list(dict.fromkeys(task.site for task in self._tasks))

    def start(
        self, site: str, request: Request, kind: type[R], screen: Callable[[R], None]
    ) -> Task[R]:
        """Ask a site, and do not wait. Only a reply that passes `screen` counts."""
        self._tasks.append(
            task := Task(site, request, kind, screen, self._timeout + time.monotonic())
        )
        return task

    def gather(
        self, requests: Mapping[str, Request], kind: type[R], screen: Callable[[str, R], None]
    ) -> dict[str, R]:
        """Ask these sites, and wait. The replies are those of the sites that did their part."""
        tasks = [
            self.start(s, request, kind, partial(screen, s)) for s, request in requests.items()
        ]
        while not all(task.is_done for task in tasks):
            self.poll()
            self.meanwhile()
        return {t.site: t.reply for t in tasks if t.reply and t.site in self.roster.members}

    def poll(self) -> None:
        """See who has come or gone, send what is due, and take in the replies. Then pause."""
        roster = self.roster
        due = self._tasks[: SIMULATED_CALLS if roster.simulated else None]
        # Before the refresh, so that a node whose absence ended its call is seen to be gone.
        ended = {task: task.call for task in due if task.call and task.call.done_at}
        roster.refresh(busy=self.awaited)
        for task in due:
            if self._has_ended(task, ended.get(task)):
                task.abandon()
                task.is_done = True
                self._tasks.remove(task)
        if not any(task.is_done for task in due):
            time.sleep(_SIMULATED_POLL_SECONDS if roster.simulated else POLL_SECONDS)

    def _has_ended(self, task: Task[R], call: Call | None) -> bool:
        roster, site = self.roster, task.site
        connection = roster.connected.get(site)
        if call and (call.is_answered or connection is task.connection):
            try:
                task.reply = call.open(task.kind, task.screen)
            except CallError as error:
                roster.blame(site, error)
        elif not roster.is_expected(site):
            log.warning("Going on without %s, which is not there. %s", site, WHEN_AWAY)
        elif time.monotonic() > task.deadline and not roster.simulated:
            roster.blame(site, CallError(f"did not answer in time. {_WHEN_LATE}"))
        else:
            if connection:
                task.keep_alive(roster, connection)
            return False
        return True
