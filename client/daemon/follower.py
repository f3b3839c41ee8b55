"""Following a site's images, labels and settings, so that its model stays up to date."""

import logging
import operator
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from locum.client.daemon.status import PROBLEM, Reporter
from locum.client.data import image_folder
from locum.client.data.holdout import check_holdout
from locum.client.data.image_folder import ImagesUnavailableError
from locum.client.data.labels import labels_stamp
from locum.client.folder import SiteFolder
from locum.common.errors import InputError, LocumError
from locum.common.system.digests import files_stamp

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
_LONGEST_RETRY_SECONDS, _IDLE_SECONDS = 900, 3600


class Follower:
    """The image folder may be large and far, so it is scanned seldom. The rest is cheap to see."""

    def __init__(
        self,
        folder: SiteFolder,
        reporter: Reporter,
        call: Callable[[Callable[[], None]], None] = operator.call,
    ) -> None:
        """`call` runs the heavy work, by default in this process."""
        self._folder, self._reporter, self._call = folder, reporter, call
        self._images: dict[Path, image_folder.Stamp] = {}
        self._device: int | None = None
        self._glimpsed = self._known = self._stamps()
        self._seen: object = None  # all that the last attempt was made from
        self._next_scan = 0.0
        self._failure: str | None = None
        self._failures, self._next_retry = 0, 0.0

    def step(self) -> bool:
        """Whether it looked. A file that is still being saved waits for the next step."""
        glimpsed, self._glimpsed = self._glimpsed, self._stamps()
        is_due = time.monotonic() >= self._next_scan
        if not (is_due or glimpsed == self._glimpsed != self._known):
            return False
        must_scan = is_due or self._known[0] != self._glimpsed[0] or not self._images
        self._known = self._glimpsed
        try:
            self._reopen()
            self._follow(must_scan)
            problem = self._failure
        except ImagesUnavailableError as error:
            self._images, problem = {}, f"Paused: {error}"
            self._reporter.tell("images", problem)
        except (LocumError, OSError) as error:
            problem = str(error)
        self._reporter.tell("problem", problem, PROBLEM)
        if must_scan:
            self._next_scan = time.monotonic() + self._folder.config.scan_seconds
        return True

    def _stamps(self) -> tuple[str, object]:
        """Of what decides which images may be used, and of all else that a model is made from."""
        folder = self._folder
        settings = files_stamp(folder.config_file, folder.config.eval_labels)
        return settings, (labels_stamp(folder), files_stamp(folder.received, folder.model))

    def _reopen(self) -> None:
        """Faulty settings raise, and do not take the place of the last good ones."""
        folder = SiteFolder(self._folder.root)
        if folder.config != self._folder.config:
            self._folder = folder

    def _follow(self, must_scan: bool) -> None:
        config = self._folder.config
        if must_scan:
            self._images = image_folder.scan(self._folder, self._images)
            self._reporter.tell("warning", self._held_out_fault())
        # An unmounted share leaves an empty folder, on another device. Its images will be back.
        if self._images or config.images.stat().st_dev == self._device:
            self._device = config.images.stat().st_dev
            self._reporter.tell("images", f"{len(self._images)} images")
            examples = image_folder.examples_stamp(image_folder.scan_examples(self._folder))
            seen = self._images, examples, self._known
            if seen != self._seen or time.monotonic() >= self._next_retry:
                self._seen = seen
                self._refresh()
        if not self._images:
            raise ImagesUnavailableError(f"{config.images} is empty.")

    def _held_out_fault(self) -> str | None:
        try:
            check_holdout(self._folder)
        except InputError as error:
            return str(error)
        return None

    def _refresh(self) -> None:
        """A failure may pass, as a full disk does. It is tried again, ever more seldom."""
        self._reporter.tell("is_working", True)
        try:
            self._call(partial(bring_up_to_date, self._folder.root, list(self._images)))
        except Exception as error:
            if not isinstance(error, LocumError | OSError):
                log.exception("%s", error)
            pause = self._folder.config.scan_seconds * 2 ** min(self._failures, 20)
            self._next_retry = time.monotonic() + min(pause, _LONGEST_RETRY_SECONDS)
            self._failure, self._failures = str(error) or repr(error), self._failures + 1
        else:
            self._failure, self._failures, self._next_retry = (
                None,
                0,
                time.monotonic() + _IDLE_SECONDS,
            )
        self._reporter.tell("is_working", False)


def bring_up_to_date(root: Path, images: list[Path]) -> None:
    """Make the model and the survey of a site's images current."""
    from locum.client.adapt.reconcile import reconcile  # These import PyTorch.
    from locum.client.monitor.readings import survey_site

    folder = SiteFolder(root)
    with folder.adapting():
        if state := reconcile(folder, images):
            survey_site(folder, state.model, state.inputs)
    if state and state.inputs.fault:
        raise InputError(state.inputs.fault)
