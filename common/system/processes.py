"""Starting other programs so that none outlives the command. Linux only."""

import ctypes
import os
import shutil
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Literal, NoReturn

import psutil

from locum.common.errors import InputError

_PR_SET_CHILD_SUBREAPER = 36
# Ties a program to its parent's life. Popen's `preexec_fn` would do that in a fork of this
# process, which can hang on a lock that one of its other threads held.
_TIED_START = """
import ctypes, os, signal, sys
parent, death_signal, *command = sys.argv[1:]
ctypes.CDLL(None).prctl(1, signal.Signals[death_signal].value)  # PR_SET_PDEATHSIG
for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(ignored_by_python, signal.SIG_DFL)
if os.getppid() == int(parent):
    os.execv(command[0], command)
"""


def require_linux() -> None:
    if sys.platform != "linux":
        raise InputError("This command needs Linux. On Windows, use WSL2.")


@contextmanager
def supervising() -> Iterator[None]:
    """End every process started inside the block, however it is left, orphans included."""
    require_linux()
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    strangers = set(psutil.Process().children(recursive=True))
    stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = {number: signal.signal(number, signal.default_int_handler) for number in stops}
    try:
        yield
    finally:
        for number in stops:
            signal.signal(number, signal.SIG_IGN)
        while ours := set(psutil.Process().children(recursive=True)) - strangers:
            for process in ours:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(list(ours), timeout=1)
        for number, handler in handlers.items():
            signal.signal(number, handler)


def spawn(
    command: Sequence[str | Path],
    environment: Mapping[str, str],
    log: Path | None = None,
    death_signal: Literal["SIGKILL", "SIGTERM"] = "SIGKILL",
    pass_fds: Sequence[int] = (),
) -> subprocess.Popen[bytes]:
    """Start a program that Ctrl-C does not reach, and that is signalled when this process dies."""
    program = shutil.which(command[0], path=environment.get("PATH"))
    if program is None:
        raise InputError(f"The program {command[0]} is missing. Install Locum again.")
    start = [sys.executable, "-I", "-S", "-c", _TIED_START, str(os.getpid()), death_signal]
    if log and log.exists():
        log.replace(log.with_suffix(".previous.log"))  # It says why a restart was needed.
    with log.open("wb") if log else nullcontext() as output:
        return subprocess.Popen(
            [*start, program, *command[1:]],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=pass_fds,
            start_new_session=True,
            umask=0o077,  # Its logs and databases are about patients too.
        )


def allow_open_files(wanted: int) -> int:
    """Raise the limit, often 1,024, for this process and its children. Returns the new one."""
    import resource  # not on Windows

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(wanted, hard)), hard))
    return min(wanted, hard)


def release_memory() -> None:
    """Hand freed memory back to the system. glibc keeps it, and cannot use it for large blocks."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # another C library
            ctypes.CDLL(None).malloc_trim(0)


def exit_after(work: Callable[[], int]) -> NoReturn:
    """End this process with the status of `work`, whatever Flower's threads still wait for."""
    status = 1
    try:
        status = work()
    except Exception:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            sys.stderr.flush()
        os._exit(status)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
