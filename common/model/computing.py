"""On which device a network runs, and on how many images at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

from locum.common.errors import InputError
from locum.common.system.progress import track

INFERENCE_BATCH = 32


@torch.no_grad()
def in_batches(function: Callable[[Tensor], Tensor], rows: Tensor, title: str = "") -> Tensor:
    """With a `title`, long work shows its progress."""
    batches = rows.split(INFERENCE_BATCH)
    shown = track(batches, title, len(batches), "batch") if title else batches
    return torch.cat([function(batch).cpu() for batch in shown])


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
