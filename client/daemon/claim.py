"""The note by which a site that was killed knows the connection under its key as its own.

It may end that one. A copy of its folder has the same key, and must end none.
"""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from locum.common.system.files import write_file

SILENCE_SECONDS = 60  # after which Flower takes a SuperNode for gone
RENEWAL_SECONDS = 5


@dataclass(frozen=True)
class Claim:
    path: Path

    def make(self, node: int) -> None:
        write_file(self.path, f"{node} {self._place()}")

    def renew(self) -> None:
        with suppress(OSError):
            os.utime(self.path)

    def drop(self) -> None:
        self.path.unlink(missing_ok=True)

    def node(self) -> int | None:
        """The node's number, if the note was made in this very folder and has not run out."""
        with suppress(OSError, ValueError):
            node, place = self.path.read_text().split()
            age = time.time() - self.path.stat().st_mtime
            if place == self._place() and age < SILENCE_SECONDS + RENEWAL_SECONDS:
                return int(node)
        return None

    def _place(self) -> str:
        """What a copy of the folder does not take along."""
        folder = self.path.parent.stat()
        return f"{folder.st_dev}:{folder.st_ino}"
