"""Labelled features drawn from guides, in place of the source's and earlier sites' images."""

from collections.abc import Sequence

import torch

from locum.common.method.guides import SiteGuides, SourceGuides
from locum.common.method.labels import Labelled

_NEGATIVES_PER_DRAW = 1 / 8


def draw_replay(source: SourceGuides, sites: Sequence[SiteGuides], count: int) -> Labelled:
    """Classes in equal shares, half from the sites that have them, and a few negatives."""
    classes = len(source.means)
    labels = torch.randint(classes, (count,))
    features = source.draw(labels)
    if sites:
        has_guide = torch.stack([site.counts > 0 for site in sites], dim=1)[labels]
        origins = (torch.rand(has_guide.shape) * has_guide).argmax(dim=1)
        from_site = has_guide.any(dim=1) & (torch.rand(count) < 0.5)
        for index in origins[from_site].unique().tolist():
            rows = from_site & (origins == index)
            features[rows] = sites[index].draw(labels[rows])
    negatives = source.draw_negatives(int(count * _NEGATIVES_PER_DRAW))
    unknown = torch.full((len(negatives),), classes)
    return Labelled(torch.cat([features, negatives]), torch.cat([labels, unknown]))


def draw_site_replay(sites: Sequence[SiteGuides], count: int) -> Labelled | None:
    """Draws from the sites alone, every guide alike. None when they have no guide."""
    if all(site.is_empty for site in sites):
        return None
    guides = torch.stack([site.counts for site in sites]).nonzero()
    origins, labels = guides[torch.randint(len(guides), (count,))].T
    parts = [(site, labels[origins == index]) for index, site in enumerate(sites)]
    return Labelled(
        torch.cat([site.draw(chosen) for site, chosen in parts]),
        torch.cat([chosen for _, chosen in parts]),
    )
