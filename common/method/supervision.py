"""Learning from a few labelled images, in the site's adapter alone."""

from copy import deepcopy

import torch
from torch import Tensor
from torch.nn import functional

from locum.common.method.guides import SourceGuides
from locum.common.method.head import Adapter, Head
from locum.common.method.replay import draw_replay
from locum.common.method.settings import LabelSettings


def supervise(
    adapter: Adapter,
    head: Head,
    guides: SourceGuides,
    features: Tensor,
    labels: Tensor,
    settings: LabelSettings,
) -> Adapter:
    """A copy of the adapter that fits the labels, with every class counted alike.

    The head stays as it is, so that no label travels. Replay passes through the same residual,
    and so keeps the classes of which nothing is labelled.
    """
    adapter, head = deepcopy(adapter), deepcopy(head).requires_grad_(False)
    balance = 1 / labels.bincount()[labels]
    moved = adapter.transport(features)
    optimiser = torch.optim.Adam(adapter.parameters(), settings.rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, settings.steps)
    for _ in range(settings.steps):
        rows = torch.multinomial(balance, settings.batch_size, replacement=True)
        # Noise with the guides' own covariance keeps a few examples from being learned by heart.
        noise = torch.randn_like(moved[rows]) @ guides.cholesky.T
        examples = adapter.residual(moved[rows] + settings.noise * noise)
        replay = draw_replay(guides, [], settings.batch_size)
        loss = functional.cross_entropy(head(examples).logits, labels[rows])
        kept = functional.cross_entropy(
            head(adapter.residual(replay.features)).logits, replay.labels
        )
        optimiser.zero_grad()
        (loss + settings.replay * kept).backward()
        optimiser.step()
        schedule.step()
    return adapter
