"""The parts by name, and the run of them."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from locum.simulations.bench.speed import adaptation, rounds, sites, training, workstation
from locum.simulations.bench.speed.material import Material
from locum.simulations.bench.speed.timing import LOCUM, Row, costs_in_turns

log = logging.getLogger(__name__)


def _start(_: Material) -> Iterator[Row]:
    ours, theirs = costs_in_turns([*LOCUM, "--help"], ["-c", "import torch"])
    yield Row("locum --help", "s", ours.seconds, "import torch", theirs.seconds)


PARTS: dict[str, Callable[[Material], Iterator[Row]]] = {
    "start": _start,
    "workstation": workstation.compare,
    "training": training.compare,
    "adaptation": adaptation.compare,
    "rounds": rounds.compare,
    "sites": sites.compare,
}


def measure(names: Sequence[str], photos: list[Path]) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(prefix="locum-speed") as scratch:
        material = Material(Path(scratch), photos)
        for number, name in enumerate(names, 1):
            log.info("Timing part %d of %d: %s", number, len(names), name)
            for row in PARTS[name](material):
                log.info("  %s: %s", row.cells[0], row.cells[-1])
                yield row
