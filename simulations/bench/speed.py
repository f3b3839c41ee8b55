"""The workstation beside a plain torchvision script, with ResNet-18 at 224 px."""

import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import numpy as np
import onnx
import torch
from torchvision.models import resnet18

from locum.client.adaptation import corrected
from locum.common.data.images import decode, read_image
from locum.common.manifest import MANIFEST_KEY
from locum.common.method.backbones import build_extractor
from locum.common.method.head import Head
from locum.common.method.quantizer import Quantizer
from locum.common.method.seeding import seeded
from locum.common.method.settings import Architecture, SapSettings, TrainSettings
from locum.common.progress import track
from locum.export import Predictor, int8
from locum.export.writer import export_onnx
from locum.server.fitting import SourceFeatures
from locum.server.source import Examples, SourceData
from locum.simulations.bench import plain

_REPEATS, _CLASSES = 3, 7
# A child's peak memory starts at its parent's, so a small process starts the one that is measured.
_LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""

Row = tuple[str, str, str, str]  # the work, the script's figure, Locum's, and the ratio


def compare(photos: Sequence[Path]) -> list[Row]:
    """Each figure is the median of three runs, in which the contenders take turns."""
    by_size = defaultdict(list)
    for path in photos:
        by_size[round(np.prod(decode(path).size) / 1e6, 1)].append(path)
    with tempfile.TemporaryDirectory() as scratch:
        weights, models = Path(scratch, "plain.pt"), _export_models(Path(scratch), photos)
        torch.save(resnet18().state_dict(), weights)
        network, rows = plain.load(str(weights)), []
        predictors = {name: Predictor(path) for name, path in models.items()}
        for megapixels, paths in track(sorted(by_size.items()), "Timing", len(by_size), "size"):
            files = list(map(str, islice(cycle(paths), 192 if megapixels < 2 else 64)))
            works: list[Callable[[], object]] = [partial(plain.predict, network, files)]
            works += [partial(_predict_all, predictor, files) for predictor in predictors.values()]
            turns = [[_seconds(work) for work in works] for _ in range(_REPEATS)]
            theirs, *ours = (len(files) / median(times) for times in zip(*turns, strict=True))
            rows += [
                (
                    f"images a second, {megapixels} MP, {name}",
                    f"{theirs:.0f}",
                    f"{rate:.0f}",
                    f"{rate / theirs:.1f}",
                )
                for name, rate in zip(predictors, ours, strict=True)
            ]
        photo = by_size[min(by_size)][0]
        script: list[str | Path] = [plain.__file__, weights, photo]
        return rows + _cold_starts(script, ["-m", "locum.cli", "predict", models["fp32"], photo])


def _predict_all(predictor: Predictor, files: Sequence[str]) -> None:
    for _ in predictor.predict(files):
        pass


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _cold_starts(*commands: Sequence[str | Path]) -> list[Row]:
    def measure(command: Sequence[str | Path]) -> list[float]:
        launch = [sys.executable, "-c", _LAUNCHER, sys.executable, "-P", *command]
        return list(map(float, subprocess.check_output(launch).split()))

    turns = [list(map(measure, commands)) for _ in range(_REPEATS)]
    (their_time, their_peak), (our_time, our_peak) = np.median(turns, axis=0)
    return [
        (
            "seconds for one image, from a cold start",
            f"{their_time:.2f}",
            f"{our_time:.2f}",
            f"{their_time / our_time:.1f}",
        ),
        ("MB at its peak", f"{their_peak:.0f}", f"{our_peak:.0f}", f"{their_peak / our_peak:.1f}"),
    ]


def _export_models(folder: Path, photos: Sequence[Path]) -> dict[str, Path]:
    """A site's whole model, with random weights: time does not depend on them."""
    architecture = Architecture(image_size=plain.SIZE)
    with seeded(0):
        extractor, widths = build_extractor(architecture), architecture.bottleneck
        features, labels = torch.randn(1000, extractor.width), torch.arange(1000) % _CLASSES
        examples = Examples(torch.empty(0), labels)
        data = SourceData(tuple(f"class {n}" for n in range(_CLASSES)), examples, examples)
        head, quantizer = (
            Head(extractor.own_width, widths, _CLASSES),
            Quantizer(extractor.width, widths),
        )
        source = SourceFeatures(data, features, features)
        bundle = source.fit(extractor, head, quantizer, architecture, TrainSettings())
        bundle = corrected(bundle, features, SapSettings())
    paths = {name: folder / f"{name}.onnx" for name in ("fp32", "int8")}
    manifest = export_onnx(bundle, paths["fp32"])[0].manifest
    images = np.stack([read_image(path, plain.SIZE) for path in photos[:8]])
    quantised = int8.convert(onnx.load(paths["fp32"]), images)
    unchecked = manifest.model_copy(update={"known_answer": None})
    onnx.helper.set_model_props(quantised, {MANIFEST_KEY: unchecked.model_dump_json()})
    onnx.save(quantised, paths["int8"])
    return paths
