"""Activations and features, computed once for each image and kept in one SQLite file."""

import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from locum.common.data.table import image_digest
from locum.common.errors import LocumError
from locum.common.method.encoder import Encoder
from locum.common.method.extractor import Extractor
from locum.common.model.computing import INFERENCE_BATCH, in_batches
from locum.common.system.progress import track

# Activations spare a new tail most of the work, and take 63 kB an image by default. Beyond this
# many bytes of them, only an image's features are kept.
MOST_BYTES = 2**31
# Features are kept of so many trained tails: the one in use, the one before, and one on trial.
# As many fresh ones are kept apart, so that no number of rounds pushes the source model's out.
KEPT_TAILS = 3

_SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = FULL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS networks (network TEXT PRIMARY KEY, kind TEXT, used REAL);
CREATE TABLE IF NOT EXISTS outputs (
    network TEXT, image TEXT, value BLOB NOT NULL, PRIMARY KEY (network, image)
);
"""
_OLDEST = "SELECT network FROM networks WHERE kind = ? ORDER BY used DESC LIMIT -1 OFFSET ?"
_KEPT = {"encoder": 2, "fresh tail": KEPT_TAILS, "tail": KEPT_TAILS}

Load = Callable[[list[str]], Tensor]  # the pixels of images, by their digests


class ActivationCache:
    """Images are known by the digest of their pixels. Without a `path` nothing is kept."""

    schema = _SCHEMA

    def __init__(self, path: Path | None) -> None:
        self.path = path

    @classmethod
    def within(cls, folder: Path | None) -> Self:
        return cls(folder and folder / "activations.sqlite")

    def activations(
        self, encoder: Encoder, digests: Sequence[str], load: Load, title: str = ""
    ) -> Tensor:
        """(N, *encoder.shape)."""
        values = torch.empty(len(digests), *encoder.shape, dtype=_precision(encoder))
        with self.database() as database:
            self._activations(database, encoder, load).fill(values, digests, title)
        return values

    def features(
        self, extractor: Extractor, digests: Sequence[str], load: Load, title: str = ""
    ) -> Tensor:
        """(N, width). Only one batch of activations is in memory at a time."""
        values = torch.empty(len(digests), extractor.width)
        with self.database() as database:
            self._features(database, extractor, load).fill(values, digests, title)
        return values

    @contextmanager
    def database(self) -> Iterator[sqlite3.Connection]:
        try:
            if self.path and not self.path.exists():
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.path.touch(mode=0o600)
            with (
                closing(sqlite3.connect(self.path or ":memory:", timeout=60)) as database,
                database,
            ):
                database.executescript(self.schema)
                yield database
        except (sqlite3.Error, OSError) as error:
            raise LocumError(
                f"The feature cache {self.path} cannot be used: {error}. It is safe to delete."
            ) from error

    def _activations(self, database: sqlite3.Connection, encoder: Encoder, load: Load) -> "Outputs":
        def compute(digests: list[str]) -> Tensor:
            return in_batches(encoder, load(digests)).to(_precision(encoder))

        room = (
            MOST_BYTES // (_precision(encoder).itemsize * torch.Size(encoder.shape).numel())
            if self.path
            else 0
        )
        return Outputs(database, "encoder", encoder.hash, compute, room)

    def _features(
        self, database: sqlite3.Connection, extractor: Extractor, load: Load
    ) -> "Outputs":
        activations = self._activations(database, extractor.encoder, load)

        def compute(digests: list[str]) -> Tensor:
            batch = torch.empty(
                len(digests), *extractor.encoder.shape, dtype=_precision(extractor.encoder)
            )
            return in_batches(extractor.tail, activations.fill(batch, digests))

        kind = "fresh tail" if extractor.tail.is_fresh else "tail"
        return Outputs(database, kind, extractor.hash, compute, 2**62 if self.path else 0)


def _precision(encoder: Encoder) -> torch.dtype:
    """Tokens are large, and their rounding averages out. That of a pooled output would show."""
    return torch.float16 if len(encoder.picture_shape) > 1 else torch.float32


class Outputs:
    """One network's outputs, of which `room` are kept. The least recently used network goes."""

    def __init__(
        self,
        database: sqlite3.Connection,
        kind: str,
        network: str,
        compute: Callable[[list[str]], Tensor],
        room: int,
    ) -> None:
        self._database, self._network, self._compute = database, network, compute
        self._room, self._held = room, -1
        [newest] = database.execute(_OLDEST, [kind, 0]).fetchone() or [None]
        if newest != network:
            database.execute("REPLACE INTO networks VALUES (?, ?, ?)", [network, kind, time.time()])
            for oldest in database.execute(_OLDEST, [kind, _KEPT[kind]]).fetchall():
                database.execute("DELETE FROM outputs WHERE network = ?", oldest)
                database.execute("DELETE FROM networks WHERE network = ?", oldest)
            database.commit()

    def complete(self, digests: Sequence[str], title: str = "") -> None:
        """Compute and keep those that are missing."""
        query = "SELECT 1 FROM outputs WHERE network = ? AND image = ?"
        missing = [
            digest
            for digest in dict.fromkeys(digests)
            if not self._database.execute(query, [self._network, digest]).fetchone()
        ]
        deque(self._computed(missing, title), maxlen=0)

    def fill(self, values: Tensor, digests: Sequence[str], title: str = "") -> Tensor:
        """Write each image's output into its row of `values`."""
        waiting: dict[str, list[int]] = {}
        query = "SELECT value FROM outputs WHERE network = ? AND image = ?"
        for row, digest in enumerate(digests):
            if kept := self._database.execute(query, [self._network, digest]).fetchone():
                values[row].view(-1)[:] = torch.frombuffer(bytearray(kept[0]), dtype=values.dtype)
            else:
                waiting.setdefault(digest, []).append(row)
        for digest, value in self._computed(list(waiting), title):
            values[waiting[digest]] = value
        return values

    def _computed(self, digests: list[str], title: str) -> Iterator[tuple[str, Tensor]]:
        """Each batch is committed, so that an interruption loses seconds."""
        starts = range(0, len(digests), INFERENCE_BATCH)
        for start in track(starts, title, len(starts), "batch") if title else starts:
            batch = digests[start : start + INFERENCE_BATCH]
            outputs = list(zip(batch, self._compute(batch), strict=True))
            self._keep(outputs)
            yield from outputs

    def _keep(self, outputs: list[tuple[str, Tensor]]) -> None:
        if self._held < 0:
            query = "SELECT count(*) FROM outputs WHERE network = ?"
            [self._held] = self._database.execute(query, [self._network]).fetchone()
        rows = [
            (self._network, digest, value.numpy().tobytes())
            for digest, value in outputs[: max(0, self._room - self._held)]
        ]
        self._database.executemany("INSERT OR IGNORE INTO outputs VALUES (?, ?, ?)", rows)
        self._database.commit()
        self._held += len(rows)


def activations_of(
    encoder: Encoder, images: Tensor, cache: Path | None = None, title: str = "Encoding"
) -> Tensor:
    """Of images in memory. `cache` is a folder."""
    return ActivationCache.within(cache).activations(encoder, *_by_digest(images), title)


def features_of(
    extractor: Extractor, images: Tensor, cache: Path | None = None, title: str = "Encoding"
) -> Tensor:
    """Of images in memory. With a `cache` folder, neither encoder nor tail sees an image twice."""
    return ActivationCache.within(cache).features(extractor, *_by_digest(images), title)


def _by_digest(images: Tensor) -> tuple[list[str], Load]:
    digests = [image_digest(image) for image in images.numpy()]
    rows = {digest: row for row, digest in enumerate(digests)}
    return digests, lambda some: images[[rows[digest] for digest in some]]
