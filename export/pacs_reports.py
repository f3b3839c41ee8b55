"""`locum listen`: a workstation that answers each case from a PACS with a Structured Report."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydicom import Dataset

from locum.common.data.errors import ImageError
from locum.common.errors import LocumError
from locum.common.pacs.inbox import Inbox
from locum.common.pacs.listener import listening
from locum.common.pacs.sender import Sender, UnreachableError
from locum.common.pacs.settings import WorkstationSettings
from locum.common.system.files import write_file
from locum.common.system.state_folders import exclusive
from locum.export.predictor import Prediction, Predictor
from locum.export.service.live import LiveModel
from locum.export.structured_report import make_report

log = logging.getLogger(__name__)

_POLL_SECONDS, _RETRY_SECONDS, _REFUSED_SECONDS = 0.25, 10, 600
_DAY_SECONDS, _REMEMBERED_DAYS = 86400, 30


def listen(model: LiveModel, settings: WorkstationSettings, base: Path, folder: Path) -> None:
    """Until interrupted. The settings' paths start at `base`, and images wait in `folder`."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with exclusive(folder, wait=0):
        reporter = Reporter(folder, settings, base, lambda: model.predictor.manifest.volumes)
        stop = threading.Event()
        threading.Thread(target=model.follow, args=(stop,), daemon=True).start()
        try:
            with listening(settings.pacs, reporter.inbox, base):
                while True:
                    time.sleep(_POLL_SECONDS if reporter.work(model) else _RETRY_SECONDS)
        finally:
            stop.set()


class Reporter:
    """An image is deleted only once the PACS has its report, so a restart loses nothing."""

    def __init__(
        self,
        folder: Path,
        settings: WorkstationSettings,
        base: Path,
        volumes: Callable[[], bool] = lambda: False,
    ) -> None:
        self._reported, self._sender = folder / "reported", Sender(settings, base)
        self.inbox = Inbox(
            folder / "waiting", settings.pacs, memory=self._reported, volumes=volumes
        )
        self._postponed: dict[tuple[Path, int], float] = {}  # with the case's time of change
        self._complaint: str | None = None
        self._next_cleaning = 0.0
        for private in (self.inbox.folder, self._reported):
            private.mkdir(mode=0o700, exist_ok=True)

    def work(self, model: LiveModel) -> bool:
        """Report on the images that wait, oldest first. False if nothing can be sent for now."""
        now = time.monotonic()
        self._postponed = {case: until for case, until in self._postponed.items() if until > now}
        try:
            self._forget_old_reports()
            for path in self.inbox.cases():
                if (path, path.stat().st_mtime_ns) not in self._postponed:
                    self._answer(path, model.predictor)
        except (UnreachableError, OSError) as error:
            if str(error) != self._complaint:
                log.warning("%s The images are kept, and tried again.", error)
            self._complaint = str(error)
            return False
        return True

    def _answer(self, path: Path, predictor: Predictor) -> None:
        os.utime(path)  # Should this image end the process, the others come first after a restart.
        changed = path.stat().st_mtime_ns
        try:
            files = self.inbox.read(path)  # once, since a corrected copy may come at any time
            content = list(files.values()) if path.is_dir() else files[path.name]
            result = predictor.predict_one(path, content)
            if path.is_dir():
                result = self._if_whole(path, set(files), result)
            if (report := make_report(predictor, result, content)) is None:
                raise ImageError(path, "it is not a DICOM file")
            self._send_once(report, path.name.removesuffix(".dcm"), predictor)
        except UnreachableError:
            raise
        except Exception as error:  # One image's fault must not hold up the others.
            cause = error if isinstance(error, LocumError) else repr(error)
            log.warning("%s waits, and is tried again in ten minutes: %s", path.name, cause)
            self._postponed[path, changed] = time.monotonic() + _REFUSED_SECONDS
        else:
            if path.is_dir() and not result.error:
                write_file(self._slice_list(path), "\n".join(files))
            self.inbox.discard(path, files)
            self._complaint = None

    def _if_whole(self, series: Path, slices: set[str], result: Prediction) -> Prediction:
        """A series that lacks slices waits for them. After a day it is reported as unreadable."""
        reported = self._slice_list(series)
        if reported.exists() and not slices.issuperset(reported.read_text().split()):
            cause = (
                "these slices came after their series had its report, which may thus be of a part. "
                "Send the whole series again"
            )
            result = Prediction(series, error=cause)
        latest = max(file.stat().st_mtime for file in series.iterdir())
        if result.error and time.time() - latest < _DAY_SECONDS:
            raise ImageError(series, result.error)
        return result

    def _slice_list(self, series: Path) -> Path:
        """The file that names the slices on which its latest report rests."""
        return self._reported / f"{series.name}.slices"

    def _send_once(self, report: Dataset, image: str, predictor: Predictor) -> None:
        """A PACS may send a whole study again whenever it grows, as it does by our report."""
        receipt = self._reported / f"{image}.txt"
        earlier = receipt.read_text() if receipt.exists() else None
        if earlier != report.SOPInstanceUID:
            self._sender.send(report)
            log.info("Sent a report from model %s", predictor.version)
            if earlier:
                log.warning(
                    "The image %s has a new report. If the image was corrected, remove its "
                    "earlier report from the PACS: %s",
                    image,
                    earlier,
                )
        write_file(receipt, report.SOPInstanceUID)

    def _forget_old_reports(self) -> None:
        if (now := time.time()) > self._next_cleaning:
            self._next_cleaning = now + _DAY_SECONDS
            for receipt in self._reported.iterdir():
                with suppress(FileNotFoundError):  # the inbox's scratch file
                    if now - receipt.stat().st_mtime > _REMEMBERED_DAYS * _DAY_SECONDS:
                        receipt.unlink()
