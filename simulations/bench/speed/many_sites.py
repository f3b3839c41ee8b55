"""A simulation of many consecutive sites beside one of a few, with a small network."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from locum.common.data.opening import open_table
from locum.common.errors import LocumError
from locum.common.method.settings import ModelSettings, TrainSettings
from locum.common.study import Recipe
from locum.common.system.files import write_file
from locum.common.system.processes import spawn, supervising
from locum.server.folder import ServerFolder
from locum.server.training.pretrained import source_form
from locum.server.training.source_data import load_source
from locum.server.training.source_model import train_source
from locum.simulations.bench.speed.material import Material
from locum.simulations.bench.speed.timing import LOCUM, Finding, Row
from locum.simulations.synthetic import SIZE

FEW = 10
_IMAGES = 60
_RECIPE = Recipe(
    model=ModelSettings(backbone="small", image_size=32, bottleneck=(32, 32, 16)),
    train=TrainSettings(steps=100, learning_rate=0.008, augmentation="none"),
)
# With so little to compute at each site, whatever grows with their number stands out.
_STUDY = 'synthetic = true\nsource.data = "small-source"\nsap.steps = 2\n'
_POLL_SECONDS = 0.5


class _Costs(NamedTuple):
    """Processor time, since a visit also waits for Flower to poll."""

    whole: float
    visit: float
    megabytes: float  # of its largest process


def compare(material: Material) -> Iterator[Finding]:
    data = load_source(open_table(material.site("small-source", 300, SIZE)), source_form(_RECIPE))
    source = material.folder / "small.safetensors"
    train_source(data, _RECIPE, torch.device("cpu")).model.save(source)
    material.site("small-site", _IMAGES, SIZE)
    few, many = (_simulate(material.folder, source, sites) for sites in (FEW, material.sites))
    sites, yardstick = f"{material.sites:,} sites", f"{FEW} sites"
    yield Row(f"simulate {sites}: processor time", many.whole, yardstick, few.whole)
    yield Row(f"simulate {sites}: the same for one visit", many.visit, yardstick, few.visit)
    yield Row(f"simulate {sites}: peak memory", many.megabytes, yardstick, few.megabytes, "MiB")
    yield "With linear time and flat memory, the ratios of a visit and of memory are near 1."


def _simulate(root: Path, source: Path, count: int) -> _Costs:
    study, out, log = (root / f"sites-{count}{suffix}" for suffix in (".toml", "", ".log"))
    sites = (f'[[sites]]\nname = "s{n}"\ndata = "small-site"\nrap = false\n' for n in range(count))
    write_file(study, "".join([_STUDY, *sites]))
    command = [*LOCUM, "simulate", study, "--source", source, "--out", out, "--device", "cpu"]
    spent: dict[int, float] = {}  # by process, since those that end take their times with them
    after_visit: dict[int, float] = {}
    server, peak = ServerFolder(out), 0
    with supervising():
        process = spawn([sys.executable, "-P", *map(str, command)], os.environ, log)
        while process.poll() is None:
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    spent[child.pid] = sum(child.cpu_times()[:2])
                    peak = max(peak, child.memory_info().rss)
            while server.head_after(len(after_visit) + 1).exists():
                after_visit[len(after_visit) + 1] = sum(spent.values())
            time.sleep(_POLL_SECONDS)
    if process.returncode:
        raise LocumError(f"The simulation failed:\n{log.read_text()[-2000:]}")
    visit = (after_visit[count] - after_visit[1]) / (count - 1)
    return _Costs(sum(spent.values()), visit, peak / 2**20)
