"""A bundle as one network, from pixels to calibrated probabilities."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from locum.common.data.images import Pixels
from locum.common.model.bundle import Bundle

_FOREIGN = 9.0  # the distance given to an image that holds no picture
# The variance of a blank image in grey levels, and the share of it that lies between neighbouring
# pixels in noise. In photographs that share is under a fifth.
_BLANK, _NOISE = 1.0, 0.6


class Network(nn.Module):
    """What `locum export` writes, and what the ONNX file is checked against."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__()
        self.extractor = bundle.travelling().extractor
        self.classifier = bundle.classifier()
        self._checks_pixels = bundle.CHECKS_PIXELS
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.from_features(images, self.extractor(images))

    def from_features(self, images: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        probabilities, distances = self.classifier(features)
        if self._checks_pixels:
            distances = distances.maximum(_FOREIGN * holds_no_picture(images))
        return probabilities, distances


@torch.no_grad()
def outputs_of(
    bundle: Bundle, pieces: Iterable[Tensor], is_blank: Sequence[bool] | Tensor = ()
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """What its `Network` gives, from pieces of features, and from `holds_no_picture` if known."""
    outputs = zip(*map(bundle.classifier(), pieces), strict=True)
    probabilities, distances = map(torch.cat, outputs)
    if bundle.CHECKS_PIXELS and len(is_blank):
        distances = distances.maximum(_FOREIGN * torch.as_tensor(is_blank))
    return probabilities.numpy(), distances.numpy()


def holds_no_picture(images: Tensor) -> Tensor:
    """1 for a blank or a noisy image. Its features say nothing, and may lie inside any class."""
    green = images[..., 1].float()
    if green.dim() == 4:  # A volume's slices are judged as one tall picture.
        green = green.flatten(1, 2)
    variance = (green - green.mean(dim=(1, 2), keepdim=True)).square().mean(dim=(1, 2))
    roughness = (green[:, 1:] - green[:, :-1]).square().mean(dim=(1, 2)) / 2
    return ((variance < _BLANK) | (roughness > _NOISE * variance)).float()


class BundleRunner:
    """A bundle behind the interface of the workstation's Predictor."""

    def __init__(self, bundle: Bundle) -> None:
        self.manifest = bundle.manifest
        self._network = Network(bundle)

    def run(self, images: Pixels) -> tuple[NDArray[np.float32], ...]:
        return self.run_sharing(images, {})

    @torch.no_grad()
    def run_sharing(
        self, images: Pixels, activations: dict[object, Tensor]
    ) -> tuple[NDArray[np.float32], ...]:
        """`activations` holds what each encoder has made of these images, so none runs twice."""
        extractor, batch = self._network.extractor, torch.tensor(images)
        if (key := (extractor.encoder.hash, extractor.encoder.form)) not in activations:
            activations[key] = extractor.encoder(batch)
        outputs = self._network.from_features(batch, extractor.tail(activations[key]))
        return tuple(output.numpy() for output in outputs)
