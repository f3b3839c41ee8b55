"""An int8 model, calibrated on some of a site's images and checked on the others."""

import logging
import math
import tempfile
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper
from onnxruntime import quantization

from locum.common.data.errors import ImageError
from locum.common.data.form import Form
from locum.common.data.images import ImageLike, Pixels, read_images
from locum.common.data.threads import map_in_order
from locum.common.errors import InputError, LocumError
from locum.common.model.manifest import Agreement, Manifest
from locum.common.system.progress import track
from locum.export.runtime import INPUT, Runtime
from locum.export.writing.int8_linear import linear_layers, with_int8_layers
from locum.export.writing.rounding import round_kernels

log = logging.getLogger(__name__)

MIN_IMAGES, MAX_IMAGES, _CALIBRATION_IMAGES = 60, 1200, 96
MIN_AGREEMENT, MIN_CLASS_AGREEMENT = 97.0, 90.0  # per cent
_MIN_CONVOLUTIONAL_SHARE = 0.1  # of the weights


def read_sample(paths: Sequence[ImageLike], form: Form) -> tuple[Pixels, list[ImageError]]:
    """Distinct images in a shuffled order, so that no copy is both calibrated and checked on."""
    most = max(2 * MIN_IMAGES, MAX_IMAGES // math.prod(form.shape[:-3]))  # fewer of volumes
    chosen = [paths[i] for i in np.random.default_rng(0).permutation(len(paths))[:most]]
    distinct, unreadable = {}, []
    for image in track(read_images(chosen, form), "Reading", len(chosen)):
        if isinstance(image, ImageError):
            log.warning("Left out %s", image)
            unreadable.append(image)
        else:
            distinct[hash(image.tobytes())] = image
    if len(distinct) < MIN_IMAGES:
        raise InputError(f"int8 needs {MIN_IMAGES} distinct images, and found {len(distinct)}.")
    return np.stack(list(distinct.values())), unreadable


def quantise(
    model: onnx.ModelProto, manifest: Manifest, images: Pixels
) -> tuple[onnx.ModelProto, Agreement]:
    count = min(_CALIBRATION_IMAGES, len(images) // 3)
    quantised = convert(model, images[:count])
    before, after = (_probabilities(m, images[count:]) for m in (model, quantised))
    decide = manifest.decide
    agreement = check_agreement(decide(before), decide(after), manifest.classes)
    for name in manifest.alerts:
        raised = [
            new for old, new in zip(before, after, strict=True) if name in manifest.alerting(old)
        ]
        if _is_ruined(np.array([name in manifest.alerting(row) for row in raised], bool)):
            raise LocumError(f"The int8 model loses alerts for {name}. Export without --int8.")
    return quantised, agreement


def _is_ruined(kept: NDArray[np.bool_]) -> bool:
    """Of few images, two close calls may be lost, which says little."""
    return (~kept).sum() > 2 and 100 * kept.mean() < MIN_CLASS_AGREEMENT


def check_agreement(before: NDArray[Any], after: NDArray[Any], classes: Sequence[str]) -> Agreement:
    """Of each image's class, or of all its calls of findings."""
    same = before == after
    members = {
        name: kept
        for i, name in enumerate(classes)
        if len(kept := same[before == i] if same.ndim == 1 else same[before[:, i], i])
    }
    agreement = Agreement(
        images=len(same),
        overall=100 * same.mean(),
        by_class={name: 100 * kept.mean() for name, kept in members.items()},
    )
    short = [
        f"{agreement.by_class[name]:.0f}% of the {len(kept)} that fp32 calls {name}"
        for name, kept in members.items()
        if _is_ruined(kept)
    ]
    if short or agreement.overall < MIN_AGREEMENT:
        found = ", and on ".join([f"{agreement.overall:.1f}% of {len(same)} images", *short])
        raise LocumError(
            f"The int8 model agrees with fp32 on {found}. It needs {MIN_AGREEMENT:.0f}%, and "
            f"{MIN_CLASS_AGREEMENT:.0f}% in each class, so it was not kept. Export without --int8."
        )
    return agreement


class _Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, images: Pixels) -> None:
        self._images = iter(images)

    def get_next(self) -> dict[str, Pixels] | None:
        image = next(self._images, None)
        return None if image is None else {INPUT: image[None]}


def convert(model: onnx.ModelProto, images: Pixels) -> onnx.ModelProto:
    """The extractor's large layers alone. The head is cheap, and decides close calls."""
    is_convolutional = _convolutional_share(model.graph) >= _MIN_CONVOLUTIONAL_SHARE
    if linear_layers(model.graph):
        model = with_int8_layers(model, images)
        return _with_int8_convolutions(model, images) if is_convolutional else model
    return _with_int8_convolutions(model, images)


def _with_int8_convolutions(model: onnx.ModelProto, images: Pixels) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as scratch:
        given, out = Path(scratch, "fp32.onnx"), Path(scratch, "int8.onnx")
        onnx.save(_with_rounded_weights(model), given)
        logging.disable(logging.WARNING)  # The quantiser advises through the root logger.
        try:
            quantization.quantize_static(
                *(given, out, _Calibration(images)),
                quant_format=quantization.QuantFormat.QDQ,
                nodes_to_quantize=_convolutional(model.graph),
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
                per_channel=True,
                # Without VNNI, pairs of products are summed in 16 bits, which 7-bit weights fit.
                reduce_range=True,
            )
        finally:
            logging.disable(logging.NOTSET)
        return onnx.load(out)


def _with_rounded_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """On the quantiser's own grid, so that it has nothing left to round."""
    model = deepcopy(model)
    for tensor in _kernels(model.graph):
        rounded = round_kernels(numpy_helper.to_array(tensor))
        tensor.CopyFrom(numpy_helper.from_array(rounded, tensor.name))
    return model


def _kernels(graph: onnx.GraphProto) -> list[onnx.TensorProto]:
    names = {node.input[1] for node in graph.node if node.op_type == "Conv"}
    return [tensor for tensor in graph.initializer if tensor.name in names]


def _convolutional_share(graph: onnx.GraphProto) -> float:
    part, whole = (
        sum(math.prod(t.dims) for t in ts) for ts in (_kernels(graph), graph.initializer)
    )
    return part / whole


def _convolutional(graph: onnx.GraphProto) -> list[str]:
    """The convolutions, and the steps that join them."""
    names, reached = [], set[str]()
    for node in graph.node:
        joins = node.op_type in ("Relu", "MaxPool", "Add") and reached.issuperset(node.input)
        if node.op_type == "Conv" or joins:
            names.append(node.name)
            reached.update(node.output)
    return names


def _probabilities(model: onnx.ModelProto, images: Pixels) -> NDArray[np.float32]:
    runtime = Runtime(model.SerializeToString(), Path("the model"))
    rows = map_in_order(lambda image: runtime.run(image[None]).probabilities[0], images)
    return np.stack(list(track(rows, "Checking", len(images))))
