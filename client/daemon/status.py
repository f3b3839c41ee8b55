"""What `site status` shows."""

import logging
import shutil
from contextlib import suppress
from pathlib import Path

from locum.client.folder import SiteFolder
from locum.client.store.adaptation import last_adaptation
from locum.client.store.models import ModelStore
from locum.common.config import read_stored, write_stored
from locum.common.errors import LocumError
from locum.common.record import Record
from locum.common.system.files import write_file
from locum.common.system.progress import last_warnings
from locum.common.system.state_folders import is_in_use

log = logging.getLogger(__name__)

# The log's level for a state that may pass. `site status` shows the present one, and so does not
# list these among the last errors.
PROBLEM = logging.WARNING + 1
logging.addLevelName(PROBLEM, "PROBLEM")


class Activity(Record):
    """What the running client last found."""

    format_version: int = 1
    connection: str = "Starting"
    is_connected: bool = False
    images: str = "Not counted yet"
    problem: str | None = None  # that keeps the site from adapting
    warning: str | None = None  # a fault in the held-out table, with which it goes on adapting
    is_working: bool = False  # on its images or labels


class Reporter:
    """Tells the log of each change once. With a `file`, other processes can follow too."""

    def __init__(self, file: Path | None = None) -> None:
        self._file, self.activity = file, Activity()
        self._written: Activity | None = None
        self._write()

    def tell(self, subject: str, text: str | bool | None, level: int = logging.DEBUG) -> None:
        if getattr(self.activity, subject) != text:
            if text and isinstance(text, str):
                log.log(level, "%s", text)
                text = text.encode(errors="replace").decode()  # A file's name need not be text.
            self.activity = self.activity.model_copy(update={subject: text})
        self._write()

    def _write(self) -> None:
        if self._file and self._written is not self.activity:
            with suppress(LocumError):  # `site_status` sees a full disk for itself.
                write_stored(self._file, self.activity)
                self._written = self.activity


class SiteStatus(Record):
    name: str
    running: bool
    connection: str | None
    images: str | None
    problem: str | None
    warning: str | None
    shares: list[str]
    model: Path | None
    model_in_use: int | None
    newest_model: int | None
    models: list[list[str]]  # what is known of the model in use, and of a newer one
    rejected: str | None  # why the latest adaptation was
    errors: list[str]


def site_status(folder: SiteFolder) -> SiteStatus:
    name, index = folder.config.name, ModelStore(folder).index()
    running = is_in_use(folder.root)
    activity = client_activity(folder) if running else None
    return SiteStatus(
        name=name,
        running=running,
        connection=activity.connection if activity else None,
        images=activity.images if activity else None,
        problem=disk_fault(folder) or (activity.problem if activity else None),
        warning=activity.warning if activity else None,
        shares=folder.policy().shared,
        model=folder.model if index.in_use else None,
        model_in_use=index.in_use,
        newest_model=index.newest,
        models=[index.describe(n) for n in dict.fromkeys([index.in_use, index.newest]) if n],
        rejected=latest_rejection(folder),
        errors=last_warnings(folder.log),
    )


def client_activity(folder: SiteFolder) -> Activity:
    return read_stored(Activity, folder.activity) if folder.activity.exists() else Activity()


def latest_rejection(folder: SiteFolder) -> str | None:
    return last.rejected if (last := last_adaptation(folder)) else None


def disk_fault(folder: SiteFolder) -> str | None:
    """A client that cannot write cannot say so either, so this tries for itself."""
    probe, cure = folder.root / ".probe", "Make room. A running client keeps trying."
    try:
        write_file(probe, bytes(2**16))
        probe.unlink(missing_ok=True)
    except LocumError as error:
        return f"The disk of {folder.root} is full, or cannot be written to. {error} {cure}"
    free = shutil.disk_usage(folder.root).free
    model = [folder.received, *folder.weights.glob("*")] if folder.received.exists() else []
    if free < sum(file.stat().st_size for file in model):
        return (
            f"The disk of {folder.root} is too full for a model: {free >> 20} MB are free. {cure}"
        )
    return None
