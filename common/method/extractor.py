"""The feature extractor E: a trunk that only source training changes, and a last stage."""

import hashlib
from collections import OrderedDict
from collections.abc import Mapping

import torch
from torch import Tensor, nn

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)


class Extractor(nn.Module):
    """RGB images (N, H, W, 3) with values in 0..255 to features (N, width).

    Only the extractor runs on an accelerator: its features come back on the CPU, where the
    rest of the method is cheap.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, trunk: nn.Module, stage: nn.Module, width: int) -> None:
        super().__init__()
        self.trunk = trunk
        self.stage = stage
        self.width = width
        self.register_buffer("mean", 255 * torch.tensor(_IMAGENET_MEAN))
        self.register_buffer("std", 255 * torch.tensor(_IMAGENET_STD))

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def early(self, images: Tensor) -> Tensor:
        """The trunk's output, which RAP leaves unchanged and so can cache."""
        normalised = (images.to(self.device).float() - self.mean) / self.std
        return self.trunk(normalised.permute(0, 3, 1, 2))

    def late(self, activations: Tensor) -> Tensor:
        maps = self.stage(activations.to(self.device, self.mean.dtype))
        return maps.to(self.mean.dtype).mean((2, 3)).cpu()

    def forward(self, images: Tensor) -> Tensor:
        return self.late(self.early(images))


def build_extractor(backbone: str, weights: Mapping[str, Tensor] | None = None) -> Extractor:
    """A backbone in evaluation mode. `weights` are under torchvision's names."""
    if backbone == "small":
        trunk = nn.Sequential(_block(3, 16, 2), _block(16, 32, 2), _block(32, 48, 2))
        return Extractor(trunk, _block(48, 64, 1), 64).eval()

    from torchvision.models import resnet18  # Seconds to import, which the demo can spare.

    network = resnet18()
    network.fc = nn.Identity()
    if weights is not None:
        network.load_state_dict({k: v for k, v in weights.items() if not k.startswith("fc.")})
    *early, (_, stage), _, _ = network.named_children()
    return Extractor(nn.Sequential(OrderedDict(early)), stage, 512).eval()


def fingerprint(module: nn.Module) -> str:
    """SHA-256 over a module's weights and their names."""
    digest = hashlib.sha256()
    for name, tensor in sorted(module.state_dict().items()):
        digest.update(name.encode())
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()


def _block(inputs: int, outputs: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())
