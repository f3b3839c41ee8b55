"""A network as an ONNX graph: the encoder's, which never changes, and then all the rest."""

import logging
import warnings
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from platformdirs import user_cache_path
from torch import Tensor

from locum.common.errors import InputError, LocumError
from locum.common.method.encoder import MOST_BYTES, Encoder
from locum.common.method.tail import pooled_over_slices
from locum.common.model.network import Network
from locum.common.system.files import replacing
from locum.export import checksum
from locum.export.runtime import INPUT, OUTPUTS
from locum.export.writing.operations import OPSET, UnknownOperationError
from locum.export.writing.recording import record

log = logging.getLogger(__name__)

_PICTURES, _ACTIVATIONS, _FEATURES, _BY_CASE = "pictures", "activations", "features", "by_case"
_KEPT_CONVERSIONS = 3


def to_onnx(network: Network, images: Tensor) -> onnx.ModelProto:
    """`images` are two or more examples."""
    encoder, tail = network.extractor.encoder, network.extractor.tail
    if sum(weight.nbytes for weight in network.state_dict().values()) > MOST_BYTES:
        raise InputError("The model is too large for an ONNX file, which holds 2 GB.")
    # The extractor takes a volume's slices as a batch of pictures. A picture is its own one slice.
    pictures, slices = images.flatten(0, -4), images.shape[1:-3].numel()
    try:
        model = record(lambda batch: [encoder(batch)], {_PICTURES: pictures[:1]}, [_ACTIVATIONS])
    except UnknownOperationError:
        model = _converted_once(encoder, pictures[:2])
    inputs = {_ACTIVATIONS: torch.zeros(1, *encoder.picture_shape)}
    features = record(lambda activations: [tail(activations)], inputs, [_FEATURES]).graph
    inputs = {INPUT: images[:1], _BY_CASE: torch.zeros(1, slices, tail.width)}
    rest = record(
        lambda i, f: network.from_features(i, pooled_over_slices(f)), inputs, OUTPUTS
    ).graph
    del model.graph.input[:], model.graph.output[:], features.input[:], features.output[:]
    del rest.input[1:]
    model.graph.node.insert(0, _reshaping(model.graph, INPUT, _PICTURES, pictures.shape[1:]))
    features.node.append(_reshaping(features, _FEATURES, _BY_CASE, (slices, tail.width)))
    model.graph.MergeFrom(features)
    model.graph.MergeFrom(rest)
    return model


def _reshaping(graph: onnx.GraphProto, given: str, name: str, row: Sequence[int]) -> onnx.NodeProto:
    """The node that makes rows of this shape. The graph gets its constant."""
    graph.initializer.append(
        numpy_helper.from_array(np.array([-1, *row], np.int64), f"{name}/shape")
    )
    return helper.make_node("Reshape", [given, f"{name}/shape"], [name], name)


def _converted_once(encoder: Encoder, images: Tensor) -> onnx.ModelProto:
    """The user's cache keeps the latest few. They hold an encoder's weights, and nothing else."""
    folder = user_cache_path("locum") / "encoders"
    path = folder / f"{encoder.hash}-{_PICTURES}-{encoder.form.size}-{torch.__version__}.onnx"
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
                input_names=[_PICTURES],
                output_names=[_ACTIVATIONS],
                dynamic_shapes=({0: _PICTURES},),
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
