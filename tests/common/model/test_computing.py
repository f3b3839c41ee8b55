"""The choice of a device, with a GPU that is only pretended."""

import pytest
import torch

from locum.common.errors import InputError
from locum.common.model import computing


@pytest.fixture
def gpu(monkeypatch):
    """A list of the errors that its kernels raise."""
    errors, ones = [], torch.ones

    def on_the_gpu(*shape, device):
        for error in errors:
            raise error
        return ones(*shape)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", on_the_gpu)
    computing._computes.cache_clear()
    yield errors
    computing._computes.cache_clear()


def test_auto_takes_a_gpu_that_computes(gpu):
    assert computing.choose_device("auto").type == "cuda"


def test_a_gpu_without_kernels_is_not_taken(gpu, caplog):
    gpu.append(RuntimeError("CUDA error: no kernel image is available for execution"))
    assert computing.choose_device("auto").type == "cpu"
    assert "no kernel image" in caplog.text
    with pytest.raises(InputError, match="cuda"):
        computing.choose_device("cuda")
