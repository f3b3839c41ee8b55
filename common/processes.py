"""Starting other programs so that none outlives the command. Linux only."""

import ctypes
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil
from filelock import FileLock, Timeout

from locum.common.errors import InputError

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def supervising() -> Iterator[None]:
    """End every process started inside the block, however it is left, orphans included."""
    if sys.platform != "linux":
        raise InputError("This command needs Linux. On Windows, use WSL2.")
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    strangers = set(psutil.Process().children(recursive=True))
    handlers = {
        number: signal.signal(number, signal.default_int_handler) for number in _STOP_SIGNALS
    }
    try:
        yield
    finally:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        while ours := set(psutil.Process().children(recursive=True)) - strangers:
            for process in ours:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(list(ours), timeout=1)
        for number, handler in handlers.items():
            signal.signal(number, handler)


def spawn(
    command: Sequence[str | Path], environment: Mapping[str, str], output: IO[bytes] | None = None
) -> subprocess.Popen[bytes]:
    """Start a program that Ctrl-C does not reach, and that dies when this process is killed."""
    prctl = ctypes.CDLL(None).prctl
    return subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    )


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Hold a folder for this process alone."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / "lock", mode=0o600).acquire(timeout=0)
    except Timeout as error:
        raise InputError(
            f"Another Locum is using {folder}. Stop it, or use another folder."
        ) from error
    except OSError as error:
        raise InputError(f"Cannot use the folder {folder}: {error.strerror}.") from error
    with lock:
        yield
