"""Reading a checkpoint that another program wrote, without running any code in it."""

import re
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.serialization import safe_globals

from locum.common.errors import InputError

Weights = dict[str, Tensor]

# Where training scripts keep the weights, beside their optimiser's state.
_WRAPPERS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "module")
# The command line that timm saves, and all that NumPy 1 and 2 rebuild a number or an array with.
_SKIPPED = (
    *("argparse.Namespace", "builtins.bytes", "numpy.dtype", "numpy.ndarray"),
    *("numpy.core.multiarray.scalar", "numpy.core.multiarray._reconstruct"),
    *("numpy._core.multiarray.scalar", "numpy._core.multiarray._reconstruct"),
)
_ALONE = "the weights alone: torch.save(model.state_dict(), 'weights.pt')"


class _Skipped:
    """Stands in for an object that no network needs, so that its own code never runs."""

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


def read_weights(path: Path) -> Weights:
    """From a safetensors file, or from a PyTorch file that holds nothing but plain values."""
    if not path.is_file():
        raise InputError(f"{path} does not exist, or is not a file.")
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    try:
        if is_safetensors:
            return load_file(path)
        # Given a path, torch would go by its suffix.
        with path.open("rb") as file, safe_globals([(_Skipped, name) for name in _SKIPPED]):
            content = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # Both raise many kinds. Torch's advice is to run the file.
        named = re.search(r"GLOBAL ([\w.]+)", str(error))
        cause = f"holds the Python object {named[1]}" if named else "is damaged, or holds objects"
        raise InputError(
            f"{path} {cause}. Locum loads only weights and plain values, since other objects can "
            f"run code. Where the model was trained, save {_ALONE}"
        ) from None
    return unwrap(content, path)


def unwrap(content: object, origin: object) -> Weights:
    """The weights by name, wherever a training script has put them.

    An averaged copy that lies beside them is among them, with its key before each name.
    """
    if weights := _tensors_in(content):
        return weights
    raise InputError(
        f"{origin} holds no weights by name, at its top or under {', '.join(_WRAPPERS)}. "
        f"Save {_ALONE}"
    )


def averaging(name: str) -> int:
    """How often a name says that its weights are a moving average (EMA)."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return sum(word.lower() in ("ema", "averaged", "swa") for word in words)


def _tensors_in(content: object) -> Weights:
    if not isinstance(content, Mapping):
        return {}
    own = {str(k): v.detach().cpu() for k, v in content.items() if isinstance(v, Tensor)}
    weights = next(filter(None, (_tensors_in(content.get(key)) for key in _WRAPPERS)), own)
    for key in (key for key in content if averaging(str(key))):
        weights |= {f"{key}.{name}": values for name, values in _tensors_in(content[key]).items()}
    return weights
