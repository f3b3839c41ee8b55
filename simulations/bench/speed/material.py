"""The images and the model that the parts share. Time does not depend on what an image shows."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from locum.common.data.form import Form
from locum.common.data.opening import open_table
from locum.common.method.settings import ModelSettings, TrainSettings
from locum.common.method.vision_transformer import POOLINGS
from locum.common.study import Recipe
from locum.server.training.pretrained import initial_extractor, source_form
from locum.server.training.source_data import SourceData, load_source
from locum.server.training.source_model import train_source
from locum.server.training.views import feature_views
from locum.simulations.bench.speed.timing import seconds
from locum.simulations.synthetic import CAMERAS, CLASS_SHARES, draw_scene, write_site

# The defaults, with the widest features that the validation images can choose.
RECIPE = Recipe(model=ModelSettings(features=POOLINGS), train=TrainSettings(augmentation="strong"))
_SIDE = 224  # of the files, as in the skin data
_SOURCE_IMAGES = 70
_PHOTOS, _PHOTO_SIZE = 16, (600, 450)


class Source(NamedTuple):
    bundle: Path
    seconds_a_pass: float  # of one image, or of one varied copy, through the network
    other_seconds: float


@dataclass(frozen=True, eq=False)
class Material:
    folder: Path
    given_photos: list[Path]
    sites: int  # in the larger simulation
    images: int  # at the largest site

    def site(self, name: str, images: int, side: int = _SIDE) -> Path:
        """A folder of synthetic images, with a labels.csv."""
        random = np.random.default_rng(list(name.encode()))
        write_site(self.folder / name, CAMERAS["source"], images, random, side)
        return self.folder / name

    def source_data(self, form: Form) -> SourceData:
        return load_source(open_table(self.site("source", _SOURCE_IMAGES)), form)

    @cached_property
    def source(self) -> Source:
        """A default model of a small source. Its passes are cached first, to be timed apart."""
        data, cache = self.source_data(source_form(RECIPE)), self.folder / "activations"
        extractor, path = initial_extractor(RECIPE), self.folder / "source.safetensors"

        def encode() -> int:
            views = feature_views(data, extractor, "strong", cache)
            return sum(len(split.labels) for split in views)

        def train() -> None:
            train_source(data, RECIPE, torch.device("cpu"), cache).model.save(path)

        return Source(path, seconds(encode) / encode(), seconds(train))

    @cached_property
    def photos(self) -> list[Path]:
        if self.given_photos:
            return self.given_photos
        random, kinds, paths = np.random.default_rng(0), list(CLASS_SHARES), []
        for number in range(_PHOTOS):
            scene = draw_scene(kinds[number % len(kinds)], random)
            picture = Image.fromarray(CAMERAS["source"].photograph(scene, random))
            smooth = np.asarray(picture.resize(_PHOTO_SIZE))
            grainy = smooth + random.normal(0, 3, smooth.shape)  # or it would decode too fast
            paths.append(self.folder / f"photo-{number}.jpg")
            Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(paths[-1], quality=95)
        return paths
