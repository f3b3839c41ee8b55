"""A benchmark's source model, with the labelled images that some methods also need."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from locum.common.data.table import ImageTable
from locum.common.method.encoder import fingerprint
from locum.common.method.settings import Augmentation
from locum.common.model.activations import activations_of, features_of
from locum.common.model.computing import in_batches
from locum.common.model.loading import load_shared
from locum.common.model.shared import SharedModel
from locum.common.study import Study
from locum.server.training.augmentation_choice import choose_augmentation
from locum.server.training.fitting import SourceFeatures
from locum.server.training.pretrained import source_form
from locum.server.training.source_data import SourceData, check_classes, load_source
from locum.server.training.source_model import train_source
from locum.simulations.bench.cache import SOURCE_CODE, code_digest, digest

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Source:
    model: SharedModel
    dataset: ImageTable
    study: Study
    cache: Path

    @classmethod
    def given(cls, bundle: Path, dataset: ImageTable, study: Study, cache: Path) -> Self:
        model = load_shared(bundle).with_pool(None)
        check_classes(dataset, model.classes)
        return cls(model, dataset, study, cache)

    @classmethod
    def trained(
        cls,
        dataset: ImageTable,
        study: Study,
        cache: Path,
        device: torch.device,
        withheld: Sequence[str] = (),
    ) -> Self:
        """Once for each set of images, each recipe and each version of the code."""
        rest = dataset.without(withheld)
        data = load_source(rest, source_form(study))
        study = study.withholding(withheld)
        recipe = study.model_dump_json(include={"seed", "model", "train"})
        weights = Path(study.train.weights)
        start = weights.is_file() and digest(weights.read_bytes())
        key = digest(data.digest(), recipe, start, code_digest(SOURCE_CODE))
        if not (path := cache / f"source-{key}.safetensors").exists():
            log.info("Training a source model on %s", dataset.origin)
            train_source(data, study, device, cache / "features").model.store(path)
            (cache / "features" / "checkpoint.safetensors").unlink(missing_ok=True)
        return cls(load_shared(path), rest, study, cache)

    @cached_property
    def digest(self) -> str:
        model = self.model
        parts = vars(model.linear).values(), (model.guides.means, model.guides.cholesky)
        arrays = [tensor.numpy() for part in parts for tensor in part]
        hashes = model.manifest.extractor_hash, fingerprint(model.head, model.quantizer)
        return digest(*hashes, *arrays, model.classes, model.manifest.calibration)

    @cached_property
    def data(self) -> SourceData:
        return load_source(self.dataset, self.model.manifest.form, self.model.classes)

    @cached_property
    def train(self) -> tuple[Tensor, Tensor]:
        """The features of the train split, and their labels."""
        train = self.data.train
        return features_of(
            self.model.extractor, train.images[:], self.cache / "features"
        ), train.labels

    @cached_property
    def preset(self) -> Augmentation:
        return self.model.manifest.augmentation or choose_augmentation(self.data.train).preset

    def encode(self, pixels: Tensor) -> Tensor:
        return activations_of(self.model.extractor.encoder, pixels, self.cache / "features")

    def features(self, activations: Tensor) -> Tensor:
        return in_batches(self.model.extractor.tail, activations)

    def with_head_share(self, share: float, model: SharedModel | None = None) -> SharedModel:
        """The model, as `train.head_share` would have left it. Only the calibration differs."""
        model = model or self.model
        return self.seen_by(model).calibrate(model, share)

    def seen_by(self, model: SharedModel) -> SourceFeatures:
        return SourceFeatures.of(self.data, model.extractor, self.preset, self.cache / "features")
