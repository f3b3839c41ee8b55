"""One step of learning from the labelled source: TIDo's foresighted objective."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.augmentation import augment
from locum.common.method.extractor import Extractor
from locum.common.method.guides import SourceGuides, separability_loss
from locum.common.method.head import Head
from locum.common.method.settings import TrainSettings
from locum.server.source import Examples


class Step(NamedTuple):
    losses: Tensor  # the terms that TERMS names
    features: Tensor
    labels: Tensor


class Learner:
    TERMS = ("classification", "separability", "negatives")

    def __init__(
        self, extractor: Extractor, head: Head, examples: Examples, settings: TrainSettings
    ) -> None:
        self.extractor = extractor
        self.head = head
        self._examples = examples
        self._settings = settings
        self._balance = 1 / examples.labels.bincount()[examples.labels]
        self.optimiser = torch.optim.AdamW(
            [p for p in (*extractor.parameters(), *head.parameters()) if p.requires_grad],
            weight_decay=settings.weight_decay,
            fused=True,
        )

    def step(self, guides: SourceGuides | None, rate: float) -> Step:
        """Learn from one class-balanced batch. Without guides, by cross-entropy alone."""
        settings, device = self._settings, self.extractor.device
        chosen = torch.multinomial(self._balance, settings.batch_size, replacement=True)
        labels = self._examples.labels[chosen]
        images = augment(self._examples.images[chosen].to(device), settings.augmentation)
        with torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device)):
            features = self.extractor(images)

        classification = functional.cross_entropy(self.head(features).logits, labels)
        separability = rejection = torch.zeros(())
        if guides is not None:
            separability = separability_loss(guides, features, labels)
            negatives = guides.draw_negatives(settings.batch_size)
            unknown = self.head(negatives).logits.log_softmax(dim=1)[:, -1]
            rejection = -unknown.sum() / settings.batch_size
        loss = (
            classification + settings.separability * separability + settings.negatives * rejection
        )

        self.optimiser.zero_grad()
        loss.backward()
        for group in self.optimiser.param_groups:
            group["lr"] = rate
        self.optimiser.step()
        losses = torch.stack([classification, separability, rejection])
        return Step(losses.detach(), features.detach(), labels)


def _has_bfloat16(device: torch.device) -> bool:
    """Where the hardware lacks it, emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
