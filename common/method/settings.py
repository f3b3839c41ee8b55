"""The method's settings. No torch, so that any command can read them."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from locum.common.data.form import Form, Framing
from locum.common.record import Record

Rate = Annotated[float, Field(gt=0, le=100)]
Weight = Annotated[float, Field(ge=0, le=1e6)]
Share = Annotated[float, Field(ge=0, le=1)]
Width = Annotated[int, Field(ge=2, le=4096)]

# No other spelling: timm would fetch a name such as 'hf-hub:...', which a bundle must not cause.
NetworkName = Annotated[str, Field(pattern=r"^(facebook/dinov2-small|(timm/)?[\w.-]{1,100})$")]
ImageSize = Annotated[int, Field(ge=32, le=1024)]
Augmentation = Literal["strong", "geometric", "radiograph", "none"]
Pooling = Literal["class", "centre", "mean"]
Library = Literal["timm", "torchvision"]

DINOV2 = "facebook/dinov2-small"
_DINOV2_SIZE, _OTHER_SIZE = 126, 128  # DINOv2 cuts an image into patches of 14 pixels.


class Imported(Record):
    """Where a classifier that was trained elsewhere comes from, and how its pictures are cut."""

    library: Library
    """The library that defines its network."""
    framing: Framing
    """How a picture is scaled before its centre is cut out."""


class Architecture(Record):
    """The networks that turn an image into features."""

    backbone: NetworkName = DINOV2
    """The pretrained network: facebook/dinov2-small, resnet18, small, or any model of timm."""
    features: tuple[Pooling, ...] | None = Field(None, min_length=1, max_length=3)
    """Which of DINOv2's outputs to use. By default the source's validation images choose."""
    companion: NetworkName | None = None
    """A second, frozen network beside the backbone."""
    image_size: ImageSize = _DINOV2_SIZE
    """The side in pixels to which every image is stretched. For other backbones it is 128."""
    backbone_size: ImageSize | None = None
    """A smaller side for the backbone alone, where the companion needs a large one."""
    volumes: bool = False
    """Whether the images are NIfTI volumes, each read as a sheet of slices."""
    bottleneck: tuple[Width, Width, Width] = (256, 128, 64)
    """The widths of the head's three hidden layers."""
    imported: Imported | None = None
    """Only `locum import` sets this."""

    @model_validator(mode="before")
    @classmethod
    def _size_by_backbone(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("backbone", DINOV2) != DINOV2:
            if given.get("features"):
                raise ValueError(f"only {DINOV2} has features to choose from")
            return {"image_size": _OTHER_SIZE, **given}
        return given

    @property
    def form(self) -> Form:
        return Form(self.image_size, self.volumes, self.imported.framing if self.imported else None)


class TrainSettings(Record):
    """Training the source model."""

    weights: str = "pretrained"
    """The backbone's first weights: pretrained, none, or the path of a safetensors file."""
    companion_weights: str = "pretrained"
    """The same for the companion."""
    steps: int = Field(1600, ge=1, le=10**7)
    """The number of batches to learn from."""
    batch_size: int = Field(40, ge=4, le=1024)
    """The images in a batch, with the classes in equal shares."""
    learning_rate: Rate = 2e-3
    """The highest rate for the head and the extractor's last stage."""
    trunk_rate: Weight | None = None
    """The same for the rest of the backbone. 0 freezes it, which is the default for DINOv2."""
    augmentation: Augmentation = "strong"
    """How other cameras are simulated: strong (photos and stained microscopy), geometric (colour
    is left alone), radiograph (nothing is mirrored or coloured) or none."""
    head_share: float = Field(0.1, gt=0, le=1)
    """The head's share of the evidence. The rest is the guides'. CLKM has the head alone."""
    titles: dict[str, str] = {}
    """Readable names, by class."""
    alerts: dict[str, Annotated[float, Field(gt=0, le=1)]] | None = None
    """The sensitivity of each critical class's alert. By default melanoma has one, at 0.9."""


class SapSettings(Record):
    """SAP, the semantic adaptation phase: adapting at a site."""

    method: Literal["locum", "clkm"] = "locum"
    """With clkm, as published, unlabelled images train the head and leave the guides alone."""
    steps: int = Field(40, ge=0, le=100_000)
    """The steps that train the head."""
    head_rate: Rate = 2e-5
    """Their learning rate."""
    kernel: Literal["adaptive", "fixed"] = "adaptive"
    """Whether the kernel that compares a site with the source is learned, as in CLKM's AK-MMD."""
    quantizer: Weight = 1.0
    """The weight of the quantizer's penalty on forgetting earlier sites."""
    min_guide_images: int = Field(10, ge=5)
    """The fewest images of a class that a site may summarise for others."""


class RapSettings(Record):
    """RAP, the representation adaptation phase: training the extractor across sites."""

    rounds: int = Field(4, ge=0, le=10_000)
    """The number of rounds. With 0, sites start from the source model."""
    local_steps: int = Field(4, ge=1, le=1000)
    """The steps that a site takes in a round."""
    outer_rate: Weight = 0.01
    """Their learning rate."""
    source_steps: int = Field(12, ge=0, le=100_000)
    """The steps that the server then takes on the labelled source."""
    tolerance: Share = 0.03
    """The balanced accuracy that the source may lose before a round is discarded."""


class IncrementSettings(Record):
    """Classes that the source lacks."""

    method: Literal["guides", "tido"] = "guides"
    """With tido, TIDo's losses go on to train the site's linear term."""
