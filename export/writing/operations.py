"""The operations of torch that Locum's own networks use, each as ONNX nodes.

An operation is given the nodes so far, its result and its arguments. It returns the result's name.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnx import NodeProto, helper
from torch import Tensor
from torch.nn.utils import fuse_conv_bn_weights

OPSET = 18
_END = 2**62  # of any axis

Operand = Tensor | str | float | Sequence[int]
Operation = Callable[..., str | list[str]]


class UnknownOperationError(Exception):
    """A network does something that only torch's own exporter can write."""


class Nodes:
    """A graph as it is being written."""

    def __init__(self, prefix: str) -> None:
        self.written: list[NodeProto] = []
        self.constants: dict[str, Tensor] = {}
        self._prefix = prefix
        self._varying: dict[int, tuple[str, Tensor]] = {}  # held, so that no id is used twice

    def bind(self, tensor: Tensor, name: str) -> None:
        self._varying[id(tensor)] = name, tensor

    def varies(self, tensor: Tensor) -> bool:
        return id(tensor) in self._varying

    def name(self, operand: Operand) -> str:
        """A number becomes a float constant, and a list of numbers an integer one."""
        if isinstance(operand, str):
            return operand
        if isinstance(operand, Tensor) and self.varies(operand):
            return self._varying[id(operand)][0]
        name = f"{self._prefix}/constant{len(self.constants)}"
        value = float(operand) if isinstance(operand, int) else operand
        self.constants[name] = torch.as_tensor(value).detach().contiguous()
        return name

    def add(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        name, inputs = f"{self._prefix}/{kind}{len(self.written)}", list(map(self.name, operands))
        self.written.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name


def element_type(tensor: Tensor) -> int:
    return helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=tensor.dtype).numpy().dtype)


def _direct(kind: str) -> Operation:
    return lambda nodes, _, *operands: nodes.add(kind, *operands)


def _reduction(kind: str) -> Operation:
    def write(nodes: Nodes, _: Tensor, x: Tensor, dim: Any, keepdim: bool = False) -> str:
        return nodes.add(kind, x, torch.tensor(dim).flatten(), keepdims=keepdim)

    return write


def _same_values(nodes: Nodes, result: Tensor, x: Tensor, *_: Any, **__: Any) -> str:
    if result.dtype == x.dtype:
        return nodes.name(x)
    return nodes.add("Cast", x, to=element_type(result))


def _reshape(nodes: Nodes, result: Tensor, x: Tensor, *_: Any) -> str:
    if len(x) != 1 or len(result) != 1:
        raise UnknownOperationError("a reshape across the batch")
    return nodes.add("Reshape", x, [0, *result.shape[1:]])


def _transpose(nodes: Nodes, _: Tensor, x: Tensor, first: int, second: int) -> str:
    order = list(range(x.dim()))
    order[first], order[second] = order[second], order[first]
    return nodes.add("Transpose", x, perm=order)


def _index(nodes: Nodes, _: Tensor, x: Tensor, index: Any) -> str:
    parts, name = list(index) if isinstance(index, tuple) else [index], nodes.name(x)
    axis = 0
    for part in parts:
        if part is Ellipsis:
            axis += x.dim() - sum(other is not None for other in parts) + 1
        elif isinstance(part, int):
            name = nodes.add("Gather", name, torch.tensor(part), axis=axis)
        else:
            if part is None:
                name = nodes.add("Unsqueeze", name, [axis])
            elif isinstance(part, Tensor):
                name = nodes.add("Gather", name, part, axis=axis)
            elif part != slice(None):
                start, stop = part.start or 0, _END if part.stop is None else part.stop
                name = nodes.add("Slice", name, [start], [stop], [axis], [part.step or 1])
            axis += 1
    return name


def _unbind(nodes: Nodes, results: Sequence[Tensor], x: Tensor, dim: int = 0) -> list[str]:
    return [nodes.add("Gather", x, torch.tensor(i), axis=dim) for i in range(len(results))]


def _cat(nodes: Nodes, _: Tensor, parts: Sequence[Tensor], dim: int) -> str:
    """A constant part, such as the class token, is repeated for each image."""

    def repeated(part: Tensor) -> str:
        batch = nodes.add("Shape", next(filter(nodes.varies, parts)), end=1)
        return nodes.add("Expand", part, nodes.add("Concat", batch, part.shape[1:], axis=0))

    return nodes.add("Concat", *(p if nodes.varies(p) else repeated(p) for p in parts), axis=dim)


def _stack(nodes: Nodes, _: Tensor, parts: Sequence[Tensor], dim: int = 0) -> str:
    return nodes.add("Concat", *(nodes.add("Unsqueeze", part, [dim]) for part in parts), axis=dim)


def _pad(nodes: Nodes, _: Tensor, x: Tensor, pad: Sequence[int], mode: str, value: Any) -> str:
    axes = [-1 - axis for axis in range(len(pad) // 2)]
    return nodes.add("Pad", x, [*pad[::2], *pad[1::2]], value or 0, axes, mode=mode)


def _linear(nodes: Nodes, _: Tensor, x: Tensor, weight: Tensor, bias: Tensor) -> str:
    return nodes.add("Add", nodes.add("MatMul", x, weight.T), bias)


def _conv2d(nodes: Nodes, _: Tensor, x: Tensor, weight: Tensor, bias: Any, *layout: Any) -> str:
    strides, pads, dilations, groups = layout
    bias = torch.zeros(len(weight)) if bias is None else bias
    return nodes.add(
        "Conv", x, weight, bias, strides=strides, pads=2 * pads, dilations=dilations, group=groups
    )


def _batch_norm(
    nodes: Nodes, _: Tensor, x: Tensor, mean: Tensor, variance: Tensor, **given: Any
) -> str:
    """Folded into the convolution before it, so that int8 quantises the two as one."""
    convolution = nodes.written[-1]
    if convolution.op_type != "Conv" or convolution.name != nodes.name(x):
        raise UnknownOperationError("a batch norm that follows no convolution")
    constants, (kernel, bias) = nodes.constants, convolution.input[1:]
    norm = (mean, variance, given["eps"], given["weight"], given["bias"])
    folded = fuse_conv_bn_weights(constants[kernel], constants[bias], *norm)
    constants[kernel], constants[bias] = (tensor.detach() for tensor in folded)
    return convolution.name


def _average_pool(nodes: Nodes, result: Tensor, x: Tensor, _: Any) -> str:
    if result.shape[2:] != (1, 1):
        raise UnknownOperationError("an adaptive pool to more than one value")
    return nodes.add("GlobalAveragePool", x)


def _max_pool2d(nodes: Nodes, _: Tensor, x: Tensor, size: int, **given: Any) -> str:
    strides, pads = 2 * [given["stride"]], 4 * [given["padding"]]
    return nodes.add("MaxPool", x, kernel_shape=2 * [size], strides=strides, pads=pads)


def _layer_norm(
    nodes: Nodes, _: Tensor, x: Tensor, shape: Any, weight: Tensor, bias: Tensor, eps: float
) -> str:
    return nodes.add("LayerNormalization", x, weight, bias, axis=-len(shape), epsilon=eps)


def _gelu(nodes: Nodes, _: Tensor, x: Tensor, approximate: str = "none") -> str:
    """In the pattern that ONNX Runtime fuses into one kernel."""
    if approximate != "none":
        raise UnknownOperationError("an approximate GELU")
    gate = nodes.add("Add", nodes.add("Erf", nodes.add("Div", x, math.sqrt(2))), 1)
    return nodes.add("Mul", nodes.add("Mul", x, gate), 0.5)


def _attention(nodes: Nodes, _: Tensor, q: Tensor, k: Tensor, v: Tensor, **options: Any) -> str:
    if any(isinstance(option, Tensor) or option for option in options.values()):
        raise UnknownOperationError("attention with a mask or a scale")
    scores = nodes.add("MatMul", q, _transpose(nodes, k, k, -1, -2))
    weights = nodes.add("Softmax", nodes.add("Mul", scores, q.shape[-1] ** -0.5), axis=-1)
    return nodes.add("MatMul", weights, v)


def _normalize(nodes: Nodes, _: Tensor, x: Tensor, p: int, dim: int, eps: float, out: None) -> str:
    lengths = nodes.add(f"ReduceL{p:.0f}", x, [dim])
    return nodes.add("Div", x, nodes.add("Max", lengths, eps))


OPERATIONS: dict[str, Operation] = {
    **{name: _direct(name.title()) for name in ("add", "sub", "mul", "div", "pow", "sqrt")},
    **dict.fromkeys(["to", "float", "cpu", "contiguous", "dropout"], _same_values),
    **dict.fromkeys(["reshape", "flatten", "unflatten"], _reshape),
    "add_": _direct("Add"),
    "matmul": _direct("MatMul"),
    "maximum": _direct("Max"),
    "lt": _direct("Less"),
    "gt": _direct("Greater"),
    "__or__": _direct("Or"),
    "mean": _reduction("ReduceMean"),
    "sum": _reduction("ReduceSum"),
    "amin": _reduction("ReduceMin"),
    "logsumexp": _reduction("ReduceLogSumExp"),
    "square": lambda nodes, _, x: nodes.add("Mul", x, x),
    "clamp": lambda nodes, _, x, min: nodes.add("Max", x, min),
    "relu": lambda nodes, _, x, inplace=False: nodes.add("Relu", x),
    "softmax": lambda nodes, _, x, dim: nodes.add("Softmax", x, axis=dim),
    "permute": lambda nodes, _, x, *order: nodes.add("Transpose", x, perm=order),
    "transpose": _transpose,
    "__getitem__": _index,
    "unbind": _unbind,
    "cat": _cat,
    "stack": _stack,
    "pad": _pad,
    "linear": _linear,
    "conv2d": _conv2d,
    "batch_norm": _batch_norm,
    "adaptive_avg_pool2d": _average_pool,
    "max_pool2d": _max_pool2d,
    "layer_norm": _layer_norm,
    "gelu": _gelu,
    "scaled_dot_product_attention": _attention,
    "normalize": _normalize,
}
