"""The model that travels between hospitals."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from locum.common.method.backbones import BackboneError
from locum.common.method.expectation import expected_discriminant
from locum.common.method.extractor import Extractor
from locum.common.method.guides import SiteGuides, SourceGuides, most_redundant
from locum.common.method.head import Head
from locum.common.method.linear import Linear
from locum.common.method.quantizer import Quantizer
from locum.common.method.questions import Questions
from locum.common.method.statistics import (
    ClassMeans,
    Statistics,
    pooled_guides,
    statistics_of_means,
)
from locum.common.migrations.extractors import extractor_of_any_release, renamed
from locum.common.model.bundle import Bundle
from locum.common.model.classifier import Classifier, head_evidence
from locum.common.model.manifest import Manifest
from locum.common.model.tensors import (
    TensorError,
    Tensors,
    check_like,
    guide_tensors,
    linear_from,
    nest,
    site_guides_from,
    source_guides_from,
    statistics_from,
    statistics_tensors,
    unnest,
    with_weights,
)

MAX_SITE_GUIDES = 16  # so that a bundle does not grow with the length of its journey


@dataclass(frozen=True, repr=False)
class SharedModel(Bundle):
    """At the source, the evidence for each class is head / temperature + linear.

    Wherever more is known, the guides move, and the evidence changes as their discriminant does.
    """

    extractor: Extractor
    head: Head
    quantizer: Quantizer
    guides: SourceGuides  # the source's own
    linear: Linear
    site_guides: Mapping[str, SiteGuides] = field(default_factory=dict)  # for SAP's replay
    pool: Statistics | None = None  # of the hospitals' labelled images

    def __post_init__(self) -> None:
        hashes = {name: guides.extractor for name, guides in self.site_guides.items()}
        for owner, extractor in {"the source": self.guides.extractor, **hashes}.items():
            if extractor != self.manifest.extractor_hash:
                raise TensorError(f"the guides of {owner} describe another extractor's features")

    @cached_property
    def pooled_guides(self) -> SourceGuides:
        """One for each of the model's classes."""
        return pooled_guides(self.guides, self.pool) if self.pool else self.guides

    @property
    def withdrawn(self) -> tuple[str, ...]:
        """The added classes that no site gives any more. They keep their places."""
        return _without_images(self.pool, self.manifest.added)

    def with_pool(self, pool: Statistics | None, sites: int | None = None) -> Self:
        """With this pool in place of any other. `sites` is the number of hospitals behind it."""
        source = self.manifest.source_classes
        added = tuple(name for name in pool.classes if name not in source) if pool else ()
        if pool and not (added or pool.counts.any()):
            pool = None
        sites = self.manifest.pool_sites if sites is None else sites
        manifest = self.manifest.with_classes(added, _without_images(pool, added)).model_copy(
            update={"pool_sites": sites if pool else 0}
        )
        return replace(self, manifest=manifest, pool=pool and pool.over(source + added))

    def with_classes(self, added: ClassMeans) -> Self:
        """With these new classes' images in the pool, beside what it holds."""
        if not added:
            return self
        more = statistics_of_means(self.guides, self.manifest.source_classes, added)
        return self.with_pool(self.pool + more if self.pool else more)

    def pooled_classes(self) -> ClassMeans:
        """Those that the source lacks."""
        guides = self.pooled_guides
        own = self.questions.of_classes(torch.arange(len(self.guides.means), len(guides.means)))
        rows = zip(guides.counts[own].round().int().tolist(), guides.means[own], strict=True)
        return dict(zip(self.manifest.added, rows, strict=True))

    def after_visit(self, site: str, head: Head, guides: SiteGuides | None) -> Self:
        """The model that travels on. A repeated visit replaces the site's earlier guides."""
        order = (*(name for name in self.manifest.sites if name != site), site)
        known = {**self.site_guides, site: guides}
        kept = {n: g for n in order if (g := known.get(n)) and not g.is_empty}
        if len(kept) > MAX_SITE_GUIDES:
            del kept[list(kept)[most_redundant(list(kept.values()))]]
        return replace(self.described(sites=order), head=head, site_guides=kept)

    def head_evidence(self, features: Tensor, classes: int) -> Tensor:
        return head_evidence(self.head, self.manifest.calibration.temperature, features, classes)

    @cached_property
    @torch.no_grad()
    def guide_weight(self) -> float:
        """The factor that brings the guides' discriminant to the scale of the whole evidence."""
        means = self.guides.means
        opinion = self.questions.apart(self.head_evidence(means, len(means)))
        evidence = (opinion - opinion.mean(dim=2, keepdim=True)).flatten(1)
        evidence += self.linear.centred()(means)
        scores = self.guides.discriminant.centred()(means)
        return float(evidence.norm() / scores.norm().clamp(min=1e-12))

    def linear_under(self, discriminant: Linear, offset: Tensor) -> Linear:
        """The linear term where these guides have replaced the source's."""
        linear = self.linear
        if self.manifest.model.imported:
            # Its term is the checkpoint's last layer. All that the guides do not explain of that
            # is noise under another camera, and no number of labels could outweigh it.
            guides = self.guides.discriminant.centred()
            own, scores = linear.centred()(self.guides.means), guides(self.guides.means)
            linear = float((own * scores).sum() / scores.square().sum().clamp(min=1e-12)) * guides
        source = linear - self.guide_weight * self.guides.discriminant
        return source.centred().moved(offset) + self.guide_weight * discriminant

    def travelling(self) -> Self:
        return self

    def classifier(self) -> Classifier:
        calibration, guides = self.manifest.calibration, self.pooled_guides
        offset, linear = torch.zeros(self.extractor.width), self.linear
        if self.pool:
            linear = self.linear_under(expected_discriminant(guides, len(self.linear.bias)), offset)
        return Classifier(
            self.head, calibration.temperature, offset, linear, calibration.prior, guides
        )

    def head_from(self, weights: Mapping[str, Tensor]) -> Head:
        return with_weights(self.head, weights, "head")

    def site_guides_from(self, tensors: Mapping[str, Tensor]) -> SiteGuides:
        return site_guides_from(tensors, len(self.guides.means), self.extractor.width)

    def tensors(self) -> Tensors:
        return nest(
            {
                "extractor": self.extractor.state_dict(),
                "head": self.head.state_dict(),
                "quantizer": self.quantizer.state_dict(),
                "guides": guide_tensors(self.guides),
                "linear": vars(self.linear),
                "sites": nest({name: guide_tensors(g) for name, g in self.site_guides.items()}),
                "pool": statistics_tensors(self.pool) if self.pool else {},
            }
        )

    @classmethod
    def from_tensors(cls, manifest: Manifest, tensors: Mapping[str, Tensor]) -> Self:
        if manifest.adapted_to or manifest.added_here:
            raise TensorError("it is a site's own model, which does not travel")
        groups = unnest(tensors)
        try:
            extractor = extractor_of_any_release(manifest.model)
        except BackboneError as error:
            raise TensorError(str(error)) from error
        weights = renamed(groups.pop("extractor", {}))
        check_like(weights, extractor.state_dict(), "extractor")
        extractor.load_state_dict(weights)
        if extractor.hash != manifest.extractor_hash:
            raise TensorError("the extractor's weights do not match the manifest's hash")
        questions, width = Questions(manifest.findings), extractor.width
        classes = questions.guides_each * len(manifest.source_classes)
        head = Head(extractor.own_width, manifest.model.bottleneck, classes)
        quantizer = Quantizer(width, manifest.model.bottleneck)
        sites, pool = unnest(groups.pop("sites", {})), groups.pop("pool", {})
        visited = [name for name in manifest.sites if name in sites]
        model = cls(
            manifest,
            extractor,
            with_weights(head, groups.pop("head", {}), "head"),
            with_weights(quantizer, groups.pop("quantizer", {}), "quantizer"),
            source_guides_from(groups.pop("guides", {}), classes, width, manifest.findings),
            linear_from(groups.pop("linear", {}), classes, width),
            {name: site_guides_from(sites.pop(name), classes, width) for name in visited},
            statistics_from(pool, manifest.classes, width, questions)
            if pool or manifest.added
            else None,
        )
        if groups or sites:
            raise TensorError("it holds tensors that the manifest does not account for")
        return model


def _without_images(pool: Statistics | None, classes: tuple[str, ...]) -> tuple[str, ...]:
    """Under half an image is what rounding leaves once a site is taken out."""
    return tuple(name for name in classes if pool and pool.by_class[name] < 0.5)
