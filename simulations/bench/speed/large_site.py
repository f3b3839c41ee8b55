"""A running site with many images: how soon it has a new model, and in how much memory.

Passing them all through the network would take hours. So each file holds one pixel, and its
entry in the feature cache is drawn near that of one of a few real images.
"""

import csv
import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from locum.client.adapt.fitting import Orders
from locum.client.adapt.received import keep_received
from locum.client.daemon.follower import POLL_SECONDS, Follower
from locum.client.daemon.status import Reporter, latest_rejection
from locum.client.data.feature_cache import FeatureCache
from locum.client.data.identity import file_digest
from locum.client.federation.policy import Policy
from locum.client.folder import SiteConfig, SiteFolder
from locum.client.store.models import ModelStore
from locum.common.data.folders import list_images
from locum.common.data.images import stack_images
from locum.common.errors import LocumError
from locum.common.method.extractor import Extractor
from locum.common.method.seeding import seeded
from locum.common.model.activations import Load, Outputs
from locum.common.model.computing import in_batches
from locum.common.model.loading import load_shared
from locum.simulations.bench.speed.material import Material
from locum.simulations.bench.speed.timing import Finding, Row, run_python, seconds
from locum.simulations.synthetic import CLASS_SHARES

_IMAGES, _REAL_IMAGES, _LABELS = 10_000, 128, 60
_MOST_MEGABYTES = 2e9 / 2**20


class _Wait(NamedTuple):
    model: float  # seconds until it is stored, as a checked ONNX file
    console: float  # until the console's pages and suggestions are up to date too


class _Costs(NamedTuple):
    encoding: float  # scaled to all the images
    first: _Wait
    label: _Wait
    case_mix: _Wait
    megabytes: float


def compare_refresh(material: Material) -> Iterator[Finding]:
    costs = _run_site(material, _IMAGES)
    first, yardstick = costs.encoding + costs.first.model, "its first model (scaled)"
    for news, wait in {"a label": costs.label, "a case mix": costs.case_mix}.items():
        work = f"a new model after {news}, {_IMAGES:,} images"
        yield Row(work, wait.model, yardstick, first, goal=50)
    yield (
        f"A site's first model takes {costs.first.model:.0f} s once its features are cached. "
        f"Computing them takes {costs.encoding:.0f} s, scaled from {_REAL_IMAGES} images. The "
        f"console's pages are up to date {costs.label.console:.1f} s after a label, and "
        f"{costs.case_mix.console:.1f} s after a case mix."
    )


def compare_memory(material: Material) -> Iterator[Finding]:
    megabytes = _run_site(material, material.images).megabytes
    work = f"peak memory of a site, {material.images:,} images"
    yield Row(work, megabytes, "a limit of 2 GB", _MOST_MEGABYTES, "MiB", goal=1)


@cache
def _run_site(material: Material, count: int) -> _Costs:
    folder = SiteFolder(material.folder / f"site-{count}")
    real, images = material.site("real", _REAL_IMAGES), folder.root / "images"
    config = SiteConfig(
        name="large",
        images=images,
        device="cpu",
        promote="auto",
        settle_seconds=0,
        scan_seconds=3600,
    )
    folder.write_settings(config, Policy())
    extractor, kept = load_shared(material.source.bundle).extractor, list[Tensor]()

    def encode() -> None:
        pixels = stack_images(list_images(real / "images"), extractor.encoder.form)
        kept.append(in_batches(extractor, torch.from_numpy(pixels)))

    encoding = seconds(encode) * count / _REAL_IMAGES
    paths = _fill(folder, count, extractor, *kept)
    with (real / "labels.csv").open() as table:
        for path, row in zip(paths[:_LABELS], csv.DictReader(table), strict=False):
            _label(folder, path, row["label"])
    run = run_python("-m", __name__, folder.root, material.source.bundle)
    first, label, case_mix = (_Wait(*wait) for wait in json.loads(run.printed))
    return _Costs(encoding, first, label, case_mix, run.megabytes)


def _fill(folder: SiteFolder, count: int, extractor: Extractor, real: Tensor) -> list[Path]:
    """A file's colour is its number, which says what real image its features are drawn near."""
    folder.config.images.mkdir()
    paths = [folder.config.images / f"{number:06}.bmp" for number in range(count)]
    for number, path in enumerate(paths):
        Image.frombytes("RGB", (1, 1), number.to_bytes(3, "little")).save(path)

    class StandIn(FeatureCache):
        def _features(self, database: Connection, extractor: Extractor, load: Load) -> Outputs:
            def draw(digests: list[str]) -> Tensor:
                noise = torch.randn(len(digests), real.shape[1]) * real.std(dim=0) / 3
                return real[load(digests)[:, 0, 0, 0].long() % len(real)] + noise

            return Outputs(database, "fresh tail", extractor.hash, draw, count)

    with seeded(0):
        StandIn(folder.cache).fill(paths, extractor)
    return paths


def _label(folder: SiteFolder, image: Path, name: str) -> None:
    folder.label_journal.label("the benchmark", image.name, file_digest(image), name)


def _as_edge_client(root: Path, source: Path) -> list[_Wait]:
    """For the first model and the next two, in a process that has started."""
    folder, model = SiteFolder(root), load_shared(source)
    store, follower = ModelStore(folder), Follower(folder, Reporter())
    images = list_images(folder.config.images)

    def follow() -> None:
        while not follower.step():
            time.sleep(POLL_SECONDS)

    def wait_for(*steps: Callable[[], object]) -> _Wait:
        before, started = len(store.index().versions), time.time()
        whole = sum(map(seconds, steps))
        index = store.index()
        if [version.rejected for version in index.versions[before:]] != [None]:
            raise LocumError(f"The site made no new model: {latest_rejection(folder)}")
        stored = store.path(index.versions[-1].number).stat().st_mtime
        return _Wait(stored - started, whole)

    waits = [wait_for(lambda: keep_received(folder, model, Orders()), follow)]
    for image in images[-5:]:  # One alone might be held out, and then teaches nothing.
        _label(folder, image, model.classes[0])
    waits.append(wait_for(follow))
    folder.write_settings(folder.config.model_copy(update={"case_mix": CLASS_SHARES}), Policy())
    return [*waits, wait_for(follow)]


if __name__ == "__main__":
    print(json.dumps(_as_edge_client(*map(Path, sys.argv[1:]))))
