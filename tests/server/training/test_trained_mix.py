"""On synthetic classes whose exact logits are known."""

import numpy as np
import torch

from locum.common.method.seeding import seeded
from locum.server.training.trained_mix import estimate_mix

SHARES = torch.tensor([0.8, 0.15, 0.05])


def estimates(apart, counts):
    """Unit normal classes around `apart` times the axes, as Bayes's rule scores them."""
    labels = torch.arange(3).repeat_interleave(torch.tensor(counts))
    points = apart * torch.eye(3)[labels] + torch.randn(len(labels), 3)
    return estimate_mix(apart * points + SHARES.log(), labels)


def test_the_intervals_cover_whatever_the_mix_of_the_given_images():
    with seeded(0):
        draws = [estimates(1.5, [30, 50, 120]) for _ in range(40)]
    values, lows, highs = np.array([[(e.value, e.low, e.high) for e in d] for d in draws]).T
    truth = 100 * SHARES.numpy()[:, None]
    np.testing.assert_allclose(values.mean(axis=1, keepdims=True), truth, atol=3)
    assert ((lows < truth) & (truth < highs)).mean() > 0.88


def test_images_that_leave_no_doubt_say_nothing():
    with seeded(0):
        for each in estimates(12, [30, 50, 120]):
            assert each.low < 5 < 33 < each.value < 34 < 80 < each.high
