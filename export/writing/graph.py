"""A network as an ONNX graph: the extractor's, which seldom changes, and then the classifier's."""

import logging
import warnings
from contextlib import suppress
from copy import deepcopy

import onnx
import torch
from torch import Tensor

from locum.common.data.form import Form
from locum.common.errors import LocumError
from locum.common.method.extractor import Extractor
from locum.common.method.settings import Architecture
from locum.common.model.network import Network
from locum.export.runtime import INPUT, OUTPUTS
from locum.export.writing.operations import OPSET, UnknownOperationError
from locum.export.writing.recording import record

log = logging.getLogger(__name__)

_FEATURES = "features"

_last_extractor: dict[tuple[Form, str], onnx.ModelProto] = {}


def to_onnx(network: Network, architecture: Architecture, images: Tensor) -> onnx.ModelProto:
    """`images` are two or more examples."""
    model = _extractor_model(network.extractor, architecture, images)
    inputs = {INPUT: images[:1], _FEATURES: torch.zeros(1, network.extractor.width)}
    rest = record(network.from_features, inputs, OUTPUTS).graph
    del model.graph.input[:], model.graph.output[:], rest.input[1:]
    model.graph.MergeFrom(rest)
    return model


def _extractor_model(
    extractor: Extractor, architecture: Architecture, images: Tensor
) -> onnx.ModelProto:
    with suppress(UnknownOperationError):
        return record(lambda batch: [extractor(batch)], {INPUT: images[:1]}, [_FEATURES])
    key = (architecture.form, extractor.hash)
    if (model := _last_extractor.get(key)) is None:
        model = _exported_by_torch(extractor, images[:2])
        _last_extractor.clear()
        _last_extractor[key] = model
    return deepcopy(model)


def _exported_by_torch(extractor: Extractor, images: Tensor) -> onnx.ModelProto:
    log.info("Converting the network to ONNX, which can take a minute")
    try:
        with warnings.catch_warnings(action="ignore"):  # of torch's own deprecations
            program = torch.onnx.export(
                extractor,
                (images,),
                input_names=[INPUT],
                output_names=[_FEATURES],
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
