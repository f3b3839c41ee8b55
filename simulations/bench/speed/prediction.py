"""Predicting from files: the default model beside the larger one of Locum 0.1.0, and ResNet-18."""

import shutil
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import onnx
import torch
from torchvision.models import resnet18

from locum.common.data.images import stack_images
from locum.common.method.settings import DINOV2, ModelSettings, TrainSettings
from locum.common.model.loading import load_shared
from locum.common.model.manifest import MANIFEST_KEY
from locum.common.study import Recipe
from locum.export import Predictor
from locum.export.writing import int8
from locum.export.writing.onnx_file import export_onnx
from locum.server.training.pretrained import source_form
from locum.server.training.source_model import train_source
from locum.simulations.bench.speed import plain
from locum.simulations.bench.speed.material import Material
from locum.simulations.bench.speed.timing import LOCUM, Finding, Row, in_turns, run_python

_FILES_A_TURN, _FILES = 32, 1000
_SCRIPT = "a torchvision script"


def compare_default(material: Material) -> Iterator[Finding]:
    default, difference = export_onnx(
        load_shared(material.source.bundle), material.folder / "default.onnx"
    )
    both = ModelSettings(backbone=DINOV2, image_size=224)
    larger = Predictor(_barely_trained(material, both))
    files = list(islice(cycle(material.photos), _FILES_A_TURN))
    times = in_turns(*(partial(_predict, model, files) for model in (default, larger)))
    ours, theirs = (1000 * time / len(files) for time in times)
    yield Row("predict an image, by default", ours, "DINOv2 at 224 pixels", theirs, "ms", goal=3)
    yield f"The default model's probabilities differ from PyTorch's by at most {difference:.0e}."


def compare_resnet18(material: Material) -> Iterator[Finding]:
    """As whole processes, with their start-up."""
    fp32 = _barely_trained(material, ModelSettings(backbone="resnet18", image_size=plain.SIZE))
    weights, folder = material.folder / "plain.pt", material.folder / "photos"
    torch.save(resnet18().state_dict(), weights)
    folder.mkdir()
    files = [
        shutil.copyfile(photo, folder / f"{number}.jpg")
        for number, photo in zip(range(_FILES), cycle(material.photos))
    ]
    script, work = run_python(plain.__file__, weights, *files), f"predict {_FILES:,} files"
    has_vnni = any(value for name, value in torch.cpu.get_capabilities().items() if "vnni" in name)
    kinds = {"fp32": (fp32, 2.3), "int8": (_quantised(fp32, files[:8]), 5 if has_vnni else None)}
    for name, (model, goal) in kinds.items():
        table = material.folder / f"{name}.csv"
        ours = run_python(*LOCUM, "predict", model, folder, "--out", table)
        yield Row(f"{work}, ResNet-18 in {name}", ours.seconds, _SCRIPT, script.seconds, goal=goal)

    script = run_python(plain.__file__, weights, files[0])
    ours, work = run_python(*LOCUM, "predict", fp32, files[0]), "predict one file, ResNet-18"
    yield Row(work, ours.seconds, _SCRIPT, script.seconds)
    yield Row(f"{work}: peak memory", ours.megabytes, _SCRIPT, script.megabytes, "MiB")
    yield "int8 is timed with random weights. `locum export` measures its agreement for each model."
    if not has_vnni:
        yield "This CPU has no VNNI instructions. With them, the goal for int8 is a ratio of 5."


def _predict(predictor: Predictor, files: Sequence[Path]) -> None:
    deque(predictor.predict(files), maxlen=0)


def _barely_trained(material: Material, architecture: ModelSettings) -> Path:
    """An ONNX model with nearly random weights, which take as long as any others."""
    settings = TrainSettings(weights="none", steps=2, batch_size=8, augmentation="none")
    recipe = Recipe(model=architecture, train=settings)
    trained = train_source(material.source_data(source_form(recipe)), recipe, torch.device("cpu"))
    path = material.folder / f"{trained.model.manifest.extractor_hash}.onnx"
    export_onnx(trained.model, path)
    return path


def _quantised(model: Path, photos: Sequence[Path]) -> Path:
    """Without the exporter's check of agreement, which means nothing for random weights."""
    manifest, path = Predictor(model).manifest, model.with_suffix(".int8.onnx")
    graph = int8.convert(onnx.load(model), stack_images(photos, manifest.form))
    unchecked = manifest.model_copy(update={"known_answer": None})
    onnx.helper.set_model_props(graph, {MANIFEST_KEY: unchecked.model_dump_json()})
    onnx.save(graph, path)
    return path
