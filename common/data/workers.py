"""Calls in worker processes, for native code that can abort or hang on a damaged file.

`multiprocessing` would run the user's script again, and its pools fail every task when one dies.
"""

import atexit
import faulthandler
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, TypeVar

from locum.common.data.threads import thread_count

T = TypeVar("T")

_IDLE_SECONDS = 60  # after which a worker ends, and so gives its memory back
# Replies get a pipe of their own before any library can print into it.
_START = f"""
import os, sys
replies = open(os.dup(1), "wb")
os.dup2(2, 1)
sys.path[:] = sys.argv[1:]
from {__name__} import _serve
_serve(open(0, "rb"), replies)
"""


class CrashError(Exception):
    """The call ended its process, or took too long."""


def run_in_worker(call: Callable[[], T], seconds: float) -> T:
    """The result or the error of `call`, which must pickle. It has a process to itself."""
    pool = _pool
    with pool.places:
        while True:
            try:
                worker, is_new = pool.idle.pop(), False
            except IndexError:
                worker, is_new = _start(), True
            began = time.monotonic()
            try:
                error, result = _ask(worker, call, seconds)
            except (OSError, EOFError, pickle.UnpicklingError):
                if time.monotonic() - began >= seconds:
                    raise CrashError(f"did not finish in {seconds:.0f} seconds") from None
                if is_new:
                    raise CrashError("crashed") from None
                pool.close()  # It may have ended for another reason, so a new one decides.
                continue
            pool.idle.append(worker)
            if error is not None:
                raise error
            return result


def _start() -> subprocess.Popen[bytes]:
    """Out of Ctrl-C's reach. It ends when its pipe closes, however this process ends."""
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _START, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


def _ask(worker: subprocess.Popen[bytes], call: object, seconds: float) -> tuple[Any, Any]:
    assert worker.stdin
    assert worker.stdout
    try:
        pickle.dump((call, seconds), worker.stdin, pickle.HIGHEST_PROTOCOL)
        worker.stdin.flush()
        return pickle.load(worker.stdout)
    except BaseException:
        _stop(worker)
        raise


def _stop(worker: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), worker:
        worker.kill()


def _serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    """faulthandler's timer needs no interpreter lock, so it also ends a loop in native code."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A dump would hold a patient's image.
    reply: tuple[Exception | None, object]
    while True:
        call, seconds = pickle.load(requests)
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            reply = None, call()
        except Exception as error:
            reply = error, None
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()
        del call, reply
        faulthandler.dump_traceback_later(_IDLE_SECONDS, exit=True)


class _Pool:
    def __init__(self) -> None:
        self.idle: list[subprocess.Popen[bytes]] = []
        # With two or more, a file that hangs its decoder does not hold up the others.
        self.places = threading.Semaphore(max(2, thread_count()))

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                _stop(self.idle.pop())


def _renew() -> None:
    """A forked process must not talk to its parent's workers."""
    global _pool
    _pool = _Pool()


_pool = _Pool()
atexit.register(lambda: _pool.close())
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew)
