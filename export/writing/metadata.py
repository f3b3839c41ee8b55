"""Changing what a model's ONNX file says of itself, and nothing else."""

from pathlib import Path

import onnx

from locum.common.model.manifest import MANIFEST_KEY, Manifest
from locum.common.system.files import replacing
from locum.common.system.parts import read_whole
from locum.export import checksum


def replace_manifest(path: Path, manifest: Manifest) -> None:
    model = onnx.load_from_string(read_whole(path))
    onnx.helper.set_model_props(model, {MANIFEST_KEY: manifest.model_dump_json()})
    with replacing(path) as scratch:
        checksum.write_sealed(scratch, model.SerializeToString())
