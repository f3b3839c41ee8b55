"""`site start`: the long-lived process that answers the server and follows the image folder.

It only waits and looks, with no PyTorch. A `Worker` does the work.
"""

import logging
import time
from typing import NoReturn

from locum.client.daemon.delivery import delivering
from locum.client.daemon.follower import POLL_SECONDS, Follower
from locum.client.daemon.link import Link, LinkError, check_protocol
from locum.client.daemon.status import PROBLEM, Reporter, disk_fault
from locum.client.daemon.supernode import SuperNode
from locum.client.daemon.worker import Worker
from locum.client.data.pacs_feed import receiving_images
from locum.client.folder import SiteFolder
from locum.client.store.models import ModelStore
from locum.common.system.processes import require_linux, supervising
from locum.common.system.progress import logging_to
from locum.common.system.state_folders import exclusive, remove_leftovers

log = logging.getLogger(__name__)

_RETRY_SECONDS = 5
_IDLE_POLL_SECONDS = 1
# A SuperNode keeps a record of every message, and looks through them all. This is a week's.
_MESSAGES_PER_NODE = 10_000


def run(folder: SiteFolder) -> NoReturn:
    require_linux()
    with exclusive(folder.root), logging_to(folder.log):
        with folder.adapting():  # A console may be writing a model.
            remove_leftovers(folder.root)
        _wait_for_room(folder)
        ModelStore(folder).repair()
        link = Link(folder)
        try:
            with supervising(), receiving_images(folder), delivering(folder):
                edge = _Edge(folder, link)
                while True:
                    edge.step()
        finally:
            link.leave()


def _wait_for_room(folder: SiteFolder) -> None:
    folder.activity.unlink(missing_ok=True)  # The last run's could not be written over.
    reporter = Reporter()
    while fault := disk_fault(folder):
        reporter.tell("problem", fault, PROBLEM)
        time.sleep(_RETRY_SECONDS)


class _Edge:
    def __init__(self, folder: SiteFolder, link: Link) -> None:
        self._folder = folder
        self._link = link
        self._node: SuperNode | None = None
        self._next_attempt, self._served = 0.0, 0
        self._reporter = Reporter(folder.activity)
        self._worker = Worker(folder.log)
        self._follower = Follower(folder, self._reporter, self._worker.call)

    def step(self) -> None:
        """No fault ends the client: the share, the disk or the server may be back in a minute."""
        try:
            self._stay_connected()
            if self._node and self._node.serve_one():
                self._served += 1
            elif self._served >= _MESSAGES_PER_NODE:
                self._disconnect()
            elif not self._follower.step():
                self._worker.stop_if_idle()
                time.sleep(POLL_SECONDS if self._worker.is_running else _IDLE_POLL_SECONDS)
        except Exception as error:
            log.exception("%s", error)
            self._reporter.tell("connection", f"Interrupted, and trying again: {error}")
            # A SuperNode whose task was dropped would wait for its reply for ever.
            self._disconnect()
            time.sleep(_RETRY_SECONDS)

    def _stay_connected(self) -> None:
        if self._node and (status := self._node.process.poll()) is not None:
            text = f"The connection ended (Flower's status {status}); see {self._folder.run}"
            self._reporter.tell("connection", text, logging.WARNING)
            self._disconnect()
        if self._node or time.monotonic() < self._next_attempt:
            return
        try:
            check_protocol(self._link.server_headers())
            self._link.check_admission()
        except LinkError as error:
            self._reporter.tell("connection", str(error), PROBLEM)
        else:
            self._node = SuperNode(self._folder, self._link, self._worker)
            self._reporter.tell("is_connected", True)
            self._reporter.tell("connection", f"Connected to {self._link.address}", logging.INFO)
        self._next_attempt = time.monotonic() + _RETRY_SECONDS

    def _disconnect(self) -> None:
        if self._node:
            self._node.stop()
        self._node, self._served = None, 0
        self._reporter.tell("is_connected", False)
