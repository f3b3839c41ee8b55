"""A bundle: a model in one safetensors file, with its weights, its guides and its manifest."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import torch
from torch import Tensor, nn

from locum.common.data.outputs import check_outputs
from locum.common.method.questions import Questions
from locum.common.method.statistics import ClassMeans
from locum.common.model.classifier import Classifier
from locum.common.model.manifest import Manifest
from locum.common.model.tensors import Tensors, write_tensors

if TYPE_CHECKING:
    from locum.common.model.shared import SharedModel


@dataclass(frozen=True, repr=False)
class Bundle(ABC):
    """A `SharedModel` may travel. A `SiteModel` is one hospital's own, and no message takes it."""

    CHECKS_PIXELS: ClassVar[bool] = True  # whether a blank or a noisy image counts as foreign

    manifest: Manifest

    def __repr__(self) -> str:
        manifest, classes = self.manifest, ", ".join(self.classes)
        site = f" of {manifest.adapted_to}" if manifest.adapted_to else ""
        return f"<{type(self).__name__}{site}, {manifest.model.backbone}: {classes}>"

    @abstractmethod
    def travelling(self) -> "SharedModel":
        """The model without anything that is particular to one site."""

    @abstractmethod
    def classifier(self) -> nn.Module:
        """From features to probabilities, and to distances that pass 1 for unfamiliar images."""

    @abstractmethod
    def tensors(self) -> Tensors: ...

    def own_classes(self) -> ClassMeans:
        """Those that the source lacks, and of which the model's own site gave examples."""
        return {}

    @property
    def classes(self) -> tuple[str, ...]:
        return self.manifest.classes

    @property
    def questions(self) -> Questions:
        return Questions(self.manifest.findings)

    @torch.no_grad()
    def probabilities(self, features: Tensor) -> Tensor:
        """(N, classes). With findings, each is one's probability of being present."""
        if isinstance(classifier := self.classifier(), Classifier):
            return classifier.probabilities(features)  # The distances would cost far more.
        return classifier(features)[0]

    def predictions(self, features: Tensor) -> Tensor:
        """Indices into the classes or, with findings, (N, classes) marks of presence."""
        probabilities = self.probabilities(features).numpy()
        return torch.from_numpy(self.manifest.decide(probabilities))

    def described(self, **entries: object) -> Self:
        return replace(self, manifest=self.manifest.model_copy(update=entries))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the bundle whole, and never over a table, an image or a state folder's file."""
        check_outputs([Path(path)])
        self.store(Path(path))

    def store(self, path: Path, parts: Path | None = None) -> None:
        """The same with no check, for a server or a site that writes to its own state folder.

        With a folder of `parts`, the file shares its large tensors there, and cannot travel.
        """
        write_tensors(path, self.manifest, self.tensors(), parts)
