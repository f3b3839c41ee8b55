"""On which device a network runs, and on how many images at a time."""

import logging
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.errors import InputError
from locum.common.system.progress import track

log = logging.getLogger(__name__)

INFERENCE_BATCH = 32


@torch.no_grad()
def in_batches(function: Callable[[Tensor], Tensor], rows: Tensor, title: str = "") -> Tensor:
    """With a `title`, long work shows its progress."""
    batches = rows.split(INFERENCE_BATCH)
    shown = track(batches, title, len(batches), "batch") if title else batches
    return torch.cat([function(batch).cpu() for batch in shown])


def choose_device(name: str = "auto") -> torch.device:
    """'auto' is CUDA where PyTorch can compute on it."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() and _computes("cuda") else "cpu"
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise InputError(f"'{name}' is not a device. Use auto, cpu, cuda or cuda:N.")
    if kind == "cuda":
        if int(index or 0) >= torch.cuda.device_count():
            raise InputError(f"PyTorch finds no device '{name}' here. Use --device cpu.")
        if not _computes(name):
            raise InputError(f"PyTorch cannot compute on '{name}'. Use --device cpu.")
        # TF32 would make features differ from those that the exported model computes.
        torch.backends.cudnn.allow_tf32 = False
    return torch.device(name)


@cache
def _computes(device: str) -> bool:
    """PyTorch also calls a GPU available that is too old or too new for its kernels, or is full."""
    try:
        ones = torch.ones(1, 1, 2, 2, device=device)
        functional.conv2d(ones @ ones, ones).item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        log.warning("Locum leaves the GPU alone: %s", str(error).partition("\n")[0])
        return False
    return True
