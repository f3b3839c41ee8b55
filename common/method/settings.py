"""The method's settings. No torch, so that any command can read them."""

from typing import Annotated, Any, Literal

from pydantic import Field

from locum.common.data.form import Form, Framing, Slicing
from locum.common.record import Record

Rate = Annotated[float, Field(gt=0, le=100)]
Weight = Annotated[float, Field(ge=0, le=1e6)]
Share = Annotated[float, Field(ge=0, le=1)]
Width = Annotated[int, Field(ge=2, le=4096)]

ImageSize = Annotated[int, Field(ge=32, le=1024)]
Augmentation = Literal["strong", "geometric", "upright", "radiograph", "none"]
Pooling = Literal["class", "centre", "mean"]
Poolings = Annotated[tuple[Pooling, ...], Field(min_length=1, max_length=3)]
Library = Literal["locum", "timm", "torchvision", "transformers"]

DINOV2, DINOV2_SIZE = "facebook/dinov2-small", 126  # It cuts an image into patches of 14 pixels.


class ModelSettings(Record):
    """The networks that turn an image into features."""

    backbone: str = Field(DINOV2, min_length=1, max_length=4096)
    """The encoder: an image network of timm or Hugging Face, by name or as a folder, or small."""
    features: Poolings | None = None
    """Which of a transformer's outputs to use. By default the source's images choose."""
    image_size: ImageSize | None = None
    """The side of the images in pixels. By default it is 126 for DINOv2-small, 128 for small, and
    any other network's own."""
    volumes: bool | None = None
    """Whether a case is a volume, such as a NIfTI file or a DICOM series. By default the source's
    files show it."""
    slicing: Slicing = Slicing()
    bottleneck: tuple[Width, Width, Width] = (256, 128, 64)
    """The widths of the head's three hidden layers."""


class Definition(Record):
    """How an installed library builds a network, with nothing from a hub."""

    library: Library
    # No other spelling: timm would fetch a name such as 'hf-hub:...', which no bundle may cause.
    name: str = Field(pattern=r"^[\w.-]{1,100}$")
    options: dict[str, Any] = {}


class Earlier(Record):
    """Marks a model of Locum 0.1.0 or 0.2.0, whose extractor common/migrations builds."""

    companion: str | None = Field(None, max_length=120)
    backbone_size: ImageSize | None = None


class Architecture(Record):
    """All that is needed to build a model's networks again, and to prepare its images."""

    backbone: str = Field(DINOV2, max_length=200)  # as people call it
    definition: Definition = Definition(
        library="timm", name="vit_small_patch14_dinov2", options={"img_size": DINOV2_SIZE}
    )
    features: Poolings | None = None
    image_size: ImageSize = DINOV2_SIZE
    framing: Framing | None = None  # Without one, the whole picture is stretched to the square.
    volumes: bool = False
    slicing: Slicing | None = None  # of a model of volumes, unless it is of an earlier release
    bottleneck: tuple[Width, Width, Width] = ModelSettings().bottleneck
    imported: bool = False  # whether it is a classifier that was trained elsewhere
    earlier: Earlier | None = None

    @property
    def form(self) -> Form:
        return Form(self.image_size, self.slicing or self.volumes, self.framing)


class TrainSettings(Record):
    """Training the source model."""

    weights: str = "pretrained"
    """The backbone's first weights: pretrained, none, or the path of a safetensors file."""
    steps: int = Field(1600, ge=1, le=10**7)
    """The number of batches to learn from."""
    batch_size: int = Field(40, ge=4, le=1024)
    """The images in a batch, with the classes in equal shares."""
    learning_rate: Rate = 2e-3
    """The highest rate for the head."""
    trunk_rate: Weight | None = None
    """The rate at which to fine-tune the backbone first. By default a pretrained one is frozen."""
    augmentation: Augmentation | Literal["auto"] = "auto"
    """How other cameras are simulated: strong (turned and stained), geometric (only turned),
    upright (only another light and lens), radiograph (the same in grey) or none. With auto the
    images choose."""
    head_share: float = Field(0.1, gt=0, le=1)
    """The head's share of the evidence. The rest is the guides'. CLKM has the head alone."""
    titles: dict[str, str] = {}
    """Readable names, by class."""
    alerts: dict[str, Annotated[float, Field(gt=0, le=1)]] | None = None
    """The sensitivity of each critical class's alert. By default melanoma has one, at 0.9."""


class AdapterSettings(Record):
    """The estimator of a site's model. docs/method.md gives its formulas."""

    shift_scale: Rate = 0.12
    """The camera's shift, in variances of a class, that counts as halfway to another camera."""
    mean_precision: Rate = 1.0
    """The prior precision of a class's deviation among the classes, in images for each unit of
    their overlap."""
    outer_mean_precision: Rate = 0.4
    """The same in all other directions."""
    pseudo_count: Annotated[float, Field(gt=0, le=1e6)] = 12.0
    """The labels that count for as much as the unlabelled estimate of the offset, or the shares."""
    unlabelled_weight: Share = 0.5
    """The most that an image with a guessed class counts for, beside one with a label."""
    effective_images: Annotated[float, Field(gt=0, le=1e6)] = 50.0
    """The most unlabelled images of a class that count, since they share one camera."""
    sharpening: Rate = 0.4
    """The temperature at which classes are guessed."""
    n_neighbours: int = Field(5, ge=0, le=100)
    """The nearest images that have a say in each guess."""
    covariance_weight: Weight = 0.2
    """The weight of the site's covariance, where it is added to the source's."""
    n_components: int = Field(64, ge=0, le=1024)
    """The principal components that stand for the site's covariance."""
    concentration: Rate = 0.5
    """The Dirichlet prior of the class shares, in images a class."""
    share_smoothing: Share = 0.2
    """How far that prior's mean lies from the source's shares towards equal ones."""
    presence_threshold: Rate = 0.8
    """A class is held back if its share seems below this part of what mistakes would give it."""
    temperature_slope: Weight = 2.5
    """What a plainly different camera adds to the evidence's temperature, which starts at 1."""
    regression_variance: Weight = 6.0
    """The prior variance of the logistic regression that learns the rest from the labels."""
    n_iter: int = Field(8, ge=1, le=1000)
    """The steps of expectation-maximisation."""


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
    estimator: AdapterSettings = AdapterSettings()
    """The estimator that moves the guides to the site."""


class RapSettings(Record):
    """RAP, the representation adaptation phase: training the extractor across sites."""

    rounds: int = Field(4, ge=0, le=10_000)
    """The number of rounds. With 0, sites start from the source model."""
    local_steps: int = Field(4, ge=1, le=1000)
    """The steps that a site takes in a round."""
    outer_rate: Weight = 0.01
    """The learning rate of the tail at a site that differs plainly from the source. It is lower at
    others, and the server moves the tail no further than the sites did."""
    source_steps: int = Field(24, ge=0, le=100_000)
    """The steps that the server then takes on the source, up to one pass over its images."""
    tolerance: Share = 0.03
    """The balanced accuracy that the source may lose before a round is discarded."""


class IncrementSettings(Record):
    """Classes that the source lacks."""

    method: Literal["guides", "tido"] = "guides"
    """With tido, TIDo's losses go on to train the site's linear term."""
