"""The frozen trunk's outputs for images in memory, kept on disk by their content."""

import hashlib
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from locum.common.method.extractor import Extractor
from locum.common.model.computing import in_batches
from locum.common.model.tensors import serialise
from locum.common.system.files import write_file
from locum.common.system.progress import track

_CHUNK = 128  # images to a file, so that an interruption loses seconds


def trunk_activations(
    extractor: Extractor, images: Tensor, cache: Path | None = None, title: str = "Encoding"
) -> Tensor:
    """`extractor.early` in half precision. The key is the weights, and the pixels as prepared."""
    shapes = extractor.trunk.size, extractor.trunk.channels, tuple(images.shape[1:])
    network = f"{extractor.frozen_fingerprint()} {shapes}".encode()

    def encode(chunk: Tensor) -> Tensor:
        key = hashlib.sha256(network + chunk.numpy().tobytes()).hexdigest()
        path = cache and cache / f"{key}.safetensors"
        if path and path.exists():
            return load_file(path)["activations"]
        activations = in_batches(extractor.early, chunk).half()
        if path:
            write_file(path, serialise({"activations": activations}))
        return activations

    chunks = images.split(_CHUNK)
    return torch.cat([encode(chunk) for chunk in track(chunks, title, len(chunks), "batch")])
