"""The site's one store. The edge client, the console and the commands may use it at once."""

import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors.numpy import load, save

from locum.common.config import R, parse_stored
from locum.common.errors import InputError, LocumError
from locum.common.migrations.site_folder import SCHEMA
from locum.common.record import Record
from locum.common.system.files import replacing

Arrays = Mapping[str, NDArray[Any]]

_PAGE = 4096  # bytes. SQLite may take a shorter file for a new database.


class Store:
    """Named records, each with any arrays that go with it, beside the table of labels."""

    def __init__(self, path: Path) -> None:
        self.path, self._open = path, threading.local()

    def create(self) -> None:
        """Only a new site does. A store that came back empty would let patients leave twice."""
        with replacing(self.path) as scratch, closing(sqlite3.connect(":memory:")) as database:
            database.executescript(SCHEMA)
            scratch.write_bytes(database.serialize())

    def get(self, name: str, kind: type[R]) -> R | None:
        rows = self.read("SELECT json FROM records WHERE name = ?", name)
        return parse_stored(kind, rows[0][0], f"'{name}' in {self.path}") if rows else None

    def arrays(self, name: str) -> Arrays:
        rows = self.read("SELECT arrays FROM records WHERE name = ? AND arrays NOT NULL", name)
        return load(rows[0][0]) if rows else {}

    def put(self, name: str, record: Record, arrays: Arrays | None = None) -> None:
        packed = save({k: v.copy(order="C") for k, v in arrays.items()}) if arrays else None
        self.write("REPLACE INTO records VALUES (?, ?, ?)", name, record.model_dump_json(), packed)

    def delete(self, pattern: str) -> None:
        """In the name, `*` stands for any text."""
        self.write("DELETE FROM records WHERE name GLOB ?", pattern)

    def read(self, query: str, *values: object) -> list[Any]:
        """It works on a full disk."""
        with self._connection() as database:
            return database.execute(query, values).fetchall()

    def write(self, statement: str, *values: object) -> None:
        with self.transaction() as database:
            database.execute(statement, values)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All that the block writes is on the disk when it ends, or else none of it is."""
        with self._connection() as database:
            if database.in_transaction:
                yield database
                return
            with database:
                database.execute("BEGIN IMMEDIATE")
                yield database

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """One for each thread, which lasts as long as its outermost block."""
        if database := getattr(self._open, "database", None):
            yield database
            return
        if not self.path.exists() or self.path.stat().st_size < _PAGE:
            raise self._damaged("it is missing or empty")
        try:
            with closing(sqlite3.connect(self.path, timeout=60, isolation_level=None)) as database:
                database.executescript("PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON")
                self._open.database = database
                yield database
        except sqlite3.OperationalError as error:
            raise LocumError(f"Cannot use {self.path}: {error}.") from error
        except sqlite3.DatabaseError as error:
            raise self._damaged(error) from error
        finally:
            self._open.database = None

    def _damaged(self, cause: object) -> InputError:
        return InputError(
            f"{self.path} is damaged: {cause}. Restore it from the latest backup. It holds the "
            "console's labels, and the only record of whose statistics have left this site."
        )
