"""The bundle: one safetensors file with the weights, the guides and the manifest."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from locum.common.errors import InputError
from locum.common.manifest import Manifest
from locum.common.method.backbones import BackboneError, build_extractor
from locum.common.method.correction import MAX_LANDMARKS, Correction
from locum.common.method.extractor import Extractor, fingerprint
from locum.common.method.guides import SiteGuides, SourceGuides
from locum.common.method.head import Adapter, Head
from locum.common.method.quantizer import Quantizer
from locum.common.tensors import (
    TensorError,
    Tensors,
    guide_tensors,
    nest,
    read_tensors,
    site_guides_from,
    source_guides_from,
    unnest,
    with_weights,
    write_tensors,
)


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    extractor: Extractor
    head: Head
    quantizer: Quantizer
    guides: SourceGuides
    site_guides: Mapping[str, SiteGuides] = field(default_factory=dict)
    adapter: Adapter | None = None
    correction: Correction | None = None

    def __post_init__(self) -> None:
        hashes = {name: guides.extractor for name, guides in self.site_guides.items()}
        for owner, extractor in {"the source": self.guides.extractor, **hashes}.items():
            if extractor != self.manifest.extractor_hash:
                raise TensorError(f"the guides of {owner} describe another extractor's features")

    def after_visit(self, site: str, head: Head, guides: SiteGuides | None) -> Self:
        """The bundle that travels on. A repeated visit replaces the site's earlier guides."""
        bundle = self.travelling()
        order = (*(name for name in self.manifest.sites if name != site), site)
        known = {**self.site_guides, site: guides}
        return replace(
            bundle,
            manifest=bundle.manifest.model_copy(update={"sites": order}),
            head=head,
            site_guides={n: g for n in order if (g := known.get(n)) and not g.is_empty},
        )

    def travelling(self) -> Self:
        """The bundle without what is particular to one site."""
        shared = self.manifest.shared_calibration or self.manifest.calibration
        manifest = {"adapted_to": None, "calibration": shared, "shared_calibration": None}
        return replace(
            self, manifest=self.manifest.model_copy(update=manifest), adapter=None, correction=None
        )

    def tailored(self, correction: Correction, **priors: tuple[float, ...]) -> Self:
        """The last site's own bundle, with its correction and priors. `travelling` undoes it."""
        own = {
            "shared_calibration": self.travelling().manifest.calibration,
            "adapted_to": next(reversed(self.manifest.sites), None),
        }
        manifest = self.manifest.model_copy(update=own)
        bundle = replace(self, manifest=manifest, correction=correction)
        return bundle.calibrated(site_lean=tuple(correction.bias.tolist()), **priors)

    def described(self, **entries: object) -> Self:
        return replace(self, manifest=self.manifest.model_copy(update=entries))

    def calibrated(self, **figures: float | tuple[float, ...]) -> Self:
        calibration = self.manifest.calibration.model_copy(update=figures)
        return self.described(calibration=calibration)

    def head_from(self, weights: Mapping[str, Tensor]) -> Head:
        return with_weights(self.head, weights, "head")

    def site_guides_from(self, tensors: Mapping[str, Tensor]) -> SiteGuides:
        return site_guides_from(tensors, len(self.manifest.classes), self.extractor.width)

    def tensors(self) -> Tensors:
        return nest(
            {
                "extractor": self.extractor.state_dict(),
                "head": self.head.state_dict(),
                "quantizer": self.quantizer.state_dict(),
                "guides": guide_tensors(self.guides),
                "sites": nest({name: guide_tensors(g) for name, g in self.site_guides.items()}),
                "adapter": self.adapter.state_dict() if self.adapter else {},
                "correction": self.correction.state_dict() if self.correction else {},
            }
        )

    @classmethod
    def from_tensors(cls, manifest: Manifest, tensors: Mapping[str, Tensor]) -> Self:
        groups = unnest(tensors)
        try:
            extractor = build_extractor(manifest.model)
        except BackboneError as error:
            raise TensorError(str(error)) from error
        extractor = with_weights(extractor, groups.pop("extractor", {}), "extractor")
        if fingerprint(extractor) != manifest.extractor_hash:
            raise TensorError("the extractor's weights do not match the manifest's hash")
        classes, width, widths = len(manifest.classes), extractor.width, manifest.model.bottleneck
        sites = unnest(groups.pop("sites", {}))
        adapter = correction = None
        if manifest.adapted_to:
            own = groups.pop("correction", {})
            landmarks = min(MAX_LANDMARKS, own.get("opinions", torch.empty(0)).numel() // classes)
            correction = with_weights(Correction(width, classes, landmarks), own, "correction")
            if "adapter" in groups:
                adapter = with_weights(Adapter(width), groups.pop("adapter"), "adapter")
        bundle = cls(
            manifest,
            extractor,
            with_weights(
                Head(extractor.own_width, widths, classes), groups.pop("head", {}), "head"
            ),
            with_weights(Quantizer(width, widths), groups.pop("quantizer", {}), "quantizer"),
            source_guides_from(groups.pop("guides", {}), classes, width),
            {
                n: site_guides_from(sites.pop(n), classes, width)
                for n in manifest.sites
                if n in sites
            },
            adapter,
            correction,
        )
        if groups or sites:
            raise TensorError("it holds tensors that the manifest does not account for")
        return bundle

    def save(self, path: Path) -> None:
        write_tensors(path, self.manifest, self.tensors())

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.from_tensors(*read_tensors(path, Manifest))
        except TensorError as error:
            raise InputError(
                f"{path} is not a usable bundle: {error}. Get a fresh copy."
            ) from error
