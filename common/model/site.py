"""A hospital's own model. It stays there, and goes only to its workstations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from locum.common.method.familiarity import COMPONENTS
from locum.common.method.guides import SourceGuides
from locum.common.method.linear import Linear
from locum.common.method.questions import Questions
from locum.common.method.statistics import ClassMeans
from locum.common.model.bundle import Bundle
from locum.common.model.classifier import Classifier
from locum.common.model.manifest import NO_SHARE, Manifest
from locum.common.model.shared import SharedModel
from locum.common.model.tensors import TensorError, Tensors, check_like, linear_from, nest, unnest
from locum.common.scoring.learned_from import LearnedFrom, image_marks

_FIELDS = {"habits": "components"}  # by their keys in a file, where those differ


@dataclass(frozen=True, repr=False)
class SiteModel(Bundle):
    """The shared model, one offset, one linear term, and the prior in its manifest."""

    shared: SharedModel  # with the head as it travels on
    offset: Tensor  # (features,)
    linear: Linear
    means: Tensor  # (guides, features), of the site's guides
    components: Tensor  # the principal ones of its images, which count less in a distance
    radius: Tensor  # (), within which most of the site's images lie from one of them
    examples: Tensor  # (classes,), the labelled images of each class that the source lacks
    example_means: Tensor  # (classes, features)

    @property
    def guides(self) -> SourceGuides:
        return self.shared.guides.around(self.means).within(self.radius)

    def classifier(self) -> Classifier:
        head, calibration = self.shared.head, self.manifest.calibration
        evidence = head, calibration.temperature, self.offset, self.linear
        return Classifier(*evidence, calibration.prior, self.guides, self.components)

    def travelling(self) -> SharedModel:
        return self.shared

    def own_classes(self) -> ClassMeans:
        rows = zip(self.classes, self.examples.int().tolist(), self.example_means, strict=True)
        return {name: (count, mean) for name, count, mean in rows if count}

    def over(self, classes: tuple[str, ...]) -> Self:
        """With places for more classes, which are never named."""
        places = torch.tensor([[old == new for new in classes] for old in self.classes]).float()
        guides = places.kron(torch.eye(self.questions.guides_each))
        is_own, calibration = guides.any(dim=0), self.manifest.calibration
        linear = Linear(self.linear.weights @ guides, self.linear.bias @ guides)
        shares = {
            kind: tuple((torch.tensor(own) @ places).clamp(min=NO_SHARE).tolist())
            for kind, own in calibration.model_dump(include={"prior", "decision_prior"}).items()
        }
        return replace(
            self.described(classes=classes, calibration=calibration.model_copy(update=shares)),
            linear=linear.only(self.questions.with_absent(is_own)),
            means=(guides.T @ self.means).where(is_own[:, None], self.means[0]),
            examples=self.examples @ places,
            example_means=places.T @ self.example_means,
        )

    def onward(self, min_patients: int = 10) -> SharedModel:
        """The model for the next site, where no server stands between.

        It takes along the classes that were added here from `min_patients` or more, and remembers
        their examples.
        """
        learned, own = self.manifest.learned_from or LearnedFrom(), self.own_classes()
        patients = learned.patients
        offered = {name: own[name] for name in own if patients.get(name, 0) >= min_patients}
        if self.manifest.findings:  # A finding travels without the site's camera.
            offered = {name: (n, mean - self.offset) for name, (n, mean) in offered.items()}
        taught = (mark for name in offered for mark in learned.example_marks.get(name, ()))
        marks = image_marks([*self.shared.manifest.trained_on, *taught])
        return self.shared.with_classes(offered).described(trained_on=marks)

    def tensors(self) -> Tensors:
        keys = _own_shapes(self.manifest, len(self.offset))
        own = {key: getattr(self, _FIELDS.get(key, key)) for key in keys}
        return self.shared.tensors() | nest({"own": own, "own_linear": vars(self.linear)})

    @classmethod
    def from_tensors(cls, manifest: Manifest, tensors: Mapping[str, Tensor]) -> Self:
        groups = unnest(tensors)
        own, linear = groups.pop("own", {}), groups.pop("own_linear", {})
        if manifest.shared_manifest is None:
            raise TensorError("it does not describe the shared model within it")
        shared = SharedModel.from_tensors(manifest.shared_manifest, nest(groups))
        width = shared.extractor.width
        shapes = {name: torch.empty(shape) for name, shape in _own_shapes(manifest, width).items()}
        check_like(own, shapes, "the site's parts")
        own = {_FIELDS.get(key, key): tensor for key, tensor in own.items()}
        return cls(manifest, shared, linear=linear_from(linear, len(own["means"]), width), **own)


def _own_shapes(manifest: Manifest, width: int) -> dict[str, tuple[int, ...]]:
    classes = len(manifest.classes)
    return {
        "offset": (width,),
        "means": (Questions(manifest.findings).guides_each * classes, width),
        "habits": (COMPONENTS, width),
        "radius": (),
        "examples": (classes,),
        "example_means": (classes, width),
    }
