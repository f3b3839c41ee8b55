"""The semantic adaptation phase (CLKM Eq. 16), with no source image and no label."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.guides import SiteGuides, SourceGuides, confident_labels
from locum.common.method.head import Activations, Head
from locum.common.method.labels import Labelled
from locum.common.method.mmd import FixedKernel, Kernel, KernelTrainer, discrepancy
from locum.common.method.quantizer import Quantizer, drift_penalty
from locum.common.method.questions import ONE_CLASS, Questions
from locum.common.method.replay import draw_replay
from locum.common.method.seeding import subsample
from locum.common.method.settings import SapSettings

DISTILLATION_TEMPERATURE = 2.0
BATCH_SIZE = 128
_KERNEL_RATE = 1e-3


class SapTerms(NamedTuple):
    replay: Tensor
    alignment: Tensor
    quantizer: Tensor
    distillation: Tensor

    def total(self, settings: SapSettings) -> Tensor:
        return (
            self.replay + self.alignment + settings.quantizer * self.quantizer + self.distillation
        )


@dataclass(frozen=True)
class SapObjective:
    """What stays fixed while a head adapts."""

    previous: Head
    quantizer: Quantizer
    kernel: Kernel
    questions: Questions = ONE_CLASS

    def terms(
        self,
        head: Callable[[Tensor], Activations],
        replay: Labelled,
        reference: Tensor,
        site: Tensor,
    ) -> SapTerms:
        """`reference` holds source draws, and `site` as many of the site's features."""
        current = head(replay.features)
        with torch.no_grad():
            previous = self.previous(replay.features)
        return SapTerms(
            self.questions.cross_entropy(current.logits, replay.labels),
            discrepancy(self.kernel, head(reference).embedding, head(site).embedding),
            drift_penalty(self.quantizer(replay.features), current, previous),
            distillation_loss(current.logits, previous.logits),
        )


@dataclass(frozen=True)
class Adaptation:
    head: Head
    guides: SiteGuides
    losses: dict[str, list[float]]  # each term, step by step


def distillation_loss(logits: Tensor, teacher: Tensor) -> Tensor:
    student, target = ((x / DISTILLATION_TEMPERATURE).log_softmax(dim=1) for x in (logits, teacher))
    divergence = functional.kl_div(student, target, reduction="batchmean", log_target=True)
    return DISTILLATION_TEMPERATURE**2 * divergence


def kernel_for(head: Head, settings: SapSettings) -> KernelTrainer | FixedKernel:
    if settings.kernel == "fixed":
        return FixedKernel()
    return KernelTrainer(head.classifier.in_features, _KERNEL_RATE)


@torch.no_grad()
def fit_site_guides(
    features: Tensor, head: Head, source: SourceGuides, settings: SapSettings
) -> SiteGuides:
    """Of the images that the head labels with confidence."""
    labels, sure = confident_labels(source, features, head(features).logits, float(source.radius))
    return SiteGuides.fit(
        features[sure], labels[sure], len(source.means), source.extractor, settings.min_guide_images
    )


def adapt_head(
    features: Tensor,
    previous: Head,
    quantizer: Quantizer,
    source: SourceGuides,
    earlier: Sequence[SiteGuides],
    mix: Tensor,
    settings: SapSettings,
) -> Adaptation:
    """Adapt a copy of `previous` to a site's unlabelled features.

    The site is aligned with the source's guides in the class shares `mix`. Halfway, its own
    guides join the replay, so that the head that travels on knows it.
    """
    if any(guides.extractor != source.extractor for guides in earlier):
        raise ValueError("An earlier site's guides describe another extractor's features.")
    head = deepcopy(previous)
    trainer = kernel_for(head, settings)
    fixed = deepcopy(quantizer).requires_grad_(False)
    objective = SapObjective(previous, fixed, trainer.kernel, source.questions)
    optimiser = torch.optim.Adam(head.parameters(), settings.head_rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, settings.steps)
    replayed = list(earlier)
    losses: dict[str, list[float]] = {}
    for step in range(settings.steps):
        if step == settings.steps // 2:
            replayed.append(fit_site_guides(features, head, source, settings))
        site = subsample(features, BATCH_SIZE)
        reference = source.draw_mix(len(site), mix)
        trainer.step(head(reference).embedding, head(site).embedding)
        terms = objective.terms(head, draw_replay(source, replayed, BATCH_SIZE), reference, site)
        optimiser.zero_grad()
        terms.total(settings).backward()
        optimiser.step()
        schedule.step()
        for name, term in terms._asdict().items():
            losses.setdefault(name, []).append(term.item())
    return Adaptation(head, fit_site_guides(features, head, source, settings), losses)
