"""A network as an ONNX graph: the encoder's, which never changes, and then all the rest."""

import logging
import warnings
from contextlib import suppress

import onnx
import torch
from platformdirs import user_cache_path
from torch import Tensor

from locum.common.errors import InputError, LocumError
from locum.common.method.encoder import MOST_BYTES, Encoder
from locum.common.model.network import Network
from locum.common.system.files import replacing
from locum.export import checksum
from locum.export.runtime import INPUT, OUTPUTS
from locum.export.writing.operations import OPSET, UnknownOperationError
from locum.export.writing.recording import record

log = logging.getLogger(__name__)

_ACTIVATIONS = "activations"
_KEPT_CONVERSIONS = 3


def to_onnx(network: Network, images: Tensor) -> onnx.ModelProto:
    """`images` are two or more examples."""
    encoder, tail = network.extractor.encoder, network.extractor.tail
    if sum(weight.nbytes for weight in network.state_dict().values()) > MOST_BYTES:
        raise InputError("The model is too large for an ONNX file, which holds 2 GB.")
    try:
        model = record(lambda batch: [encoder(batch)], {INPUT: images[:1]}, [_ACTIVATIONS])
    except UnknownOperationError:
        model = _converted_once(encoder, images[:2])
    inputs = {INPUT: images[:1], _ACTIVATIONS: torch.zeros(1, *encoder.shape)}
    rest = record(lambda batch, a: network.from_features(batch, tail(a)), inputs, OUTPUTS).graph
    del model.graph.input[:], model.graph.output[:], rest.input[1:]
    model.graph.MergeFrom(rest)
    return model


def _converted_once(encoder: Encoder, images: Tensor) -> onnx.ModelProto:
    """The user's cache keeps the latest few. They hold an encoder's weights, and nothing else."""
    folder = user_cache_path("locum") / "encoders"
    path = folder / f"{encoder.hash}-{encoder.form.size}-{torch.__version__}.onnx"
    with suppress(OSError, LocumError):
        if checksum.verified_digest(content := path.read_bytes(), path)[1]:
            model = onnx.load_from_string(content)
            del model.metadata_props[:]
            return model
    model = _exported_by_torch(encoder, images)
    with suppress(OSError, LocumError):  # The next export then takes as long as this one.
        with replacing(path) as scratch:
            checksum.write_sealed(scratch, model.SerializeToString())
        newest_first = sorted(folder.glob("*.onnx"), key=lambda file: -file.stat().st_mtime)
        for older in newest_first[_KEPT_CONVERSIONS:]:
            older.unlink()
    return model


def _exported_by_torch(encoder: Encoder, images: Tensor) -> onnx.ModelProto:
    log.info("Converting the encoder to ONNX, which can take a minute the first time")
    try:
        with warnings.catch_warnings(action="ignore"):  # of torch's own deprecations
            program = torch.onnx.export(
                encoder,
                (images,),
                input_names=[INPUT],
                output_names=[_ACTIVATIONS],
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise LocumError(f"PyTorch cannot write this network as ONNX: {cause}") from error
    assert program is not None
    model = program.model_proto
    graph = model.graph
    for part in (graph, *graph.node, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")  # They name this machine's folders.
    return model
