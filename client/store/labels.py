"""The console's record of who gave which label, and when. An undo erases nothing."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from locum.client.store.database import Store
from locum.common.errors import InputError

_STANDING = "SELECT who, image, content, label FROM labels WHERE undone IS NULL"


class Entry(NamedTuple):
    who: str
    image: str  # its path from the image folder
    content: str  # the file's SHA-256, since cameras use a name again
    label: str  # empty for an image that was skipped


@dataclass(frozen=True)
class LabelJournal:
    """Only `standing` takes longer as the labels grow in number."""

    store: Store

    def label(self, who: str, image: str, content: str, name: str) -> None:
        columns = "labels (time, who, image, content, label)"
        values = _now(), who, image, content, name
        self.store.write(f"INSERT INTO {columns} VALUES (?, ?, ?, ?, ?)", *values)

    def skip(self, who: str, image: str, content: str) -> None:
        self.label(who, image, content, "")

    def undo(self, who: str) -> Entry:
        """Take back this person's last label or skip, and return it."""
        last = "AND who = ? ORDER BY id DESC LIMIT 1"
        with self.store.transaction():
            if not (rows := self.store.read(f"{_STANDING} {last}", who)):
                raise InputError("You have nothing to undo.")
            chosen = f"SELECT id FROM labels WHERE undone IS NULL {last}"
            self.store.write(f"UPDATE labels SET undone = ? WHERE id = ({chosen})", _now(), who)
        return Entry(*rows[0])

    def standing(self) -> list[Entry]:
        """The labels and skips that nobody has undone, the oldest first."""
        return [Entry(*row) for row in self.store.read(f"{_STANDING} ORDER BY id")]

    def latest(self, images: list[str]) -> dict[str, Entry]:
        """The last that stands for each of these images."""
        query = f"{_STANDING} AND image IN ({', '.join('?' * len(images))}) ORDER BY id"
        return {row[1]: Entry(*row) for row in self.store.read(query, *images)}

    def classes(self) -> list[str]:
        """Those that a standing label names."""
        query = "SELECT label FROM tallies WHERE given > undone AND label != '' ORDER BY rowid"
        return list(dict.fromkeys(name for (name,) in self.store.read(query)))

    def given_by(self, who: str) -> int:
        query = "SELECT given - undone FROM tallies WHERE who = ? AND label != ''"
        return sum(count for (count,) in self.store.read(query, who))

    def changes(self) -> int:
        """It grows with every label, skip and undo."""
        return sum(count for (count,) in self.store.read("SELECT given + undone FROM tallies"))


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
