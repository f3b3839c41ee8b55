"""Getting answers from sites that restart, fall silent or lose messages."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

from flwr.serverapp import Grid

from locum.common.config import write_stored
from locum.common.protocol.messages import Hello, HelloRequest, Request
from locum.server.deploy.status import WHEN_AWAY, Activity
from locum.server.folder import ServerFolder
from locum.server.study.calls import Call, CallError, R
from locum.server.study.roster import SIMULATED_CALLS, SUSPECT_LOSS_SECONDS, Connection, Roster

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
_SIMULATED_POLL_SECONDS = 0.02  # There a look costs nothing, and a visit may be as short.
_DOWNLOAD_SECONDS = 30  # from the SuperLink to this process, over loopback
_WHEN_LATE = "If it is only slow, raise reply_timeout in server.json and restart the server"


@dataclass
class _Pending:
    request: Request
    connection: Connection | None = None  # the one over which it was last sent
    call: Call | None = None
    probe: Call | None = None

    def keep_alive(self, roster: Roster, connection: Connection) -> None:
        """Send the request, and again whenever it is lost, which every request is safe for.

        A SuperNode answers in order. So if it answers a later greeting, it has lost the request.
        """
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
        self._folder = folder
        self._activity = Activity()

    def announce(self, doing: str, awaiting: Sequence[str] = (), quietly: bool = False) -> None:
        """Tell `server status`, and the log, what the study is at."""
        if self.roster.simulated:
            return
        before, connected = self._activity, tuple(self.roster.connected)
        self._activity = now = Activity(doing=doing, awaiting=tuple(awaiting), connected=connected)
        if now == before:
            return
        write_stored(self._folder.activity, now)
        if not quietly and str(now) != str(before):
            log.info("%s", now)

    def gather(
        self, requests: Mapping[str, Request], kind: type[R], screen: Callable[[str, R], None]
    ) -> dict[str, R]:
        """The replies that pass `screen`, less those of sites that fail, are late or stay away."""
        roster, replies = self.roster, {}
        waiting = {site: _Pending(request) for site, request in requests.items()}
        deadline = time.monotonic() + self._folder.config.study.federation.reply_timeout
        while waiting:
            due = dict(islice(waiting.items(), SIMULATED_CALLS if roster.simulated else None))
            # Before the refresh, so that a node whose absence ended its call is seen to be gone.
            done = {site: p.call for site, p in due.items() if p.call and p.call.done_at}
            roster.refresh()
            self.announce(self._activity.doing, list(waiting), quietly=True)
            for site, pending in due.items():
                connection, call = roster.connected.get(site), done.get(site)
                if call and (call.is_answered or connection is pending.connection):
                    try:
                        replies[site] = call.open(kind, partial(screen, site))
                        roster.forgive(site)
                    except CallError as error:
                        if error.problem == "foreign_images":
                            roster.foreign.add(site)  # Asking again would not mend it.
                            log.warning("%s %s.", site, error)
                        else:
                            roster.rest(site, str(error))
                elif not roster.is_expected(site):
                    log.warning("Going on without %s, which is not there. %s", site, WHEN_AWAY)
                elif time.monotonic() > deadline and not roster.simulated:
                    roster.rest(site, f"did not answer in time. {_WHEN_LATE}")
                else:
                    if connection:
                        pending.keep_alive(roster, connection)
                    continue
                waiting.pop(site).abandon()
            if waiting:
                time.sleep(_SIMULATED_POLL_SECONDS if roster.simulated else POLL_SECONDS)
        return {site: reply for site, reply in replies.items() if site in roster.members}
