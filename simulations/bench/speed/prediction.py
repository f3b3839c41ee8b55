"""Predicting from files: the default model and ResNet-18, each beside a plain script."""

import shutil
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path

import onnx
import torch

from locum.common.data.images import stack_images
from locum.common.method.settings import ModelSettings, TrainSettings
from locum.common.model.loading import load_shared
from locum.common.model.manifest import MANIFEST_KEY
from locum.common.study import Recipe
from locum.export import Predictor, checksum
from locum.export.writing import int8
from locum.export.writing.onnx_file import export_onnx
from locum.server.training.pretrained import source_form
from locum.server.training.source_model import train_source
from locum.simulations.bench.speed import plain
from locum.simulations.bench.speed.material import Material
from locum.simulations.bench.speed.timing import LOCUM, Finding, Row, run_python

_FILES = 1000
_SCRIPT = "a plain script"


def compare_default(material: Material) -> Iterator[Finding]:
    fp32 = material.folder / "default.onnx"
    _, difference = export_onnx(load_shared(material.source.bundle), fp32)
    yield from _beside_script(material, fp32, "dinov2", "DINOv2", goals=(2.2, 2.2))
    yield f"The default model's probabilities differ from PyTorch's by at most {difference:.0e}."


def compare_resnet18(material: Material) -> Iterator[Finding]:
    fp32 = _barely_trained(material, ModelSettings(backbone="resnet18"))
    yield from _beside_script(material, fp32, "resnet18", "ResNet-18", goals=(2.3, 5))


def _beside_script(
    material: Material, fp32: Path, network: str, title: str, goals: tuple[float, float]
) -> Iterator[Finding]:
    """As whole processes, with their start-up. The `goals` are for fp32 and for int8."""
    weights, folder = material.folder / f"{network}.pt", material.folder / f"{network}-photos"
    torch.save(plain.build(network).state_dict(), weights)
    folder.mkdir()
    files = [
        shutil.copyfile(photo, folder / f"{number}.jpg")
        for number, photo in zip(range(_FILES), cycle(material.photos))
    ]
    script, work = run_python(plain.__file__, network, weights, *files), f"predict {_FILES:,} files"
    has_vnni = any(value for name, value in torch.cpu.get_capabilities().items() if "vnni" in name)
    small = _quantised(fp32, files[:8]), goals[1] if has_vnni else None
    for name, (model, goal) in {"fp32": (fp32, goals[0]), "int8": small}.items():
        ours = run_python(*LOCUM, "predict", model, folder, "--out", folder.with_suffix(".csv"))
        yield Row(f"{work}, {title} in {name}", ours.seconds, _SCRIPT, script.seconds, goal=goal)

    script = run_python(plain.__file__, network, weights, files[0])
    ours, work = run_python(*LOCUM, "predict", fp32, files[0]), f"predict one file, {title}"
    yield Row(work, ours.seconds, _SCRIPT, script.seconds)
    yield Row(f"{work}: peak memory", ours.megabytes, _SCRIPT, script.megabytes, "MiB")
    if not has_vnni:
        yield f"This CPU has no VNNI instructions. With them, the goal for int8 is {goals[1]}."


def _barely_trained(material: Material, architecture: ModelSettings) -> Path:
    """An ONNX model with nearly random weights, which take as long as any others."""
    settings = TrainSettings(weights="none", steps=2, batch_size=8, augmentation="none")
    recipe = Recipe(model=architecture, train=settings)
    trained = train_source(material.source_data(source_form(recipe)), recipe, torch.device("cpu"))
    path = material.folder / f"{trained.model.manifest.extractor_hash}.onnx"
    export_onnx(trained.model, path)
    return path


def _quantised(model: Path, photos: Sequence[Path]) -> Path:
    """Without the exporter's check of agreement, which needs many real images."""
    manifest, path = Predictor(model).manifest, model.with_suffix(".int8.onnx")
    graph = int8.convert(onnx.load(model), stack_images(photos, manifest.form))
    unchecked = manifest.model_copy(update={"known_answer": None})
    onnx.helper.set_model_props(graph, {MANIFEST_KEY: unchecked.model_dump_json()})
    checksum.write_sealed(path, graph.SerializeToString())
    return path
