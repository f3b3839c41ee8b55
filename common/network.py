"""A bundle as one network, from pixels to calibrated probabilities."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from locum.common.bundle import Bundle
from locum.common.data.images import Pixels
from locum.common.errors import InputError
from locum.common.method.calibration import posterior_logits

INFERENCE_BATCH = 32


class Network(nn.Module):
    """What `locum export` writes, and what the ONNX file is checked against."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__()
        self.extractor = bundle.extractor
        self.adapter = bundle.adapter
        self.head = bundle.head
        self.temperature = bundle.manifest.calibration.temperature
        self.prior = nn.Buffer(torch.tensor(bundle.manifest.calibration.prior))
        self.whitening = nn.Buffer(bundle.guides.whitening / bundle.guides.radius.clamp(min=1e-6))
        self.centres = nn.Buffer(bundle.guides.means @ self.whitening)
        self.eval()

    def probabilities(self, features: Tensor) -> Tensor:
        logits = self.head(self.adapter(features) if self.adapter else features).class_logits
        return posterior_logits(logits, self.temperature, self.prior).softmax(dim=1)

    def distance(self, features: Tensor) -> Tensor:
        """To the nearest source guide, in units of the guides' radius."""
        # Not through the adapter's residual, which labels can train to carry images far away.
        moved = self.adapter.transport(features) if self.adapter else features
        offsets = (moved @ self.whitening)[:, None] - self.centres
        return offsets.square().sum(dim=2).amin(dim=1).sqrt()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.extractor(images)
        return self.probabilities(features), self.distance(features)


class BundleRunner:
    """A bundle behind the interface of the workstation's Predictor."""

    def __init__(self, bundle: Bundle) -> None:
        self.manifest = bundle.manifest
        self._network = Network(bundle)

    @torch.no_grad()
    def run(self, images: Pixels) -> tuple[NDArray[np.float32], ...]:
        return tuple(output.numpy() for output in self._network(torch.tensor(images)))


@torch.no_grad()
def in_batches(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    return torch.cat([function(batch).cpu() for batch in rows.split(INFERENCE_BATCH)])


def choose_device(name: str = "auto") -> torch.device:
    """'auto' is CUDA when it is present."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise InputError(f"'{name}' is not a device. Use auto, cpu, cuda or cuda:N.")
    if kind == "cuda":
        if int(index or 0) >= torch.cuda.device_count():
            raise InputError(f"PyTorch finds no device '{name}' here. Use --device cpu.")
        # TF32 would make features differ from those that the exported model computes.
        torch.backends.cudnn.allow_tf32 = False
    return torch.device(name)
