"""How to add an optional part to this installation."""

import sys
from importlib.util import find_spec

from locum.common.errors import InputError

_EXTRAS = {
    "dicom": ("highdicom", "pynetdicom", "filelock"),
    "serve": ("starlette", "uvicorn", "grpc", "open_inference", "cryptography", "psutil"),
    "train": ("torch", "timm", "onnx", "safetensors", "huggingface_hub"),
    "federation": ("torch", "flwr", "matplotlib", "psutil"),
    "simulation": ("torch", "flwr", "matplotlib", "psutil", "ray"),
}


class MissingExtraError(InputError, ImportError):
    """Python code may catch it as it would any other missing package."""


def require(extra: str | None) -> None:
    if missing := [name for name in _EXTRAS.get(extra or "", ()) if find_spec(name) is None]:
        raise MissingExtraError(
            f"This needs {missing[0]}, which is part of the '{extra}' extra. "
            f"Run: {install_command(str(extra))}"
        )


def install_command(extra: str) -> str:
    """pip keeps the Locum that it finds installed, be it from a clone, a wheel or a git URL.

    It must be this Python's pip: another would look for a package of that name in the registry.
    """
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    return f'{python} -m pip install "locum[{extra}]"'
