"""Work on many files at once, in constant memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

_MAX_THREADS, _AHEAD = 8, 64


def map_in_order(work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """As `map`, with one thread for each core."""
    pending: deque[Future[U]] = deque()
    pool = ThreadPoolExecutor(thread_count())
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > _AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def thread_count() -> int:
    """One for each core that this process may use. More only spoil each other's caches."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(_MAX_THREADS, cores or 1)
