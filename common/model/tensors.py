"""Named tensors, as files and messages hold them."""

import json
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import Tensor, nn

from locum.common.config import R, parse_stored
from locum.common.errors import InputError
from locum.common.method.findings import guides_type
from locum.common.method.guides import SiteGuides, SourceGuides
from locum.common.method.linear import Linear
from locum.common.method.questions import Questions
from locum.common.method.statistics import ClassMeans, Statistics
from locum.common.model.manifest import MANIFEST_KEY
from locum.common.record import Record
from locum.common.system.files import write_file
from locum.common.system.parts import is_in_parts, own_bytes, read_whole, write_in_parts

Tensors = dict[str, Tensor]
M = TypeVar("M", bound=nn.Module)

_LONGEST_INDEX = 2**22  # bytes


class TensorError(ValueError):
    """Tensors are not the ones that the model calls for."""


def nest(groups: Mapping[str, Mapping[str, Tensor]]) -> Tensors:
    """{'a': {'b': x}} to {'a/b': x}."""
    return {f"{group}/{k}": v for group, members in groups.items() for k, v in members.items()}


def unnest(tensors: Mapping[str, Tensor]) -> dict[str, Tensors]:
    groups: dict[str, Tensors] = {}
    for key, tensor in tensors.items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = tensor
    return groups


def as_arrays(tensors: Mapping[str, Tensor]) -> dict[str, NDArray[Any]]:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def from_arrays(arrays: Mapping[str, NDArray[Any]]) -> Tensors:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def serialise(tensors: Mapping[str, Tensor], header: Record | None = None) -> bytes:
    copies = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    return save(copies, {MANIFEST_KEY: header.model_dump_json()} if header else None)


def write_tensors(
    path: Path, header: Record, tensors: Mapping[str, Tensor], parts: Path | None = None
) -> None:
    """With a folder of `parts`, the large tensors go there, and other files may share them."""
    content = serialise(tensors, header)
    if parts is None:
        write_file(path, content)
    else:
        index, arrays = _index(content), as_arrays(tensors)
        names = sorted(arrays, key=lambda name: index[name]["data_offsets"])
        write_in_parts(path, content, (arrays[name] for name in names), parts)


def read_tensors(path: Path, kind: type[R]) -> tuple[R, Tensors]:
    if not path.is_file():
        raise InputError(f"{path} does not exist, or is not a file.")
    try:
        if is_in_parts(path):
            tensors = load(content := read_whole(path))
            return parse_stored(kind, _index(content)["__metadata__"][MANIFEST_KEY], path), tensors
        with safe_open(path, "pt") as file:
            header = parse_stored(kind, (file.metadata() or {}).get(MANIFEST_KEY, ""), path)
            # Cloned, so that nothing depends on the file once it is closed.
            return header, {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, KeyError) as error:
        raise InputError(f"{path} is not a whole safetensors file ({error}).") from error


def read_header(path: Path, kind: type[R]) -> R:
    """Without reading any tensor."""
    try:
        with own_bytes(path) as file:
            text = _index(file.read(_LONGEST_INDEX))["__metadata__"][MANIFEST_KEY]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a whole safetensors file ({error}).") from error
    return parse_stored(kind, text, path)


def _index(content: bytes) -> dict[str, Any]:
    """The table at the start of a safetensors file."""
    return json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])


def check_like(given: Mapping[str, Tensor], model: Mapping[str, Tensor], what: str) -> None:
    """Demand the model's names, shapes and types, and finite values."""
    if given.keys() != model.keys():
        raise TensorError(f"{what}: tensors are missing or unexpected")
    for name, tensor in given.items():
        if (tensor.shape, tensor.dtype) != (model[name].shape, model[name].dtype):
            raise TensorError(f"{what}: {name} has the wrong shape or type")
        if not tensor.isfinite().all():
            raise TensorError(f"{what}: {name} holds NaN or infinity")


def with_weights(module: M, weights: Mapping[str, Tensor], what: str) -> M:
    """A copy of a module that holds the given weights."""
    check_like(weights, module.state_dict(), what)
    copy = deepcopy(module)
    copy.load_state_dict(weights)
    return copy


def guide_tensors(guides: SourceGuides | SiteGuides) -> Tensors:
    """The guides' fields. Their extractor's hash is one of them, as 32 bytes."""
    values = {field.name: getattr(guides, field.name) for field in fields(guides)}
    digest = torch.tensor(list(bytes.fromhex(guides.extractor)), dtype=torch.uint8)
    return {**values, "extractor": digest}


def source_guides_from(
    tensors: Mapping[str, Tensor], classes: int, width: int, findings: bool = False
) -> SourceGuides:
    shapes = {"counts": (classes,), "means": (classes, width), "cholesky": (width, width)}
    extractor, values = _guide_fields(tensors, {**shapes, "radius": ()})
    return guides_type(findings)(extractor, **values)


def site_guides_from(tensors: Mapping[str, Tensor], classes: int, width: int) -> SiteGuides:
    shapes = {"counts": (classes,), "means": (classes, width), "variances": (classes, width)}
    extractor, values = _guide_fields(tensors, shapes)
    if (values["variances"] < 0).any() or (values["counts"] < 0).any():
        raise TensorError("guides: a count or a variance is negative")
    return SiteGuides(extractor, **values)


def linear_from(tensors: Mapping[str, Tensor], classes: int, width: int) -> Linear:
    check_like(tensors, vars(Linear.zero(width, classes)), "the linear term")
    return Linear(**tensors)


def statistics_tensors(statistics: Statistics) -> Tensors:
    """The classes' names go in the header."""
    return {"flat": statistics.flat().float()}


def statistics_from(
    tensors: Mapping[str, Tensor], classes: Sequence[str], width: int, questions: Questions
) -> Statistics:
    length = Statistics.flat_length(len(classes), width, questions)
    check_like(tensors, {"flat": torch.empty(length)}, "the statistics")
    if len(set(classes)) < len(classes):
        raise TensorError("the statistics: a class is repeated")
    return Statistics.from_flat(tensors["flat"], classes, width, questions)


def class_means_tensors(means: ClassMeans) -> Tensors:
    """In the mapping's order. The names go in the header."""
    if not means:
        return {}
    counts, rows = zip(*means.values(), strict=True)
    return {"counts": torch.tensor(counts), "means": torch.stack(rows)}


def class_means_from(
    names: Collection[str], tensors: Mapping[str, Tensor], width: int
) -> ClassMeans:
    model = class_means_tensors(dict.fromkeys(names, (0, torch.zeros(width))))
    check_like(tensors, model, "new classes")
    if len(set(names)) < len(names) or (names and tensors["counts"].min() < 0):
        raise TensorError("new classes: a name is repeated, or a count is negative")
    return {n: (int(tensors["counts"][row]), tensors["means"][row]) for row, n in enumerate(names)}


def _guide_fields(
    tensors: Mapping[str, Tensor], shapes: Mapping[str, tuple[int, ...]]
) -> tuple[str, Tensors]:
    model = {name: torch.empty(shape) for name, shape in shapes.items()}
    check_like(tensors, {**model, "extractor": torch.empty(32, dtype=torch.uint8)}, "guides")
    return bytes(tensors["extractor"].tolist()).hex(), {name: tensors[name] for name in shapes}
