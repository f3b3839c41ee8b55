"""A problem small enough to check by hand: two classes, and a linear last stage."""

import torch
from torch.nn import functional

from locum.common.method.guides import SiteGuides, SourceGuides
from locum.common.method.head import Head

WIDTH, WIDTHS, HASH = 6, (16, 16, 8), "0" * 64


def draw(count, shift=0.0, spread=0.5):
    """The first dimension tells the classes apart."""
    labels = torch.arange(count) % 2
    features = spread * torch.randn(count, WIDTH) + torch.as_tensor(shift)
    features[:, 0] += 2 * labels - 1
    return features, labels


def source_guides():
    return SourceGuides.fit(*draw(1000), 2, HASH).with_radius(draw(500)[0])


def site_guides(shift):
    return SiteGuides.fit(*draw(400, shift), 2, HASH, min_images=10)


def trained_head(*shifts):
    """A head that knows the source, and the sites with these shifts."""
    head = Head(WIDTH, WIDTHS, 2)
    optimiser = torch.optim.Adam(head.parameters(), 0.01, weight_decay=0.01)
    for _ in range(100):
        batches = [draw(64, shift) for shift in (0.0, *shifts)]
        optimiser.zero_grad()
        sum(functional.cross_entropy(head(x).logits, y) for x, y in batches).backward()
        optimiser.step()
    return head
