"""The console's record of who gave which label, and when. An undo or a change erases nothing."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from locum.client.store.database import Store
from locum.common.errors import InputError

# A change is made with the earlier label in sight, and a second look without.
Kind = Literal["first", "change", "second look"]


class Entry(NamedTuple):
    who: str
    image: str  # its path from the image folder
    content: str  # the file's SHA-256, since cameras use a name again
    label: str  # empty for an image that was skipped
    kind: Kind
    overrules: str  # what a table said of the image at the time of a change
    time: str
    id: int


class Listed(NamedTuple):
    """What the journal does not know of an image, as the site last worked it out."""

    image: str
    label: str  # in a table
    is_held_out: bool


_STANDING = f"SELECT {', '.join(Entry._fields)} FROM labels WHERE undone IS NULL"


@dataclass(frozen=True)
class LabelJournal:
    """Saving an answer takes no longer as the labels grow in number."""

    store: Store

    def label(self, who: str, image: str, content: str, name: str, kind: Kind = "first") -> None:
        listed = self.listed(image) if kind == "change" else []
        values = who, image, content, name, kind, listed[0].label if listed else "", _now()
        columns = ", ".join(Entry._fields[:-1])
        self.store.write(f"INSERT INTO labels ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?)", *values)

    def skip(self, who: str, image: str, content: str) -> None:
        self.label(who, image, content, "")

    def undo(self, who: str) -> Entry:
        """Take back this person's last label, skip or change, and return it."""
        last = f"{_STANDING} AND who = ? ORDER BY id DESC LIMIT 1"
        with self.store.transaction():
            if not (rows := self.store.read(last, who)):
                raise InputError("You have nothing to undo.")
            entry = Entry(*rows[0])
            self.store.write("UPDATE labels SET undone = ? WHERE id = ?", _now(), entry.id)
        return entry

    def standing(self, images: list[str] | None = None) -> list[Entry]:
        """What nobody has undone, the oldest first: of these images, or else of all."""
        among = "" if images is None else f"AND image IN ({', '.join('?' * len(images))})"
        rows = self.store.read(f"{_STANDING} {among} ORDER BY id", *images or ())
        return list(map(Entry._make, rows))

    def listed(self, image: str | None = None) -> list[Listed]:
        """Of one image, or else of all that a table or the console labels, or is about to."""
        where, values = ("WHERE image = ?", [image]) if image else ("", [])
        return list(map(Listed._make, self.store.read(f"SELECT * FROM listed {where}", *values)))

    def relist(self, rows: Iterable[Listed]) -> None:
        """Only what differs is written, so that nobody's label waits for the store."""
        old, new = set(self.listed()), set(rows)
        with self.store.transaction() as database:
            database.executemany("DELETE FROM listed WHERE image = ?", (r[:1] for r in old - new))
            database.executemany("INSERT INTO listed VALUES (?, ?, ?)", new - old)

    def given_by(self, who: str) -> int:
        query = "SELECT given - undone FROM tallies WHERE who = ? AND label != ''"
        return sum(count for (count,) in self.store.read(query, who))

    def changes(self) -> int:
        """It grows with every label, skip and undo."""
        return sum(count for (count,) in self.store.read("SELECT given + undone FROM tallies"))


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
