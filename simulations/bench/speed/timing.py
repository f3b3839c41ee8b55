"""What the parts measure with."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from locum.common.errors import LocumError

REPEATS = 3
LOCUM = ("-m", "locum.cli")

# A child's peak memory starts at its parent's, so a small process starts the one that is measured.
_LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


class Row(NamedTuple):
    work: str
    unit: str
    ours: float
    beside: str
    theirs: float

    @property
    def cells(self) -> list[str]:
        figures = (
            f"{value:.3g}" if value < 100 else f"{value:.0f}" for value in (self.ours, self.theirs)
        )
        ratio = max(self.ours, self.theirs) / min(self.ours, self.theirs)
        side = "more" if self.ours > self.theirs else "less"
        return [f"{self.work}, {self.unit}", self.beside, *figures, f"{ratio:.1f} times {side}"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # at the peak


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_turns(*works: Callable[[], object]) -> list[float]:
    """Each one's median time, once warm. They take turns, so that a busy spell slows them alike."""
    for work in works:
        work()
    return np.median([list(map(seconds, works)) for _ in range(REPEATS)], axis=0).tolist()


def run_python(*arguments: object) -> str:
    """What a new Python process prints."""
    command = [sys.executable, "-P", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise LocumError(f"A measured program failed:\n{done.stderr[-2000:]}")
    return done.stdout


def cost(*arguments: object) -> Cost:
    """Of a new Python process."""
    printed = run_python("-c", _LAUNCHER, sys.executable, "-P", *arguments)
    return Cost(*map(float, printed.split()[-2:]))


def costs_in_turns(*commands: Sequence[str | Path]) -> list[Cost]:
    turns = [[cost(*command) for command in commands] for _ in range(REPEATS)]
    return [Cost(*figures) for figures in np.median(turns, axis=0).tolist()]
