"""The console's record of who gave which label, and when. It only ever grows."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from filelock import FileLock

from locum.common.config import parse_stored
from locum.common.errors import InputError, LocumError
from locum.common.record import Record


class Entry(Record):
    format_version: int = 1
    time: datetime
    who: str
    action: Literal["label", "skip", "undo"]
    image: str  # its path from the image folder
    content: str = ""  # the file's SHA-256, since cameras use a name again
    label: str = ""
    undoes: int | None = None  # a line of the journal, counted from 1


@dataclass(frozen=True)
class LabelJournal:
    path: Path

    def label(self, who: str, image: str, content: str, name: str) -> None:
        with self._locked():
            self._append(who=who, action="label", image=image, content=content, label=name)

    def skip(self, who: str, image: str, content: str) -> None:
        with self._locked():
            self._append(who=who, action="skip", image=image, content=content)

    def undo(self, who: str) -> Entry:
        """Take back this person's last label or skip, and return it."""
        with self._locked():
            own = [(line, entry) for line, entry in self.standing().items() if entry.who == who]
            if not own:
                raise InputError("You have nothing to undo.")
            line, entry = own[-1]
            self._append(who=who, action="undo", image=entry.image, undoes=line)
        return entry

    def standing(self) -> dict[int, Entry]:
        """The labels and skips that nobody has undone, by line, the oldest first."""
        entries = {
            number: parse_stored(Entry, line, f"Line {number} of {self.path}")
            for number, line in enumerate(self._whole_lines().splitlines(), 1)
        }
        undone = {entry.undoes for entry in entries.values()}
        return {n: e for n, e in entries.items() if e.action != "undo" and n not in undone}

    def _whole_lines(self) -> bytes:
        """A full disk or a power cut can leave half a line, which nobody was told was saved."""
        content = self.path.read_bytes() if self.path.exists() else b""
        return content[: content.rfind(b"\n") + 1]

    def _append(self, **fields: object) -> None:
        entry = Entry.model_validate({"time": datetime.now(UTC).replace(microsecond=0), **fields})
        with self.path.open("ab") as file:
            file.truncate(len(self._whole_lines()))
            file.write(entry.model_dump_json(exclude_none=True).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            with FileLock(self.path.with_suffix(".lock"), mode=0o600):
                yield
        except OSError as error:
            raise LocumError(f"Cannot write {self.path}: {error.strerror}.") from error
