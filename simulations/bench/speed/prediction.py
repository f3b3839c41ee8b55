"""Timing whole programs, with their start-up, as they predict the same files."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch

import locum
from locum.common.data.images import stack_images
from locum.common.errors import LocumError
from locum.common.method.vision_transformer import POOLINGS
from locum.common.model.manifest import MANIFEST_KEY
from locum.export import Predictor, checksum
from locum.export.writing import int8
from locum.simulations.bench.speed import plain
from locum.simulations.bench.speed.rounds import compare_round
from locum.simulations.synthetic import CAMERAS, write_site

HEADER = ["program", "files", "seconds", "processor seconds", "peak MiB", "times as fast"]
# The default network, with the widest features that validation can choose, briefly trained.
_RECIPE = {"model": {"features": POOLINGS}, "train": {"augmentation": "none", "steps": 100}}
_INSTRUCTIONS = ("avx2", "avx512_f", "avx_vnni", "avx512_vnni", "neon", "dot")
# A child's peak memory starts at its parent's, so a small process starts the one that is measured.
_LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - started, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float
    peak_mebibytes: float


def compare(photos: Sequence[Path], files: int) -> Iterator[list[object]]:
    """Time the script and `locum predict`, on one file and on many, and then a round.

    Args:
        photos: JPEGs, which are copied in turn. With none, synthetic ones are drawn.
        files: How many are many.

    Yields:
        The rows of a table under `HEADER`.
    """
    with tempfile.TemporaryDirectory(prefix="locum-speed") as name:
        scratch = Path(name)
        source, weights, fp32 = scratch / "source", scratch / "plain.pt", scratch / "fp32.onnx"
        write_site(source, CAMERAS["source"], 70, np.random.default_rng(0), side=512)
        drawn = sorted((source / "images").iterdir())
        trained = locum.train(source, config=_RECIPE, device="cpu").model
        locum.export_onnx(trained, fp32)
        models = {"locum predict": fp32, "locum predict, in int8": _quantised(fp32, drawn[:8])}
        torch.save(plain.build().state_dict(), weights)  # Random ones take as long as any.
        for count in sorted({1, files}):
            (folder := scratch / str(count)).mkdir()
            for number, photo in zip(range(count), cycle(photos or drawn)):
                shutil.copyfile(photo, folder / f"{number}.jpg")
            script = run_python(plain.__file__, weights, folder)
            costs = {"a plain timm script": script} | {
                title: run_python("-m", "locum.cli", "predict", model, folder)
                for title, model in models.items()
            }
            for title, cost in costs.items():
                yield [title, count, *cost, script.seconds / cost.seconds]
        yield from compare_round(trained, drawn)


def run_python(*arguments: object) -> Cost:
    """What a new Python process with these arguments costs, from its start to its end."""
    python = [sys.executable, "-P"]
    command = [*python, "-c", _LAUNCHER, *python, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise LocumError(f"A measured program failed:\n{done.stderr[-2000:]}")
    return Cost(*map(float, done.stdout.split()))


def processor() -> str:
    """A sentence that names this machine's."""
    cpu, cores = torch.cpu.get_capabilities(), len(os.sched_getaffinity(0))
    has = ", ".join(filter(cpu.get, _INSTRUCTIONS)) or "no vector instructions"
    return f"Measured on {cores} cores of {cpu.get('cpu_name', 'an unnamed CPU')}, with {has}."


def _quantised(model: Path, photos: Sequence[Path]) -> Path:
    """Without the exporter's check of agreement, which needs many real images."""
    manifest, path = Predictor(model).manifest, model.with_suffix(".int8.onnx")
    graph = int8.convert(onnx.load(model), stack_images(photos, manifest.form))
    unchecked = manifest.model_copy(update={"known_answer": None})
    onnx.helper.set_model_props(graph, {MANIFEST_KEY: unchecked.model_dump_json()})
    checksum.write_sealed(path, graph.SerializeToString())
    return path
