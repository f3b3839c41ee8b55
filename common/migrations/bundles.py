"""The tensors of the bundles and checkpoints of Locum 0.1.0, and how those models predicted."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from locum.common.method.guides import SourceGuides, squared_distances, towards_sphere
from locum.common.method.linear import Linear
from locum.common.method.statistics import ClassMeans
from locum.common.migrations.format_1 import Format1
from locum.common.model.bundle import Bundle
from locum.common.model.manifest import Calibration, Manifest
from locum.common.model.shared import SharedModel
from locum.common.model.tensors import (
    Tensors,
    check_like,
    class_means_from,
    nest,
    source_guides_from,
    unnest,
)

_OWN_GROUPS = ("adapter", "correction", "added", "added_here")
_ADAPTER_RANK, _MOST_LANDMARKS = 16, 256


def old_bundle(manifest: Manifest, tensors: Mapping[str, Tensor]) -> Bundle | None:
    """The bundle, if its tensors are laid out as 0.1.0 had them."""
    return _ReleasedModel.from_tensors(manifest, tensors) if manifest.format_1 else None


def _upgraded(manifest: Manifest, tensors: Mapping[str, Tensor]) -> SharedModel:
    """The travelling part of a bundle. With no added class, it predicts exactly as it did."""
    older, classes = manifest.format_1 or Format1(), manifest.source_classes
    groups = unnest(tensors)
    added = groups.get("added", {})
    groups = {name: group for name, group in groups.items() if name not in _OWN_GROUPS}
    width = groups.get("guides", {}).get("means", torch.empty(0)).numel() // len(classes)
    guides = source_guides_from(groups.get("guides", {}), len(classes), width)
    calibration = Calibration(**dict(older.shared_calibration or manifest.calibration))
    if older.context_temperature:  # The evidence was the mean of the head's and the context's.
        calibration = calibration.model_copy(update={"temperature": 2 * calibration.temperature})
    entries = {"calibration": calibration, "adapted_to": None, "format_1": None}
    model = SharedModel.from_tensors(
        manifest.model_copy(update=entries).with_classes(()),
        nest({**groups, "linear": vars(Linear.zero(width, len(classes)))}),
    )
    if older.context_temperature:
        context = _context_discriminant(guides, model.extractor.own_width)
        model = replace(model, linear=0.5 / older.context_temperature * context)
    return model.with_classes(class_means_from(manifest.added, added, width))


@dataclass(frozen=True, repr=False)
class _ReleasedModel(Bundle):
    """It predicts as it did. To be adapted or to travel, it becomes a model of today."""

    CHECKS_PIXELS = False

    shared: SharedModel
    own: Mapping[str, Tensors]  # by group
    here: ClassMeans
    stored: Tensors

    @classmethod
    def from_tensors(cls, manifest: Manifest, tensors: Mapping[str, Tensor]) -> Self:
        shared, groups = _upgraded(manifest, tensors), unnest(tensors)
        width, classes = shared.extractor.width, len(manifest.classes)
        own = {name: groups.get(name, {}) for name in _OWN_GROUPS}
        opinions = own["correction"].get("opinions", torch.empty(0))
        landmarks = min(_MOST_LANDMARKS, opinions.numel() // classes)
        shapes: dict[str, dict[str, tuple[int, ...]]] = {"adapter": {}, "correction": {}}
        if own["adapter"]:
            shapes["adapter"] = {"matrix": (width, width), "offset": (width,), "shift": (width,)}
            shapes["adapter"] |= {"down.weight": (_ADAPTER_RANK, width)}
            shapes["adapter"] |= {"up.weight": (width, _ADAPTER_RANK)}
        if manifest.adapted_to:
            shapes["correction"] = {"centre": (width,), "tolerance": (), "smoothing": ()}
            shapes["correction"] |= {"landmarks": (landmarks, width), "bias": (classes,)}
            shapes["correction"] |= {"opinions": (landmarks, classes), "weights": (width, classes)}
        for group, parts in shapes.items():
            check_like(own[group], {k: torch.empty(shape) for k, shape in parts.items()}, group)
        here = class_means_from(manifest.added_here, own["added_here"], width)
        return cls(manifest, shared, own, here, dict(tensors))

    @property
    def added(self) -> ClassMeans:
        """In the order of the classes. The site's own went before one that had travelled."""
        manifest, width = self.manifest, self.shared.extractor.width
        known = {**class_means_from(manifest.added, self.own["added"], width), **self.here}
        return {name: known[name] for name in manifest.classes if name in known}

    def travelling(self) -> SharedModel:
        return self.shared

    def own_classes(self) -> ClassMeans:
        return self.here

    def classifier(self) -> nn.Module:
        return _Classifier(self)

    def tensors(self) -> Tensors:
        return self.stored


class _Classifier(nn.Module):
    def __init__(self, model: _ReleasedModel) -> None:
        super().__init__()
        self.head, self._model, self._guides = model.shared.head, model, model.shared.guides
        self._centre = model.own["correction"].get("centre", self._guides.centre)
        self._drift = self._centre - self._guides.centre
        added = list(model.added.values())
        self._counts = torch.tensor([count for count, _ in added])
        means = [mean if count else self._guides.means[0] for count, mean in added]
        self._means = torch.stack([*self._guides.means, *means])
        self._odds = self._added_discriminant() if added else None
        moved = torch.where(torch.arange(len(self._means)) < len(self._guides.means), 1, 0.5)
        radius = (model.manifest.format_1 or Format1()).site_radius or 1
        self._whitening = self._guides.whitening / (self._guides.radius.clamp(min=1e-6) * radius)
        self._centres = (
            self._means + moved[:, None] * self._drift - self._centre
        ) @ self._whitening
        self._log_prior = torch.tensor(model.manifest.calibration.prior).log()

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        shared, known = self._model.shared, len(self._guides.means)
        if adapter := self._model.own["adapter"]:
            moved = features @ adapter["matrix"] + adapter["offset"]
            residual = moved @ adapter["down.weight"].T @ adapter["up.weight"].T
            features = moved + adapter["shift"] + residual
        logits = self.head(features).class_logits / shared.manifest.calibration.temperature
        logits = logits + shared.linear(features)
        if self._odds:
            scores = self._odds(features - self._drift / 2)
            odds = scores[:, known:] - scores[:, :known].logsumexp(dim=1, keepdim=True)
            added = logits.logsumexp(dim=1, keepdim=True) + odds.clamp(min=-12)
            logits = torch.cat([logits, added], dim=1)
        if correction := self._model.own["correction"]:
            logits = _corrected(correction, features, logits)
        squared = squared_distances((features - self._centre) @ self._whitening, self._centres)
        return (logits + self._log_prior).softmax(dim=1), squared.amin(dim=1).sqrt()

    def _added_discriminant(self) -> Linear:
        guides, counts, known = self._guides, self._counts, len(self._guides.means)
        means, trust = self._means - guides.centre, counts / (counts + 1)
        means[known:] *= trust[:, None]
        covariance, width = guides.cholesky @ guides.cholesky.T, means.shape[1]
        precision = towards_sphere(covariance, width / (width + 200)).inverse()
        weights = precision @ means.T
        gaps, old = (means * weights.T).sum(dim=1), weights[:, :known]
        scale = 0.4 * gaps[:known].sum() / (old * (covariance @ old)).sum()
        gaps[known:] -= (precision * covariance).sum() * trust / (counts + 1)
        bias = -scale * (gaps / 2 + guides.centre @ weights)
        bias[known:] += torch.where(counts > 0, -3.25, -1e6)
        return Linear(scale * weights, bias)


def _corrected(parts: Mapping[str, Tensor], features: Tensor, logits: Tensor) -> Tensor:
    """Smoothed towards the nearest landmarks' logits, with a linear term from labels and a bias."""
    directions = functional.normalize(features - parts["centre"], dim=1)
    nearness = (directions @ parts["landmarks"].T / 0.05).softmax(dim=1)
    dissent = logits - nearness @ parts["opinions"]
    dissent = dissent - dissent.mean(dim=1, keepdim=True)
    surprise = dissent.square().sum(dim=1, keepdim=True).sqrt() / parts["tolerance"]
    smoothed = logits - parts["smoothing"] * dissent / (1 + surprise**6)
    return smoothed + directions @ parts["weights"] + parts["bias"]


def _context_discriminant(guides: SourceGuides, start: int) -> Linear:
    means, factor = guides.means[:, start:], guides.cholesky[start:]
    directions = torch.linalg.solve(towards_sphere(factor @ factor.T, 0.5), means.T).T
    term = Linear.discriminant(means, directions).centred()
    return Linear(functional.pad(term.weights, (0, 0, start, 0)), term.bias)
