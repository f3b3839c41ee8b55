"""A site's image files as features, which are computed once for each image and each tail."""

import hashlib
import logging
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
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
from locum.common.data.images import ImageLike, Pixels, read_images, stack_images
from locum.common.data.table import image_digest
from locum.common.errors import LocumError
from locum.common.method.encoder import Encoder
from locum.common.method.extractor import Extractor
from locum.common.model.activations import ActivationCache, Load
from locum.common.model.computing import INFERENCE_BATCH
from locum.common.model.network import holds_no_picture
from locum.common.system.digests import status_of
from locum.common.system.progress import track

log = logging.getLogger(__name__)

_SCHEMA = """
CREATE TABLE IF NOT EXISTS stamps (stamp TEXT, form TEXT, image TEXT, PRIMARY KEY (stamp, form));
CREATE TABLE IF NOT EXISTS blanks (image TEXT PRIMARY KEY);
DROP TABLE IF EXISTS features;
DROP TABLE IF EXISTS files;
"""
_TITLE = "Computing features"


class FeatureCache(ActivationCache):
    """It holds digests, activations and features, which derive from patients, and no file name."""

    schema = ActivationCache.schema + _SCHEMA

    @classmethod
    def of(cls, images: Path, folder: Path | None = None) -> Self:
        """The cache of one image folder, by default in the user's cache folder."""
        name = hashlib.sha256(bytes(images.resolve())).hexdigest()[:16]
        return cls((folder or user_cache_path("locum")) / f"{name}.sqlite")

    def encode(self, paths: Sequence[Path], extractor: Extractor) -> SiteFeatures:
        """The features of these files. Images that are not in `paths` are forgotten."""
        found = self.look_up(paths, extractor)
        self.keep_only(paths)
        return found

    def look_up(self, paths: Sequence[Path], extractor: Extractor) -> SiteFeatures:
        """The features of these files, computed where they are missing."""
        digests, unreadable = self.fill(paths, extractor)
        order = sorted(set(digests.values()))
        return _gathered(digests, order, self.read(order, extractor), unreadable)

    def sample(self, paths: Sequence[Path], encoder: Encoder, limit: int) -> SiteFeatures:
        """The activations of up to `limit` files, to train a tail on. It takes the same again."""
        with self.database() as database:
            digests, unreadable, pixels = dict[Path, str](), list[ImageError](), dict[str, Pixels]()
            chosen = sorted(paths, key=_stamp)[:limit]
            load = _loader(digests, pixels, encoder.form)
            outputs = self._activations(database, encoder, load)
            for batch in _meet(database, chosen, encoder.form, digests, pixels, unreadable):
                outputs.complete(batch)
        order = sorted(set(digests.values()))
        return _gathered(digests, order, self.activations(encoder, order, load), unreadable)

    def fill(
        self, paths: Sequence[Path], extractor: Extractor
    ) -> tuple[dict[Path, str], list[ImageError]]:
        """Compute what is missing. Gives each readable file's digest, and the others' errors."""
        form = extractor.encoder.form
        digests, unreadable, pixels = dict[Path, str](), list[ImageError](), dict[str, Pixels]()
        with self.database() as database:
            outputs = self._features(database, extractor, _loader(digests, pixels, form))
            for batch in _meet(database, paths, form, digests, pixels, unreadable):
                outputs.complete(batch)
            outputs.complete(sorted(digests.values()), _TITLE)
        return {path: digests[path] for path in paths if path in digests}, unreadable

    def read(self, digests: Sequence[str], extractor: Extractor) -> Tensor:
        """A row for each of these images, which `fill` has met."""

        def lost(_: list[str]) -> Tensor:
            raise LocumError(f"The feature cache {self.path} changed while it was in use.")

        return self.features(extractor, digests, lost)

    def blanks(self) -> set[str]:
        """The digests of the images that hold no picture, which their features do not show."""
        with self.database() as database:
            return {digest for (digest,) in database.execute("SELECT image FROM blanks")}

    def keep_only(self, paths: Sequence[Path]) -> None:
        """Forget every image that is not in `paths`."""
        with self.database() as database:
            known = {stamp for (stamp,) in database.execute("SELECT stamp FROM stamps")}
            gone = known - set(map(_stamp, paths))
            database.executemany("DELETE FROM stamps WHERE stamp = ?", [(s,) for s in gone])
            for table in ("outputs", "blanks") if gone else ():
                orphans = f"SELECT rowid FROM {table} WHERE image NOT IN (SELECT image FROM stamps)"
                database.execute(f"DELETE FROM {table} WHERE rowid IN ({orphans})")


def encode_in_memory(images: Mapping[Path, ImageLike], extractor: Extractor) -> SiteFeatures:
    """For images that need not be files. Nothing is kept."""
    unreadable, digests, values = list[ImageError](), dict[Path, str](), dict[str, Tensor]()
    for batch in _batches(images, extractor.encoder.form, unreadable):
        digests |= {name: image_digest(image) for name, image in batch.items()}
        new = {digests[name]: image for name, image in batch.items() if digests[name] not in values}
        found = ActivationCache(None).features(extractor, list(new), _loader({}, new, Form(0)))
        values |= zip(new, found, strict=True)
    order = sorted(values)
    features = torch.stack([values[d] for d in order]) if order else torch.empty(0, extractor.width)
    return _gathered(digests, order, features, unreadable)


def _stamp(path: Path) -> str:
    """Changes when the file does."""
    try:
        described = ascii((str(path.absolute()), *status_of(path)))
    except OSError:
        return ""  # The reader names the cause.
    return hashlib.sha256(described.encode()).hexdigest()


def _meet(
    database: sqlite3.Connection,
    paths: Sequence[Path],
    form: Form,
    digests: dict[Path, str],
    pixels: dict[str, Pixels],
    unreadable: list[ImageError],
) -> Iterator[list[str]]:
    """Note each file's digest. Yields those of a batch of new files, while `pixels` holds them."""
    stamps = {path: _stamp(path) for path in paths}
    known = dict(database.execute("SELECT stamp, image FROM stamps WHERE form = ?", [str(form)]))
    digests |= {path: known[stamp] for path, stamp in stamps.items() if stamp in known}
    for batch in _batches({p: p for p in stamps if p not in digests}, form, unreadable):
        for path, image in batch.items():
            digests[path] = digest = image_digest(image)
            pixels[digest] = image
        blanks = holds_no_picture(torch.from_numpy(np.stack(list(pixels.values()))))
        rows = [(stamps[path], str(form), digests[path]) for path in batch]
        database.executemany("REPLACE INTO stamps VALUES (?, ?, ?)", rows)
        marked = [(digest,) for digest, is_blank in zip(pixels, blanks, strict=True) if is_blank]
        database.executemany("REPLACE INTO blanks VALUES (?)", marked)
        database.commit()
        yield list(pixels)
        pixels.clear()


def _loader(digests: Mapping[Path, str], pixels: Mapping[str, Pixels], form: Form) -> Load:
    """From the `pixels` in memory, or else from the files again."""
    files: dict[str, Path] = {}

    def load(wanted: list[str]) -> Tensor:
        if pixels:
            return torch.from_numpy(np.stack([pixels[digest] for digest in wanted]))
        if not files:
            files.update({digest: path for path, digest in digests.items()})
        return torch.from_numpy(stack_images([files[digest] for digest in wanted], form))

    return load


def _batches(
    images: Mapping[Path, ImageLike], form: Form, unreadable: list[ImageError]
) -> Iterator[dict[Path, Pixels]]:
    def readable() -> Iterator[tuple[Path, Pixels]]:
        read = track(read_images(images.values(), form), _TITLE, len(images))
        for image, name in zip(read, images, strict=True):
            if isinstance(image, ImageError):
                log.warning("Left out %s", image)
                unreadable.append(image)
            else:
                yield name, image

    waiting = readable()
    while batch := dict(islice(waiting, INFERENCE_BATCH)):
        yield batch


def _gathered(
    digests: Mapping[Path, str], order: list[str], values: Tensor, unreadable: list[ImageError]
) -> SiteFeatures:
    rows = {digest: row for row, digest in enumerate(order)}
    return SiteFeatures(values, order, {path: rows[d] for path, d in digests.items()}, unreadable)
