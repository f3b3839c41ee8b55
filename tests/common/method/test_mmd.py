import math

import pytest
import torch

from locum.common.method import mmd
from locum.common.method.seeding import seeded


def gaussian(a, b):
    return math.exp(-sum((p - q) ** 2 for p, q in zip(a, b, strict=True)) / 2)


def gaussian_gram(points):
    return (-torch.cdist(points, points).square() / 2).exp()


@pytest.mark.parametrize("n", [2, 5, 12])
def test_the_estimator_and_its_variance_match_naive_loops(n):
    with seeded(n):
        x, y = torch.randn(n, 3).double(), torch.randn(n, 3).double() + 0.5
    a, b = x.tolist(), y.tolist()

    def m(i, j):
        return (
            gaussian(a[i], a[j])
            + gaussian(b[i], b[j])
            - gaussian(a[i], b[j])
            - gaussian(b[i], a[j])
        )

    estimate = sum(m(i, j) for i in range(n) for j in range(n) if i != j) / (n * (n - 1))
    rows = [sum(m(i, j) for j in range(n)) for i in range(n)]
    variance = 4 / n**3 * sum(r**2 for r in rows) - 4 / n**4 * sum(rows) ** 2 + mmd.VARIANCE_FLOOR

    terms = mmd.pair_terms(gaussian_gram, x, y)
    assert mmd.mmd_squared(terms).item() == pytest.approx(estimate)
    assert mmd.mmd_variance(terms).item() == pytest.approx(variance)
    assert mmd.power_criterion(terms).item() == pytest.approx(estimate / math.sqrt(variance))


def test_kernel_training_raises_the_power_of_the_two_sample_test():
    def samples():
        """They differ in the spread of one dimension in twelve."""
        x, y = torch.randn(2, 64, 12)
        y[:, 0] *= 0.25
        return x, y

    @torch.no_grad()
    def power(kernel):
        null = torch.stack([mmd.discrepancy(kernel, *torch.randn(2, 64, 12)) for _ in range(100)])
        found = torch.stack([mmd.discrepancy(kernel, *samples()) for _ in range(100)])
        return (found > null.quantile(0.95)).float().mean().item()

    with seeded(0):
        trainer = mmd.KernelTrainer(12, rate=3e-3)
        before = power(trainer.kernel)
        for _ in range(400):
            trainer.step(*samples())
        assert power(trainer.kernel) > before + 0.3


def test_distant_points_stay_unlike_when_the_network_collapses():
    with seeded(0):
        kernel, points = mmd.AdaptiveKernel(4), torch.randn(40, 4)
    torch.nn.init.zeros_(kernel.network[-1].weight)
    points[0] += 100
    gram = kernel(points)
    assert gram[0, 1] < 0.01
    assert gram[1, 2] > 0.9


def test_shrinking_the_features_does_not_shrink_the_discrepancy():
    with seeded(0):
        kernel, x, y = mmd.AdaptiveKernel(4), torch.randn(40, 4), torch.randn(40, 4) + 1
    full, shrunk = mmd.discrepancy(kernel, x, y), mmd.discrepancy(kernel, x / 100, y / 100)
    assert shrunk.item() == pytest.approx(full.item(), rel=1e-3)
