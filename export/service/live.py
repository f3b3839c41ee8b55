"""The model in use, which follows its file. The file may in turn follow a site."""

import logging
import threading
import time
from pathlib import Path

from locum.common.errors import LocumError
from locum.common.system.digests import stamp
from locum.export.delivery import NoModelError, SiteFollower
from locum.export.predictor import Predictor

log = logging.getLogger(__name__)

FILE_SECONDS, SITE_SECONDS = 0.5, 10.0  # between two looks at each


class LiveModel:
    """A request reads `predictor` once, and so keeps one model from start to end."""

    def __init__(self, path: Path, provider: str | None, link: Path | None = None) -> None:
        self.name = path.stem
        self._path, self._provider = path, provider
        self._site = link and SiteFollower(link, path, provider)
        self._site_problem = self._file_problem = ""
        if self._site and not path.exists():
            self._wait_for_model(self._site)
        elif self._site:
            self._ask_site(self._site)
        self._stamp = self._look()
        self.predictor = Predictor(path, provider)

    @property
    def problem(self) -> str:
        """Why the model may be out of date, or nothing."""
        return self._site_problem or self._file_problem

    def follow(self, stop: threading.Event) -> None:
        if self._site:  # in a thread of its own, since the network may hang
            threading.Thread(target=self._follow_site, args=(self._site, stop), daemon=True).start()
        while not stop.wait(FILE_SECONDS):
            if (now := self._look()) == self._stamp:
                continue
            self._stamp = now
            try:
                self.predictor = Predictor(self._path, self._provider)
            except Exception as error:  # Whatever is wrong with the file, the service goes on.
                self._file_problem = _cause(error)
                log.warning("%s Model %s goes on serving.", _cause(error), self.predictor.version)
            else:
                self._file_problem = ""
                log.info("Now serving model %s", self.predictor.version)

    def _wait_for_model(self, site: SiteFollower) -> None:
        """A wrong link fails at once. Once the site has answered, no outage ends the wait."""
        try:
            site.fetch()
        except NoModelError as error:
            log.warning("%s Waiting for its first one.", error)
            self._site_problem = str(error)
        while not self._path.exists():
            time.sleep(SITE_SECONDS)
            self._ask_site(site)

    def _follow_site(self, site: SiteFollower, stop: threading.Event) -> None:
        while not stop.wait(SITE_SECONDS):
            self._ask_site(site)

    def _ask_site(self, site: SiteFollower) -> None:
        """The log hears of each change once."""
        try:
            site.fetch()
        except Exception as error:  # Whatever is wrong with the site, the service goes on.
            if _cause(error) != self._site_problem:
                log.warning("%s Locum keeps what it has, and asks again.", _cause(error))
            self._site_problem = _cause(error)
        else:
            if self._site_problem:
                log.info("The model here follows the site again.")
            self._site_problem = ""

    def _look(self) -> tuple[int, ...] | None:
        try:
            return stamp(self._path.stat())
        except OSError:
            return None


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, LocumError) else f"{error!r}."
