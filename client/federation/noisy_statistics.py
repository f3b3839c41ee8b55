"""The statistics of a site that has a privacy budget."""

from collections.abc import Sequence

import torch
from torch import Tensor

from locum.common.method.guides import SourceGuides
from locum.common.method.statistics import Statistics, bounded, from_bounded
from locum.common.protocol.noise import Budget, add_noise, noise_scale
from locum.common.protocol.summands import STATISTICS_GRID

_LARGEST_FEATURE = 1e9


def noisy_statistics(
    source: SourceGuides,
    features: Tensor,
    labels: Tensor,
    patients: Sequence[str],
    classes: Sequence[str],
    budget: Budget,
) -> Statistics:
    """Each call spends the whole budget of these patients. `labels` are of the source's `classes`.

    A failure would tell the server something too, so no model may overflow for one patient alone.
    """
    features = features.nan_to_num().clamp(-_LARGEST_FEATURE, _LARGEST_FEATURE)
    numbers = {patient: number for number, patient in enumerate(dict.fromkeys(patients))}
    owners = torch.tensor([numbers[patient] for patient in patients])
    exact, scale = bounded(source, features, labels, owners, len(classes)), noise_scale(budget)
    noisy = torch.tensor(add_noise(exact.nan_to_num().tolist(), scale), dtype=torch.float64)
    flat, limit = from_bounded(source, noisy, scale, classes).flat(), STATISTICS_GRID.limit
    flat = flat.nan_to_num().clamp(-limit, limit)
    return Statistics.from_flat(flat, classes, features.shape[1], source.questions)
