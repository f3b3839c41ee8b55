"""Training the default source model, beside the ResNet-18 that was the default in Locum 0.1.0."""

from collections.abc import Iterator

from locum.common.method.head import Head
from locum.common.method.settings import ModelSettings, TrainSettings
from locum.common.study import Recipe
from locum.server.training.learner import Feed, Learner
from locum.server.training.pretrained import initial_extractor, source_form
from locum.server.training.views import TRAIN_VIEWS, VAL_VIEWS, count_copies
from locum.simulations.bench.speed.material import Material
from locum.simulations.bench.speed.timing import Finding, Row, in_turns

_TRAIN_IMAGES, _VAL_IMAGES = 2366, 950  # as the skin data's source has
_EARLIER = Recipe(
    model=ModelSettings(backbone="resnet18", image_size=128),
    train=TrainSettings(weights="none", steps=1600, batch_size=40),
)
_STEPS_A_TURN = 2


def compare(material: Material) -> Iterator[Finding]:
    copies = count_copies(_TRAIN_IMAGES, TRAIN_VIEWS) + count_copies(_VAL_IMAGES, VAL_VIEWS)
    images, source, steps = _TRAIN_IMAGES + _VAL_IMAGES, material.source, _EARLIER.train.steps
    ours = source.other_seconds + (images + copies) * source.seconds_a_pass
    theirs = steps * _seconds_a_step(material)
    yield Row(f"train on {images:,} images (scaled)", ours, "0.1.0's skin.toml", theirs, goal=3)
    yield (
        f"Training is scaled from a small source. Locum passes {images + copies:,} images and "
        f"varied copies through its network, at {1 / source.seconds_a_pass:.1f} a second, and "
        f"needs {source.other_seconds:.0f} s for the rest. The yardstick is ResNet-18's median "
        f"step times {steps:,}."
    )


def _seconds_a_step(material: Material) -> float:
    data, settings = material.source_data(source_form(_EARLIER)), _EARLIER.train
    extractor = initial_extractor(_EARLIER).train().requires_grad_()
    head = Head(extractor.own_width, _EARLIER.model.bottleneck, len(data.classes))
    feed = Feed.of_images(extractor, data.train, "strong")
    learner = Learner(extractor, head, feed, settings)
    [turn] = in_turns(lambda: [learner.step(None, rate=1e-4) for _ in range(_STEPS_A_TURN)])
    return turn / _STEPS_A_TURN
