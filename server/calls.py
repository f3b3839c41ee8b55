"""One message to one node, and the wait for its reply."""

import threading
import time

from flwr.app import Message
from flwr.serverapp import Grid

_POLL_SECONDS = 0.1


class Call:
    """Waits in a thread, since Flower blocks for hours on a reply whose sender died mid-upload."""

    def __init__(self, grid: Grid, message: Message, session: object) -> None:
        self.session = session  # the connection of the node that it was sent to
        self.started = time.monotonic()
        self._outcome: Message | Exception | None = None
        self._abandoned = threading.Event()
        ids = list(grid.push_messages([message]))
        threading.Thread(target=self._wait, args=(grid, ids), daemon=True).start()

    @property
    def is_done(self) -> bool:
        return self._outcome is not None

    @property
    def reply(self) -> Message | None:
        """None when Flower could not make a message of what came."""
        return self._outcome if isinstance(self._outcome, Message) else None

    def abandon(self) -> None:
        self._abandoned.set()

    def _wait(self, grid: Grid, ids: list[str]) -> None:
        pause = _POLL_SECONDS
        try:
            while self._outcome is None and not self._abandoned.wait(pause):
                self._outcome = next(iter(grid.pull_messages(ids)), None)
                pause = min(1.2 * pause, 1.0)
        except Exception as error:
            self._outcome = error
