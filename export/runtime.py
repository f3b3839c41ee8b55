"""An ONNX graph under ONNX Runtime."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from locum.common.data.images import Pixels
from locum.common.errors import InputError

INPUT = "images"
OUTPUTS = ("probabilities", "distance")

_CPU = "CPUExecutionProvider"


class Outputs(NamedTuple):
    probabilities: NDArray[np.float32]  # (N, classes)
    distances: NDArray[np.float32]  # (N,), above 1 for an image that is unlike the guides


class Runtime:
    """Each call runs in its caller's thread: one image to a thread beats many threads to one."""

    def __init__(self, content: bytes, origin: Path, provider: str | None = None) -> None:
        onnxruntime.disable_telemetry_events()  # for the builds that log to Windows
        chosen, options = _find_provider(provider or _CPU), onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        try:
            self._session = onnxruntime.InferenceSession(content, options, providers=[chosen])
        except Exception as error:  # ONNX Runtime's errors have no narrower base class.
            raise InputError(
                f"{origin} is not a whole ONNX model. `locum export` makes one from a bundle."
            ) from error
        if chosen not in self._session.get_providers():
            raise InputError(f"ONNX Runtime could not start {chosen}. Check its drivers.")
        about = self._session.get_modelmeta()
        self.metadata: dict[str, str] = about.custom_metadata_map
        self.producer: str = about.producer_name
        self._arguments = content, origin, provider  # The session keeps the bytes anyway.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def run(self, images: Pixels) -> Outputs:
        return Outputs(*self._session.run(list(OUTPUTS), {INPUT: images}))


def _find_provider(name: str) -> str:
    def short(provider: str) -> str:
        return provider.lower().removesuffix("executionprovider")

    # Azure's provider sends its input to a remote service.
    available = {short(p): p for p in onnxruntime.get_available_providers() if short(p) != "azure"}
    if short(name) not in available:
        raise InputError(
            f"This ONNX Runtime has no provider '{name}', only {', '.join(available)}. Others come "
            "with its other builds, such as onnxruntime-gpu."
        )
    return available[short(name)]
