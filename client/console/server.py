"""`locum site console`. Where no edge client runs, it follows the images and labels itself."""

import time
from typing import NoReturn

from locum.client.console.routes import FILES, routes
from locum.client.daemon.follower import POLL_SECONDS, Follower
from locum.client.daemon.status import Activity, Reporter, client_activity
from locum.client.folder import SiteFolder
from locum.common.system.progress import logging_to
from locum.common.system.state_folders import is_in_use
from locum.common.web.certificates import Certificate
from locum.common.web.server import WebServer
from locum.common.web.sign_in import new_token, printable_address


class Console:
    """With no `token` it makes one, and `url`, which is for printing, then holds it."""

    def __init__(
        self,
        folder: SiteFolder,
        host: str = "127.0.0.1",
        port: int = 0,
        token: str | None = None,
        certificate: Certificate | None = None,
    ) -> None:
        self._folder = folder
        self._reporter: Reporter | None = None  # while it is the console that follows
        pages = routes(folder, self._activity)
        secret = new_token() if token is None else token
        self._server = WebServer(
            pages, FILES, host=host, port=port, token=secret, certificate=certificate
        )
        self.url = self._server.url
        if token is None:
            self.url = printable_address(self.url, secret, folder.run / "console-address")

    def run(self) -> NoReturn:
        with self._server, logging_to(self._folder.log):
            follower = None
            while True:
                if is_in_use(self._folder.root):
                    follower = self._reporter = None
                elif follower:
                    follower.step()
                else:
                    self._reporter = Reporter()
                    follower = Follower(self._folder, self._reporter)
                time.sleep(POLL_SECONDS)

    def _activity(self) -> Activity | None:
        if reporter := self._reporter:
            return reporter.activity
        return client_activity(self._folder) if is_in_use(self._folder.root) else None
