"""The Open Inference Protocol (KServe v2), apart from its two transports."""

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from locum.common.data.errors import ImageError
from locum.common.data.form import Form
from locum.common.data.images import Content, Pixels, read_image
from locum.common.data.limits import MAX_FILE_BYTES, MAX_SLICES
from locum.common.web.access import RefusalError
from locum.export.predictor import Predictor
from locum.export.runtime import INPUT
from locum.export.service.live import LiveModel
from locum.export.service.memory import BUDGET

MAX_REQUEST_BYTES = 64 * 2**20
MAX_BATCH = 64
FILES = "files"  # the other input: whole image files, which Locum's own reader then opens


@dataclass(frozen=True)
class Input:
    name: str
    datatype: str
    shape: Sequence[int]
    # Raw bytes, or a list of files. It is called only once the shape is known to be right.
    read: Callable[[], bytes | Sequence[bytes]]


@dataclass(frozen=True)
class Output:
    name: str
    values: NDArray[Any]

    @property
    def header(self) -> dict[str, Any]:
        datatype = {"f": "FP32", "b": "BOOL", "U": "BYTES"}[self.values.dtype.kind]
        return {"name": self.name, "datatype": datatype, "shape": list(self.values.shape)}

    @property
    def listed(self) -> list[Any]:
        """For JSON, which has null and no NaN."""
        values = self.values.ravel().tolist()
        return [None if isinstance(v, float) and not math.isfinite(v) else v for v in values]

    @property
    def raw(self) -> bytes:
        if self.values.dtype.kind != "U":
            return self.values.astype(self.values.dtype.newbyteorder("<")).tobytes()
        texts = [text.encode() for text in self.values.tolist()]
        return b"".join(struct.pack("<I", len(text)) + text for text in texts)


def max_request_bytes(predictor: Predictor) -> int:
    """A series of CT slices alone is often larger than a whole batch of pictures."""
    return MAX_FILE_BYTES if predictor.manifest.volumes else MAX_REQUEST_BYTES


def find_model(live: LiveModel, name: str, wanted_version: str) -> Predictor:
    predictor = live.predictor
    if name != live.name or wanted_version not in ("", predictor.version):
        served = f"'{live.name}', version {predictor.version}"
        raise RefusalError(f"The only model here is {served}.", HTTPStatus.NOT_FOUND)
    return predictor


def server_metadata() -> dict[str, Any]:
    return {"name": "locum", "version": version("locum"), "extensions": ["binary_tensor_data"]}


def model_metadata(name: str, predictor: Predictor) -> dict[str, Any]:
    form, texts = predictor.manifest.form, ("prediction", "flag", "alerts")
    count = len(predictor.classes)
    findings = [
        {"name": "present", "datatype": "BOOL", "shape": [-1, count]},
        {"name": "thresholds", "datatype": "FP32", "shape": [count]},
    ]
    return {
        "name": name,
        "versions": [predictor.version],
        "platform": "onnx_onnxv1",
        "inputs": [
            {"name": INPUT, "datatype": "UINT8", "shape": [-1, *form.shape]},
            {"name": FILES, "datatype": "BYTES", "shape": [-1]},
        ],
        "outputs": [
            {"name": "probabilities", "datatype": "FP32", "shape": [-1, count]},
            {"name": "distance", "datatype": "FP32", "shape": [-1]},
            *({"name": text, "datatype": "BYTES", "shape": [-1]} for text in texts),
            {"name": "classes", "datatype": "BYTES", "shape": [count]},
            {"name": "foreign", "datatype": "BOOL", "shape": [-1]},
            *(findings if predictor.manifest.findings else []),
        ],
    }


def infer(predictor: Predictor, inputs: Sequence[Input], wanted: Sequence[str]) -> list[Output]:
    """The outputs that are `wanted`, or all of them."""
    if len(inputs) != 1:
        raise RefusalError(f"Send one input: either '{INPUT}' or '{FILES}'.")
    # One at a time, so that memory stays flat and no image depends on its batch.
    runs = [predictor.run(image[None]) for image in _images(inputs[0], predictor)]
    probabilities, distances = (np.concatenate(parts) for parts in zip(*runs, strict=True))
    results = [
        predictor.interpret(Path(), p, d) for p, d in zip(probabilities, distances, strict=True)
    ]
    foreign = np.array([result.foreign for result in results])
    probabilities = predictor.manifest.reported(probabilities)
    probabilities[foreign] = np.nan
    values = {
        "probabilities": probabilities,
        "distance": distances,
        "prediction": np.array([result.prediction for result in results]),
        "flag": np.array([result.flag or "" for result in results]),
        "alerts": np.array(["; ".join(result.alerts) for result in results]),
        "classes": np.array(predictor.classes),
        "foreign": foreign,
    }
    if thresholds := predictor.thresholds:
        values["present"] = np.array([[name in r.findings for name in thresholds] for r in results])
        values["thresholds"] = np.array(list(thresholds.values()), np.float32)
    if odd := [name for name in wanted if name not in values]:
        raise RefusalError(f"There is no output '{odd[0]}', only {', '.join(values)}.")
    return [Output(name, values[name]) for name in dict.fromkeys(wanted) or values]


def _images(given: Input, predictor: Predictor) -> Sequence[Pixels] | Pixels:
    form, shape = predictor.manifest.form, list(given.shape)
    if not (shape and 1 <= shape[0] <= MAX_BATCH):
        raise RefusalError(f"A batch holds 1 to {MAX_BATCH} images.")
    if (given.name, given.datatype, shape[1:]) == (INPUT, "UINT8", list(form.shape)):
        content = given.read()
        if not isinstance(content, bytes) or len(content) != math.prod(shape):
            raise RefusalError(f"The data does not fill the shape {shape}.")
        return np.frombuffer(content, np.uint8).reshape(shape)
    is_series = form.volumes and len(shape) == 2 and 1 < shape[1] <= MAX_SLICES
    if (given.name, given.datatype) == (FILES, "BYTES") and (is_series or shape[1:] in ([], [1])):
        content, count = given.read(), math.prod(shape)
        files = unpack(content, count) if isinstance(content, bytes) else list(content)
        if len(files) != count:
            raise RefusalError(f"The data does not fill the shape {shape}.")
        starts = range(0, count, count // shape[0])
        cases = (files[at : at + starts.step] if is_series else files[at] for at in starts)
        return [_read(number, case, form) for number, case in enumerate(cases, 1)]
    raise RefusalError(
        f"Send '{INPUT}' as UINT8 [N, {', '.join(map(str, form.shape))}], or '{FILES}' as BYTES "
        f"[N]{', and DICOM series as [N, slices]' if form.volumes else ''}."
    )


def _read(number: int, content: Content, form: Form) -> Pixels:
    try:
        with BUDGET.decoding(content):
            return read_image(Path(f"file {number}"), form, content)
    except ImageError as error:
        raise RefusalError(f"{error}.") from error


def unpack(raw: bytes, most: int) -> list[bytes]:
    """Files that each follow their length, in four bytes. It stops at one more than `most`."""
    files: list[bytes] = []
    start = 0
    while start < len(raw) and len(files) <= most:
        end = start + 4 + int.from_bytes(raw[start : start + 4], "little")
        if end > len(raw):
            raise RefusalError("A BYTES element is cut short.")
        files.append(raw[start + 4 : end])
        start = end
    return files
