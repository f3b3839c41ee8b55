"""Writing a bundle as one ONNX file, which is checked against PyTorch before it is kept."""

import math
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

from locum.common.config import parse_stored
from locum.common.data.images import Pixels
from locum.common.errors import LocumError
from locum.common.method.seeding import seeded
from locum.common.model.bundle import Bundle
from locum.common.model.manifest import MANIFEST_KEY, NOTICE, KnownAnswer, Manifest
from locum.common.model.network import Network
from locum.common.system.files import replacing
from locum.export import checksum, known_answer
from locum.export.predictor import Predictor
from locum.export.runtime import Runtime
from locum.export.writing import int8
from locum.export.writing.graph import to_onnx

TOLERANCE = 1e-3


def export_onnx(
    bundle: Bundle,
    path: Path,
    int8_images: Pixels | None = None,
    finish: Callable[[Manifest, Runtime], Manifest] | None = None,
) -> tuple[Predictor, float]:
    """Write the model. Returns its predictor, and fp32's largest difference from PyTorch.

    `finish` may add to the manifest what it measures on the graph that will be written.
    """
    manifest, shape = bundle.manifest, bundle.manifest.form.shape
    network, probes = Network(bundle), _probe_images(shape)
    if network.extractor.device.type != "cpu":
        network = deepcopy(network).cpu()
    # Only the bytes are kept, since a large site exports with all its features in memory.
    content = to_onnx(network, probes).SerializeToString()
    runtime = Runtime(content, path)
    difference = check_agreement(network, runtime, probes)
    if int8_images is not None:
        model, agreement = int8.quantise(onnx.load_from_string(content), manifest, int8_images)
        manifest = manifest.model_copy(update={"agreement": agreement})
        content = model.SerializeToString()
        runtime = Runtime(content, path)
    if finish:
        manifest = finish(manifest, runtime)
    [probabilities], [distance] = runtime.run(known_answer.probe(shape)[None])
    answer = KnownAnswer(probabilities=probabilities.tolist(), distance=distance)
    manifest = manifest.for_workstations().model_copy(update={"known_answer": answer})
    described = manifest.model_dump_json()
    manifest = parse_stored(Manifest, described, path)  # as a workstation will read it
    # Protobuf merges messages that follow each other, so the weights are serialised only once.
    appendix = onnx.ModelProto(producer_name=checksum.PRODUCER, doc_string=NOTICE)
    onnx.helper.set_model_props(appendix, {MANIFEST_KEY: described})
    with replacing(path) as scratch:
        digest = checksum.write_sealed(scratch, content, appendix.SerializeToString())
    return Predictor.just_written(runtime, manifest, digest), difference


@torch.no_grad()
def check_agreement(network: Network, runtime: Runtime, images: Tensor) -> float:
    probabilities, distances = (output.numpy() for output in network(images))
    outputs = runtime.run(images.numpy())
    difference = float(np.abs(outputs.probabilities - probabilities).max())
    # Probabilities can saturate and so hide a fault, which the distances would show.
    if not (difference <= TOLERANCE and np.allclose(outputs.distances, distances, TOLERANCE)):
        raise LocumError(
            f"The ONNX model disagrees with PyTorch (probabilities by {difference:.2g}), so it was "
            "not kept. Check that torch, onnx and onnxruntime are the versions that Locum asks for."
        )
    return difference


def _probe_images(shape: tuple[int, ...]) -> Tensor:
    """Random colour fields, from smooth to noisy. A bundle holds no real image."""
    size, slices = shape[-2], math.prod(shape[:-3])
    with seeded(0):
        fields = [torch.rand(slices, 3, cells, cells) for cells in (2, 4, 8, 16, size)]
    images = torch.cat([functional.interpolate(field, size, mode="bilinear") for field in fields])
    return (255 * images).to(torch.uint8).permute(0, 2, 3, 1).contiguous().view(-1, *shape)
