"""The feature extractor E: a frozen encoder, and then its tail."""

import hashlib
from copy import copy
from typing import Self

import torch
from torch import Tensor, nn

from locum.common.method.encoder import Encoder, fingerprint
from locum.common.method.tail import Tail


class Extractor(nn.Module):
    """Images to features (N, width). Only this part of a model runs on an accelerator."""

    def __init__(self, encoder: Encoder, tail: Tail) -> None:
        super().__init__()
        self.encoder, self.tail = encoder, tail
        self.width, self.own_width = tail.width, tail.own_width
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        return self.tail(self.encoder(images))

    @property
    def device(self) -> torch.device:
        return next(self.tail.parameters()).device

    @property
    def hash(self) -> str:
        """Of all its weights, as they are now. Guides and cached features are filed under it."""
        return hashlib.sha256((self.encoder.hash + fingerprint(self.tail)).encode()).hexdigest()

    def with_tail(self, tail: Tail) -> Self:
        """Another extractor on the same encoder, as in `with_tail(extractor.tail.copy())`."""
        other = copy(self)
        other._modules = {**self._modules, "tail": tail}
        other.width, other.own_width = tail.width, tail.own_width
        return other


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def reduced_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))
