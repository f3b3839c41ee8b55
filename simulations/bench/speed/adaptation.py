"""Adapting to new images, from their files to an ONNX model, beside SHOT."""

from collections.abc import Iterator
from pathlib import Path

import torch

from locum.common.data.folders import list_images
from locum.common.data.images import stack_images
from locum.common.model.computing import in_batches
from locum.common.model.loading import load_shared
from locum.simulations.bench.source_free import centroid_labels, shot_loss
from locum.simulations.bench.speed.material import Material
from locum.simulations.bench.speed.timing import LOCUM, Finding, Row, in_turns, run_python

_IMAGES = 1000
_EPOCHS, _TIMED_IMAGES = 15, 32


def compare(material: Material) -> Iterator[Finding]:
    images, source = material.site("new", _IMAGES) / "images", material.source.bundle
    own, model = (material.folder / name for name in ("own.safetensors", "own.onnx"))
    flags = ["--cache", material.folder / "features", "--device", "cpu"]
    ours = run_python(*LOCUM, "adapt", source, images, "--out", own, *flags).seconds
    ours += run_python(*LOCUM, "export", own, "--out", model).seconds
    epoch = _shot_epoch(source, list_images(images)[:_TIMED_IMAGES])
    theirs = _EPOCHS * epoch * _IMAGES / _TIMED_IMAGES
    yield Row(f"adapt to {_IMAGES:,} images, and export", ours, "SHOT (scaled)", theirs, goal=15)
    yield (
        f"SHOT has the same network, image size and precision. As published, it trains all but the "
        f"last layer for {_EPOCHS} epochs, and before each it passes every image through the "
        f"network again for its pseudo-labels. It is scaled from an epoch of {_TIMED_IMAGES} "
        "images, with no start-up, reading or export. Locum's two commands include theirs."
    )


def _shot_epoch(source: Path, images: list[Path]) -> float:
    model = load_shared(source)
    extractor, head = model.extractor.requires_grad_(), model.head
    pixels = torch.from_numpy(stack_images(images, model.manifest.form))
    learned = [*extractor.parameters(), *head.bottleneck.parameters()]
    optimiser = torch.optim.SGD(learned, 1e-6, momentum=0.9, fused=True)

    def epoch() -> None:
        with torch.no_grad():
            seen = head(in_batches(extractor, pixels))
            labels = centroid_labels(seen.embedding, seen.class_logits)
        optimiser.zero_grad()
        shot_loss(head(extractor(pixels)).class_logits, labels, diversity=1).backward()
        optimiser.step()

    return in_turns(epoch)[0]
