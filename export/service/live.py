"""The model in use, which follows its file."""

import logging
import threading
from pathlib import Path

from locum.common.errors import LocumError
from locum.export.predictor import Predictor

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5


class LiveModel:
    """A request reads `predictor` once, and so keeps one model from start to end."""

    def __init__(self, path: Path, provider: str | None) -> None:
        self.name = path.stem
        self._path, self._provider = path, provider
        self._stamp = self._look()
        self.predictor = Predictor(path, provider)

    def follow(self, stop: threading.Event) -> None:
        while not stop.wait(_POLL_SECONDS):
            if (stamp := self._look()) == self._stamp:
                continue
            self._stamp = stamp
            try:
                self.predictor = Predictor(self._path, self._provider)
            except Exception as error:  # Whatever is wrong with the file, the service goes on.
                cause = error if isinstance(error, LocumError) else repr(error)
                log.warning("%s Model %s goes on serving.", cause, self.predictor.digest[:12])
            else:
                log.info("Now serving model %s", self.predictor.digest[:12])

    def _look(self) -> tuple[int, ...] | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
