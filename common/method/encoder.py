"""The encoder: a frozen network with its own preprocessing, known by the hash of its weights."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor, nn

from locum.common.data.form import Form

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SLICES_AT_ONCE = 32
MOST_BYTES = 2 * 10**9  # of weights. With more, no ONNX file can hold the model.


class Encoder(nn.Module):
    """Turns RGB images (N, size, size, 3) in 0..255 into activations (N, *shape).

    Of volumes (N, slices, size, size, 3), it encodes each slice as it would a picture.

    No round and no site changes it, so its activations can be cached for good. It also owns the
    frozen weights that its tail computes with.
    """

    def __init__(
        self,
        network: nn.Module,
        form: Form,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
    ) -> None:
        super().__init__()
        self.network, self.form = network, form
        self.mean = nn.Buffer(255 * torch.tensor(mean))
        self.std = nn.Buffer(255 * torch.tensor(std))
        # Laid out as the images are, which spares every convolution a copy.
        self.to(memory_format=torch.channels_last).requires_grad_(False).eval()

    def forward(self, images: Tensor) -> Tensor:
        if images.dim() == 5:
            parts = images.flatten(0, 1).split(SLICES_AT_ONCE)
            return torch.cat(list(map(self, parts))).unflatten(0, images.shape[:2])
        # By whole lines of pixels, since ONNX Runtime is slow on rows of three.
        lines, size = images.to(self.mean.device).float().flatten(2), self.form.size
        lines = (lines - self.mean.repeat(size)) / self.std.repeat(size)
        return self.network(lines.reshape(-1, size, size, 3).permute(0, 3, 1, 2))

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one case's activations. A volume has those of a picture for each slice."""
        return self.form.shape[:-3] + self.picture_shape

    @cached_property
    def picture_shape(self) -> tuple[int, ...]:
        """Of one picture's activations: (tokens, width) for a transformer, and else (width,)."""
        with torch.no_grad():
            return tuple(self(torch.zeros(1, self.form.size, self.form.size, 3)).shape[1:])

    @cached_property
    def hash(self) -> str:
        """It is worked out once, so ask for it only when the weights are final."""
        return fingerprint(self)


def fingerprint(*parts: nn.Module | Mapping[str, Tensor]) -> str:
    """SHA-256 over weights and their names."""
    digest = hashlib.sha256()
    for part in parts:
        weights = part.state_dict() if isinstance(part, nn.Module) else part
        for name, tensor in sorted(weights.items()):
            digest.update(name.encode())
            digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()
