"""The method's settings. No torch, so that any command can read them."""

import difflib
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

Rate = Annotated[float, Field(gt=0, le=100)]
Weight = Annotated[float, Field(ge=0, le=1e6)]
Share = Annotated[float, Field(ge=0, le=1)]
BatchSize = Annotated[int, Field(ge=4, le=1024)]
Width = Annotated[int, Field(ge=2, le=4096)]


class Record(BaseModel):
    """A frozen, validated record. An unknown key is an error that names the nearest known one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                near = difflib.get_close_matches(str(key).lower(), cls.model_fields, 1, cutoff=0)
                raise ValueError(f"unknown key {key!r}; the nearest is {near[0]!r}")
        return given


class Architecture(Record):
    backbone: Literal["resnet18", "small"] = "resnet18"
    image_size: int = Field(128, ge=32, le=1024)
    bottleneck: tuple[Width, Width, Width] = (256, 128, 64)


class TrainSettings(Record):
    """Stage 1: source training."""

    weights: str = "pretrained"
    steps: int = Field(1600, ge=1, le=10**7)
    batch_size: BatchSize = 40
    learning_rate: Rate = 2e-3
    weight_decay: Weight = 0.05
    augmentation: Literal["strong", "geometric", "none"] = "strong"
    separability: Weight = 0.05
    negatives: Weight = 0.25
    radius_quantile: Share = 0.95
    prior_power: Share = 0.25


class SapSettings(Record):
    """Stages 2 and 4: adaptation at a site."""

    steps: int = Field(200, ge=2, le=100_000)
    batch_size: BatchSize = 128
    mix: Literal["estimated", "source"] = "estimated"
    match_moments: bool = True
    head_rate: Rate = 1e-4
    adapter_rate: Rate = 1e-4
    kernel_rate: Rate = 1e-3
    alignment: Weight = 1.0
    quantizer: Weight = 1.0
    distillation: Weight = 1.0
    margin: Share = 0.5
    min_guide_images: int = Field(10, ge=5)


class RapSettings(Record):
    """Stage 3: meta-training across sites."""

    rounds: int = Field(8, ge=0, le=10_000)
    local_steps: int = Field(4, ge=1, le=1000)
    # The quantizer's penalty is zero at the first step, so one step would teach it nothing.
    inner_steps: int = Field(3, ge=2, le=50)
    batch_size: BatchSize = 48
    inner_rate: Rate = 0.03
    outer_rate: Rate = 0.003
    quantizer_step: Weight = 3.0
    drift: Weight = 1.0
    source_steps: int = Field(25, ge=0, le=100_000)
    source_rate: Rate = 5e-5
    tolerance: Share = 0.03


class LabelSettings(Record):
    """Learning from a site's few labels."""

    steps: int = Field(100, ge=1, le=100_000)
    batch_size: BatchSize = 64
    rate: Rate = 1e-2
    noise: Weight = 1.0
    replay: Weight = 0.1
