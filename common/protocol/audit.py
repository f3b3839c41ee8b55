"""An append-only log of every message, in which each entry holds the hash of the one before.

A chain that has lost its end is still a chain, so a second file notes where the log ends.
"""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from filelock import FileLock

from locum.common.config import parse_stored, read_stored, write_stored
from locum.common.errors import InputError, LocumError
from locum.common.record import Record
from locum.common.system.files import tail

Event = Literal[
    "sent", "received", "rejected", "abandoned", "admitted", "retired", "revoked", "approved"
]

_GENESIS = "0" * 64
_LONGEST_ENTRY = 2048


class Entry(Record):
    format_version: int = 1
    time: datetime
    event: Event
    peer: str
    kind: str
    size: int
    digest: str  # the message's SHA-256, the same at both ends
    previous: str  # the `hash` of the entry before
    hash: str = ""

    def computed_hash(self) -> str:
        return hashlib.sha256(self.model_dump_json(exclude={"hash"}).encode()).hexdigest()


class End(Record):
    """Written after each entry, so a crash may leave it behind the log, but never ahead."""

    format_version: int = 1
    size: int = 0
    hash: str = _GENESIS


@dataclass(frozen=True)
class AuditLog:
    path: Path

    @property
    def end_file(self) -> Path:
        """A log that 0.1.0 wrote has none until its next entry."""
        return self.path.with_suffix(".end")

    def record(self, event: Event, peer: str, kind: str, content: bytes = b"") -> None:
        """Call it before acting: a message that cannot be recorded is not sent."""
        with FileLock(self.path.with_suffix(".lock"), mode=0o600), self.path.open("ab") as file:
            *whole, torn = tail(self.path, 2 * _LONGEST_ENTRY).split(b"\n")
            # A full disk or a power cut can leave half a line, whose event never took place.
            size = file.truncate(file.tell() - len(torn))
            try:
                previous = parse_stored(Entry, whole[-1], self.path).hash if whole else _GENESIS
                end = self._end()
            except InputError as error:
                raise LocumError(f"{error} {self._way_out}") from error
            if size < end.size:
                previous = end.hash  # The log was cut short, and the chain is to show it for good.
            entry = Entry(
                time=datetime.now(UTC),
                event=event,
                peer=peer,
                kind=kind,
                size=len(content),
                digest=hashlib.sha256(content).hexdigest(),
                previous=previous,
            )
            sealed = entry.model_copy(update={"hash": entry.computed_hash()})
            size += file.write(sealed.model_dump_json().encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
            write_stored(self.end_file, End(size=size, hash=sealed.hash))

    def entries(self) -> Iterator[Entry]:
        """Each entry in turn. Raises where the chain breaks, or if it stops short of its end."""
        end = self._end().hash  # first, since a running study may add to the log meanwhile
        is_reached = end == _GENESIS
        for entry in self._chain():
            is_reached |= entry.hash == end
            yield entry
        if not is_reached:
            raise LocumError(f"{self.path} was cut short or replaced: its last entries are gone.")

    @property
    def _way_out(self) -> str:
        return f"To begin a new audit log, move {self.path.name} and {self.end_file.name} aside."

    def _end(self) -> End:
        return read_stored(End, self.end_file) if self.end_file.exists() else End()

    def _chain(self) -> Iterator[Entry]:
        if not self.path.exists():
            return
        previous = _GENESIS
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    return
                try:
                    entry = parse_stored(Entry, line, self.path)
                except InputError:
                    entry = None
                if not entry or (entry.previous, entry.hash) != (previous, entry.computed_hash()):
                    raise LocumError(
                        f"{self.path} was altered: the chain of hashes breaks at line {number}."
                    )
                previous = entry.hash
                yield entry
