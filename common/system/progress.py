"""Progress and logs, on standard error."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from locum.common.system.files import tail

T = TypeVar("T")


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        with suppress(OSError):  # It may go to a file on a full disk.
            tqdm.write(prefix + record.getMessage(), file=sys.stderr)  # with no traceback


class _LogFile(logging.FileHandler):
    """A full disk costs lines of the log, and neither a traceback for each nor the process."""

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)

    def close(self) -> None:
        with suppress(OSError):
            super().close()


def log_to_console() -> None:
    logger = logging.getLogger("locum")
    logger.handlers = [_Console()]
    logger.setLevel(logging.INFO)
    logger.propagate = False


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """Also append Locum's log to a file, inside the block."""
    handler = _LogFile(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger = logging.getLogger("locum")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        handler.close()


def last_warnings(log: Path, count: int = 5) -> list[str]:
    """The latest warnings and errors of a file that `logging_to` wrote."""
    lines = tail(log, 2**18).decode(errors="replace").splitlines()
    return [line for line in lines if line.split(" ")[2:3] in (["WARNING"], ["ERROR"])][-count:]


def track(
    items: Iterable[T], title: str, total: int, unit: str = "image", done: int = 0
) -> Iterator[T]:
    """A progress bar for work that lasts. Away from a terminal, a line twice a minute."""
    if sys.stderr.isatty():
        yield from tqdm(items, title, total, leave=False, unit=unit, initial=done, delay=1)
        return
    started = shown = time.monotonic()
    for count, item in enumerate(items, done):
        if (now := time.monotonic()) - shown > 30:
            shown = now
            meter = tqdm.format_meter(
                count, total, now - started, 0, title, unit=unit, initial=done
            )
            print(meter, file=sys.stderr)
        yield item
