"""Statistics on the grid, and with noise."""

from functools import reduce
from operator import add

import pytest
import torch

from locum.client.federation import noisy_statistics as private
from locum.common.method.guides import SourceGuides
from locum.common.method.statistics import pooled_guides, statistics_of
from locum.common.protocol.noise import Budget
from locum.common.protocol.summands import statistics_of_words, statistics_words
from locum.simulations.bench.secure_sum import secure_sum

CLASSES, WIDTH = ("a", "b", "c"), 12


def draw(count, shift=0.0):
    labels = torch.arange(count) % len(CLASSES)
    return torch.randn(count, WIDTH) + 3 * torch.eye(WIDTH)[labels] + shift, labels


@pytest.fixture
def source():
    torch.manual_seed(0)
    return SourceGuides.fit(*draw(600), len(CLASSES), "0" * 64).with_radius(draw(200)[0])


def test_the_secure_sum_is_the_plain_one_on_its_grid(source):
    parts = [statistics_of(source, *draw(30, shift), CLASSES) for shift in (0, 1, -2, 5)]
    rounded = [statistics_of_words(statistics_words(part), CLASSES, WIDTH) for part in parts]
    total = secure_sum(parts)
    assert torch.equal(total.counts, reduce(add, rounded).counts)
    assert torch.equal(total.sums, reduce(add, rounded).sums)
    exact = pooled_guides(source, reduce(add, parts))
    torch.testing.assert_close(pooled_guides(source, total).means, exact.means)


def test_noisy_means_of_many_patients_are_near_the_true_ones(source):
    features, labels = draw(3000, 0.3)
    patients = [str(number) for number in range(len(labels))]
    exact = statistics_of(source, features, labels, CLASSES)
    first, second = (
        private.noisy_statistics(source, features, labels, patients, CLASSES, Budget(epsilon=8))
        for _ in range(2)
    )
    assert not torch.equal(first.counts, second.counts)
    assert (first.sums / first.counts[:, None] - exact.sums / 1000).abs().max() < 0.06


@pytest.mark.parametrize("value", [0.0, 50.0, 3e38, torch.inf, torch.nan])
def test_one_patient_moves_what_gets_the_noise_by_a_length_of_one(source, monkeypatch, value):
    seen = []
    monkeypatch.setattr(private, "add_noise", lambda exact, _: seen.append(exact) or exact)
    features, labels = draw(60)
    patients = [str(number) for number in range(40)] + ["many"] * 20
    features[40:] += value
    for n in (40, 60):
        given = features[:n], labels[:n], patients[:n]
        statistics_words(private.noisy_statistics(source, *given, CLASSES, Budget(epsilon=8)))
    without, whole = torch.tensor(seen, dtype=torch.float64)
    assert (whole - without).norm() == pytest.approx(1, abs=1e-6)
