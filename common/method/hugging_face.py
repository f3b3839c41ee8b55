"""An image network of the transformers library, built from its own code and never from a hub's."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from locum.common.method.settings import Definition

# These settings make the library fetch code, a kernel or a second network.
_FETCHING = ("auto_map", "_implementation", "backbone", "quantization", "kernel_config")


class TransformersError(ValueError):
    """The library has no such image network, or the weights are not all there."""


class PooledOutput(nn.Module):
    """Normalised images to (N, width): the network's own pooling, or else its first token."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images)
        if (pooled := output.get("pooler_output")) is not None:
            return pooled.flatten(1)
        states = output.last_hidden_state
        return states[:, 0] if states.dim() == 3 else states.mean((2, 3))


def from_transformers(definition: Definition, weights: Mapping[str, Tensor] | None) -> nn.Module:
    """The definition has the `model_type` as its name, and the rest of config.json as options."""
    from transformers import CONFIG_MAPPING, MODEL_MAPPING

    kind, options = definition.name, definition.options
    if kind not in CONFIG_MAPPING or CONFIG_MAPPING[kind] not in MODEL_MAPPING:
        raise TransformersError(
            f"the installed transformers has no network of the type '{kind}', and Locum runs no "
            "code from a hub"
        )
    network: Any = MODEL_MAPPING[CONFIG_MAPPING[kind]]
    holds_another = any(isinstance(v, dict) and "model_type" in v for v in options.values())
    is_wrapper = holds_another or kind.startswith("timm") or CONFIG_MAPPING[kind].sub_configs
    if is_wrapper or getattr(network, "main_input_name", None) != "pixel_values":
        raise TransformersError(f"a '{kind}' is no network that takes one image alone")
    own = {k: v for k, v in options.items() if not any(word in k for word in _FETCHING)}
    config = CONFIG_MAPPING[kind](**own | {"attn_implementation": "eager", "dtype": "float32"})
    missing: list[str] = []
    if weights is None:
        model = network(config)
    else:
        model, report = network.from_pretrained(
            None, config=config, state_dict=dict(weights), output_loading_info=True
        )
        missing = [name for name in report["missing_keys"] if not name.startswith("pooler.dense")]
    if missing:
        raise TransformersError(f"the weights lack {len(missing)} tensors, such as {min(missing)}")
    if hasattr(getattr(model, "pooler", None), "dense"):
        model.pooler = None  # No image classifier trains this layer, so it would be random.
    return PooledOutput(model.float())
