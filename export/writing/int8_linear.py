"""A transformer's large linear layers in int8.

A few of a token's channels are far larger than the rest, and would leave those no precision. So
each layer's input is first evened out, and its weights take up the difference (SmoothQuant, Xiao
et al., 2023). The weights are then rounded one row at a time, and later rows make up for the error
(GPTQ, Frantar et al., 2023).
"""

import math
from copy import deepcopy

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from locum.common.data.images import Pixels
from locum.export.runtime import INPUT
from locum.export.writing.operations import OPSET
from locum.export.writing.rounding import LEVELS

_NARROWEST = 128  # inputs or outputs. A narrower layer gains nothing.
_IMAGES_AT_ONCE, _ROWS_AT_ONCE, _DAMPING = 8, 64, 0.01


def linear_layers(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The products of a weight matrix with what comes of every token."""
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    inferred = onnx.shape_inference.infer_shapes(_without_weights(graph)).graph.value_info
    sizes = {value.name: value.type.tensor_type.shape.dim for value in inferred}
    return [
        node
        for node in graph.node
        if node.op_type == "MatMul"
        and len(shape := shapes.get(node.input[1], ())) == 2
        and min(shape) >= _NARROWEST
        and len(sizes.get(node.input[0], ())) > 2
        and sizes[node.input[0]][1].dim_value != 1
    ]


def with_int8_layers(model: onnx.ModelProto, images: Pixels) -> onnx.ModelProto:
    """In standard operators, which ONNX Runtime fuses into one kernel for each layer."""
    layers = {node.output[0]: node for node in linear_layers(model.graph)}
    moments = _second_moments(model, sorted({node.input[0] for node in layers.values()}), images)
    model = deepcopy(model)
    graph, nodes = model.graph, []
    weights = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if (result := node.output[0]) not in layers:
            nodes.append(deepcopy(node))
            continue
        given, matrix = node.input[0], weights[node.input[1]]
        evening, levels, steps = quantised(
            torch.tensor(numpy_helper.to_array(matrix)), moments[given]
        )
        matrix.CopyFrom(numpy_helper.from_array(levels.numpy(), matrix.name))
        factors, even, whole, step, zero, sums, real, own, both = (
            f"{result}/{part}"
            for part in ("factors", "even", "whole", "step", "zero", "sums", "real", "own", "both")
        )
        graph.initializer.append(numpy_helper.from_array(evening.numpy(), factors))
        graph.initializer.append(numpy_helper.from_array(steps.numpy(), own))
        nodes += [
            helper.make_node("Mul", [given, factors], [even]),
            helper.make_node("DynamicQuantizeLinear", [even], [whole, step, zero]),
            helper.make_node("MatMulInteger", [whole, matrix.name, zero], [sums]),
            helper.make_node("Cast", [sums], [real], to=onnx.TensorProto.FLOAT),
            helper.make_node("Mul", [step, own], [both]),
            helper.make_node("Mul", [real, both], [result]),
        ]
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)
    return model


def quantised(weights: Tensor, moments: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Factors, levels and steps, such that x @ weights is near (x * factors) @ levels * steps.

    `moments` is the mean of x.T @ x.
    """
    sizes = (weights / weights.abs().amax(dim=0).clamp(min=1e-30)).square().mean(dim=1).sqrt()
    factors = ((sizes + 1e-6) / (moments.diag().sqrt() + 1e-4)).sqrt()
    weights, moments = weights / factors[:, None], moments * factors * factors[:, None]
    steps = weights.abs().amax(dim=0).clamp(min=1e-30) / LEVELS
    damped = moments.double() + (_DAMPING * moments.diag().mean() + 1e-12) * torch.eye(len(moments))
    spread = torch.linalg.cholesky(damped.inverse(), upper=True).float()
    exact, spread = weights / steps, spread / spread.diag()[:, None]
    levels = torch.empty_like(exact)
    for start in range(0, len(exact), _ROWS_AT_ONCE):
        end = min(start + _ROWS_AT_ONCE, len(exact))
        for row in range(start, end):
            levels[row] = exact[row].round().clamp(-LEVELS, LEVELS)
            exact[row + 1 : end] -= spread[row, row + 1 : end, None] * (exact[row] - levels[row])
        exact[end:] -= spread[start:end, end:].T @ (exact - levels)[start:end]
    return factors, levels.to(torch.int8), steps


def _second_moments(model: onnx.ModelProto, names: list[str], images: Pixels) -> dict[str, Tensor]:
    opened = onnx.ModelProto(graph=onnx.GraphProto(output=[{"name": name} for name in names]))
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    content = model.SerializeToString() + opened.SerializeToString()  # which protobuf merges
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    moments = dict.fromkeys(names, torch.zeros(()))
    batches = -(-math.prod(images.shape[:-3]) // _IMAGES_AT_ONCE)  # A volume is many images.
    for batch in np.array_split(images, min(batches, len(images))):
        for name, values in zip(names, session.run(names, {INPUT: batch}), strict=True):
            rows = torch.from_numpy(values).flatten(0, -2)
            moments[name] = moments[name] + rows.T @ rows * (len(batch) / len(images) / len(rows))
    return moments


def _without_weights(graph: onnx.GraphProto) -> onnx.ModelProto:
    """Shapes can be inferred without them, in a fraction of the time."""
    is_large = {tensor.name: len(tensor.dims) > 1 for tensor in graph.initializer}
    weights = [
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in graph.initializer
        if is_large[tensor.name]
    ]
    small = [tensor for tensor in graph.initializer if not is_large[tensor.name]]
    bare = helper.make_graph(graph.node, "bare", [*graph.input, *weights], graph.output, small)
    return helper.make_model(bare, opset_imports=[helper.make_opsetid("", OPSET)])
