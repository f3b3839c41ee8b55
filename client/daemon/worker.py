"""The process that does a site's work, and ends when there is none.

A site waits for most of its life, and a process that has imported PyTorch keeps that memory.
"""

import logging
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from subprocess import Popen, TimeoutExpired
from typing import Any, TypeVar

from locum.common.errors import LocumError
from locum.common.system.processes import release_memory, spawn
from locum.common.system.progress import log_to_console, logging_to

log = logging.getLogger(__name__)

T = TypeVar("T")

PROGRAM = f"from {__name__} import serve; serve()"
IDLE_SECONDS = 120  # Until then it keeps its imports and features, for the next round or label.
_EXIT_SECONDS = 30


class Worker:
    """Calls functions in one child process, which it starts when it is first needed."""

    def __init__(self, log_file: Path) -> None:
        self._log_file = log_file
        self._child: tuple[Popen[bytes], Connection] | None = None
        self._last_call = 0.0
        self.calls = 0

    @property
    def is_running(self) -> bool:
        return self._child is not None

    def call(self, function: Callable[[], T]) -> T:
        """The result of a function that pickles. Any failure is raised as a `LocumError`."""
        if self._child and self._child[0].poll() is not None:
            self.stop()
        process, pipe = self._child = self._child or self._start()
        self.calls += 1
        try:
            pipe.send(function)
            failure, result = pipe.recv()
        except (EOFError, OSError) as error:
            self.stop()
            raise LocumError(
                f"The site's worker process ended with status {process.returncode}. The machine "
                "may have run out of memory."
            ) from error
        self._last_call = time.monotonic()
        if failure:
            raise LocumError(failure)
        return result

    def stop_if_idle(self) -> None:
        if time.monotonic() - self._last_call > IDLE_SECONDS:
            self.stop()

    def stop(self) -> None:
        if self._child:
            (process, pipe), self._child = self._child, None
            pipe.close()
            with suppress(TimeoutExpired):
                process.wait(_EXIT_SECONDS)
            process.kill()
            process.wait()
            release_memory()  # that the messages took on their way through this process

    def _start(self) -> tuple[Popen[bytes], Connection]:
        ours, theirs = Pipe()
        with theirs:
            end = theirs.fileno()
            command = [sys.executable, "-P", "-c", PROGRAM, str(end), str(self._log_file)]
            return spawn(command, os.environ, pass_fds=[end]), ours


def serve() -> None:
    """The child's side. It ends when the pipe is closed."""
    descriptor, log_file = sys.argv[1:]
    os.set_inheritable(int(descriptor), False)
    log_to_console()
    with Connection(int(descriptor)) as pipe, logging_to(Path(log_file)), suppress(EOFError):
        while True:
            pipe.send(_outcome(pipe.recv()))


def _outcome(function: Callable[[], Any]) -> tuple[str | None, Any]:
    try:
        return None, function()
    except Exception as error:
        if not isinstance(error, LocumError | OSError):
            log.exception("%s", error)
        return str(error) or repr(error), None
