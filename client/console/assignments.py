"""Which images each person has before them, so that two people label different ones."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

HELD_SECONDS = 600  # after someone's last request, since a page may be closed at any time


class Assignments:
    def __init__(self) -> None:
        self._held: dict[str, tuple[float, set[str]]] = {}  # until when, and which, by person
        self._lock = threading.Lock()

    @contextmanager
    def dealing(self, who: str) -> Iterator[tuple[set[str], set[str]]]:
        """This person's images, for the block to change, and everybody else's."""
        with self._lock:
            now = time.monotonic()
            self._held = {name: held for name, held in self._held.items() if held[0] > now}
            _, own = self._held.pop(who, (0, set[str]()))
            others = {image for _, images in self._held.values() for image in images}
            self._held[who] = now + HELD_SECONDS, own
            yield own, others
