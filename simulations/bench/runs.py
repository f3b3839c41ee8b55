"""Running a method on every fold, or finding that it has been run."""

import inspect
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from locum.common.method.seeding import seeded
from locum.simulations.bench.cache import (
    BENCH,
    METHOD_CODE,
    Arrays,
    code_digest,
    digest,
    remembered,
)
from locum.simulations.bench.interface import Fold, Method, Setting, Trial
from locum.simulations.bench.protocols import Benchmark

# The files of the methods that are not Locum's, with those that they draw on. A change to Locum's
# adaptation, or to its settings, runs none of them again.
_RIVALS = {
    "source_free": ("student",),
    "floors": ("student",),
    "federated": ("student", "floors"),
    "aligning": ("student", "floors"),
}


class Run(NamedTuple):
    trial: Trial
    arrays: Arrays  # an Answer's


def run_method(benchmark: Benchmark, method: Method) -> dict[str, list[list[Run]]]:
    """For each column of the tables, and each of the method's settings, every run."""
    runs: dict[str, list[list[Run]]] = {}
    used = Counter[object]()
    for fold in benchmark.folds:
        used[fold.source] += 1
        if method.folds and used[fold.source] > method.folds:
            continue
        for number, setting in enumerate(method.settings):
            for draw in range(min(method.draws, fold.draws)):
                for run in _run(fold, method, setting, draw):
                    column = benchmark.title(fold, run.trial)
                    runs.setdefault(column, [[] for _ in method.settings])[number].append(run)
    return runs


def stored_at(fold: Fold, function: Callable[..., Any], *arguments: object) -> Path:
    """Named after the images, the source model, the arguments and the code."""
    file, study = Path(inspect.getfile(inspect.unwrap(function))), fold.source.study
    code, settings = [file, BENCH / "interface.py"], ""
    if file.stem in _RIVALS:
        code += [BENCH / f"{name}.py" for name in _RIVALS[file.stem]]
    else:
        code += METHOD_CODE
        settings = study.model_dump_json(exclude={"name", "synthetic", "score_on"})
    key = digest(fold.digest, function.__name__, arguments, settings, code_digest(code))
    return fold.source.cache / "runs" / f"{key}.npz"


def _run(fold: Fold, method: Method, setting: Setting, draw: int) -> list[Run]:
    def compute() -> Arrays:
        with seeded(fold.trials[0].seed, draw):
            answers = method.run(fold, draw, **setting)
        return {
            f"{place}/{name}": array
            for place, (trial, answer) in enumerate(zip(fold.trials, answers, strict=True))
            for name, array in answer.arrays(trial).items()
        }

    path = stored_at(fold, method.run, sorted(setting.items()), draw)
    stored = remembered(path, compute) if method.is_kept else compute()
    runs = [Run(trial, {}) for trial in fold.trials]
    for key, array in stored.items():
        place, name = key.split("/")
        runs[int(place)].arrays[name] = array
    return runs
