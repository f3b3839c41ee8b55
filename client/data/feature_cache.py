"""A site's features, computed once for each image and each network."""

import hashlib
import logging
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
import torch
from platformdirs import user_cache_path
from torch import Tensor

from locum.client.data.features import SiteFeatures
from locum.common.data.errors import ImageError
from locum.common.data.form import Form
from locum.common.data.images import ImageLike, Pixels, read_images
from locum.common.data.table import image_digest
from locum.common.errors import LocumError
from locum.common.model.computing import INFERENCE_BATCH, in_batches
from locum.common.model.network import holds_no_picture
from locum.common.model.shared import SharedModel
from locum.common.system.progress import track

log = logging.getLogger(__name__)

_PIECE, _IMAGES_PER_COMMIT = 256, 64
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS files (stamp TEXT PRIMARY KEY, image TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS blanks (image TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS features (
    kind TEXT, network TEXT, image TEXT, value BLOB NOT NULL, PRIMARY KEY (kind, network, image)
);
"""
# It names the whole key of `features`. With less, SQLite searches that table once for each file.
_DIGEST = """
SELECT image FROM files JOIN features USING (image) WHERE stamp = ? AND kind = ? AND network = ?
"""
_VALUE = "SELECT value FROM features WHERE kind = ? AND network = ? AND image = ?"


@dataclass(frozen=True)
class Encoder:
    """A frozen network. The cache keeps the output of the latest one of each kind."""

    kind: str
    fingerprint: str
    form: Form
    function: Callable[[Tensor], Tensor]
    dtype: torch.dtype
    finish: Callable[[Tensor], Tensor] = lambda kept: kept  # applied to what the cache kept

    @classmethod
    def of_trunk(cls, model: SharedModel) -> Self:
        extractor, form = model.extractor, model.manifest.form
        return cls("trunk", extractor.frozen_fingerprint(), form, extractor.early, torch.float16)

    @classmethod
    def of(cls, model: SharedModel) -> Self:
        """Where the trunk's output is small, that is kept, and then RAP costs no second pass."""
        manifest, extractor = model.manifest, model.extractor
        if manifest.model.features or manifest.model.imported:
            return replace(cls.of_trunk(model), finish=extractor.late)
        return cls("features", manifest.extractor_hash, manifest.form, extractor, torch.float32)

    @property
    def key(self) -> tuple[str, str]:
        return self.kind, f"{self.fingerprint} {self.form}"


class FeatureCache:
    """It holds digests and features, which derive from patients, and no file name."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @classmethod
    def of(cls, images: Path, folder: Path | None = None) -> Self:
        """The cache of one image folder, by default in the user's cache folder."""
        name = hashlib.sha256(bytes(images.resolve())).hexdigest()[:16]
        return cls((folder or user_cache_path("locum")) / f"{name}.sqlite")

    def encode(
        self, paths: Sequence[Path], encoder: Encoder, limit: int | None = None
    ) -> SiteFeatures:
        """The features of up to `limit` files. Images that are not in `paths` are forgotten."""
        self.keep_only(paths)
        return self.look_up(sorted(paths, key=_stamp)[:limit] if limit else paths, encoder)

    def look_up(self, paths: Sequence[Path], encoder: Encoder) -> SiteFeatures:
        """The features of these files, computed where they are missing."""
        digests, unreadable = self.fill(paths, encoder)
        order = sorted(set(digests.values()))
        return _gathered(digests, order, self.read(order, encoder), unreadable)

    def fill(
        self, paths: Sequence[Path], encoder: Encoder
    ) -> tuple[dict[Path, str], list[ImageError]]:
        """Compute what is missing. Gives each readable file's digest, and the others' errors."""
        stamps = {path: _stamp(path) for path in paths}
        unreadable: list[ImageError] = []
        with self._database() as database:
            database.execute("DELETE FROM features WHERE kind = ? AND network != ?", encoder.key)
            digests = {
                stamp: digest
                for stamp in stamps.values()
                for (digest,) in database.execute(_DIGEST, [stamp, *encoder.key])
            }
            new = {path: path for path, stamp in stamps.items() if stamp not in digests}
            encoded = _encoded(new, encoder, unreadable)
            for count, (path, digest, value, is_blank) in enumerate(encoded, 1):
                digests[stamps[path]], blob = digest, value.numpy().tobytes()
                database.execute("REPLACE INTO files VALUES (?, ?)", (stamps[path], digest))
                row = (*encoder.key, digest, blob)
                # A copy's features, from another batch, would differ in their last bits.
                database.execute("INSERT OR IGNORE INTO features VALUES (?, ?, ?, ?)", row)
                if is_blank:
                    database.execute("REPLACE INTO blanks VALUES (?)", [digest])
                if count % _IMAGES_PER_COMMIT == 0:  # so that an interruption loses little
                    database.commit()
            if new:
                _drop_orphans(database)  # Another image size gives a file another digest.
        return {path: digests[s] for path, s in stamps.items() if s in digests}, unreadable

    def read(self, digests: Sequence[str], encoder: Encoder) -> Tensor:
        """A row for each of these images, which `fill` has met."""
        with self._database() as database:

            def kept(digest: str) -> Tensor:
                if not (row := database.execute(_VALUE, [*encoder.key, digest]).fetchone()):
                    raise LocumError(f"The feature cache {self._path} changed while it was in use.")
                return torch.frombuffer(bytearray(row[0]), dtype=encoder.dtype)

            return _finished(digests, kept, encoder)

    def blanks(self) -> set[str]:
        """The digests of the images that hold no picture, which their features do not show."""
        with self._database() as database:
            return {digest for (digest,) in database.execute("SELECT image FROM blanks")}

    def keep_only(self, paths: Sequence[Path]) -> None:
        """Forget every image that is not in `paths`."""
        with self._database() as database:
            _forget(database, {_stamp(path) for path in paths})

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            if not self._path.exists():
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._path.touch(mode=0o600)
            with (
                closing(sqlite3.connect(self._path, timeout=60)) as database,
                database,
            ):
                database.executescript(_SCHEMA)
                yield database
        except (sqlite3.Error, OSError) as error:
            raise LocumError(
                f"The feature cache {self._path} cannot be used: {error}. It is safe to delete."
            ) from error


def encode_in_memory(images: Mapping[Path, ImageLike], encoder: Encoder) -> SiteFeatures:
    """For images that need not be files. Nothing is kept."""
    unreadable: list[ImageError] = []
    rows = list(_encoded(images, encoder, unreadable))
    values = {digest: value for _, digest, value, _ in rows}
    features = _finished(order := sorted(values), values.__getitem__, encoder)
    return _gathered({name: digest for name, digest, *_ in rows}, order, features, unreadable)


def _stamp(path: Path) -> str:
    """Changes when the file does."""
    try:
        status = path.stat()
    except OSError:
        return ""  # The reader names the cause.
    described = ascii(
        (str(path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    )
    return hashlib.sha256(described.encode()).hexdigest()


def _encoded(
    images: Mapping[Path, ImageLike], encoder: Encoder, unreadable: list[ImageError]
) -> Iterator[tuple[Path, str, Tensor, bool]]:
    def readable() -> Iterator[tuple[Path, Pixels]]:
        read = track(read_images(images.values(), encoder.form), "Computing features", len(images))
        for image, name in zip(read, images, strict=True):
            if isinstance(image, ImageError):
                log.warning("Left out %s", image)
                unreadable.append(image)
            else:
                yield name, image

    waiting = readable()
    while batch := dict(islice(waiting, INFERENCE_BATCH)):
        stacked = torch.from_numpy(np.stack(list(batch.values())))
        values = in_batches(encoder.function, stacked).to(encoder.dtype)
        digests, blanks = map(image_digest, batch.values()), holds_no_picture(stacked).bool()
        yield from zip(batch, digests, values, blanks.tolist(), strict=True)


@torch.no_grad()
def _finished(digests: Sequence[str], kept: Callable[[str], Tensor], encoder: Encoder) -> Tensor:
    """Filled in piece by piece, so that the features are in memory once."""
    values = torch.empty(0, 0)
    for start in range(0, len(digests), _PIECE):
        piece = encoder.finish(torch.stack([kept(d) for d in digests[start : start + _PIECE]]))
        values = values if start else piece.new_empty(len(digests), piece.shape[1])
        values[start : start + _PIECE] = piece
    return values


def _gathered(
    digests: Mapping[Path, str], order: list[str], values: Tensor, unreadable: list[ImageError]
) -> SiteFeatures:
    rows = {digest: row for row, digest in enumerate(order)}
    return SiteFeatures(values, order, {path: rows[d] for path, d in digests.items()}, unreadable)


def _forget(database: sqlite3.Connection, present: set[str]) -> None:
    known = {stamp for (stamp,) in database.execute("SELECT stamp FROM files")}
    database.executemany("DELETE FROM files WHERE stamp = ?", [(s,) for s in known - present])
    _drop_orphans(database)


def _drop_orphans(database: sqlite3.Connection) -> None:
    for table in ("features", "blanks"):
        database.execute(f"DELETE FROM {table} WHERE image NOT IN (SELECT image FROM files)")
