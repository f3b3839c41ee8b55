from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal
from sklearn.covariance import shrunk_covariance

from locum.common.method.calibration import fit_temperature
from locum.common.method.guides import (
    DISCRIMINANT_SHRINKAGE,
    SHRINKAGE,
    SiteGuides,
    SourceGuides,
    confident_labels,
    separability_loss,
)
from locum.common.method.replay import draw_replay
from locum.common.method.seeding import seeded
from locum.common.method.statistics import (
    Statistics,
    origins,
    pooled_guides,
    statistics_of,
    without_camera,
)
from tests.common.method import toy


@pytest.fixture(autouse=True)
def _seed():
    with seeded(0):
        yield


def test_source_guides_match_a_naive_fit():
    features, labels = toy.draw(60)
    features = features @ torch.randn(toy.WIDTH, toy.WIDTH)
    guides = SourceGuides.fit(features, labels, 2, toy.HASH)

    x, y = features.double().numpy(), labels.numpy()
    means = [x[y == c].mean(axis=0) for c in (0, 1)]
    pooled = sum(np.outer(v - means[c], v - means[c]) for v, c in zip(x, y, strict=True)) / len(x)
    covariance = shrunk_covariance(pooled, SHRINKAGE)
    np.testing.assert_allclose(guides.cholesky @ guides.cholesky.T, covariance, atol=1e-5)

    density = np.stack([multivariate_normal(mean, covariance).pdf(x) for mean in means], axis=1)
    naive = -np.log(density[np.arange(len(y)), y] / density.sum(axis=1)).mean()
    assert separability_loss(guides, features, labels).item() == pytest.approx(naive, rel=1e-3)

    drawn = guides.draw(torch.zeros(100_000, dtype=torch.long)).numpy()
    np.testing.assert_allclose(drawn.mean(axis=0), means[0], atol=0.03)
    np.testing.assert_allclose(np.cov(drawn.T), covariance, atol=0.06)


def test_the_radius_holds_its_share_and_negatives_lie_beyond_it():
    guides = toy.source_guides()
    inside = guides.distances(toy.draw(4000)[0]).amin(dim=1) <= guides.radius
    assert inside.float().mean().item() == pytest.approx(0.95, abs=0.03)
    negatives = guides.draw_negatives(200)
    assert len(negatives) > 100
    assert (guides.distances(negatives) > guides.radius).all()


def test_a_class_that_the_site_lacks_gets_no_members():
    guides, head = toy.source_guides(), toy.trained_head()
    features, labels = toy.draw(400, spread=0.3)
    far = features[labels == 1] + torch.tensor([0, 9.0, 0, 0, 0, 0])
    features = torch.cat([features[labels == 0], far])
    found, sure = confident_labels(guides, features, head(features).logits, guides.radius)
    assert sure[:200].float().mean() > 0.9
    assert (found[sure] == 0).all()


def test_a_class_with_few_images_leaves_no_trace_in_a_sites_guides():
    features = torch.randn(23, 4)
    guides = SiteGuides.fit(features, torch.tensor([0] * 20 + [1] * 3), 2, toy.HASH, min_images=10)
    assert guides.counts.tolist() == [20, 0]
    torch.testing.assert_close(guides.variances[0], features[:20].var(dim=0, correction=0))
    assert not guides.means[1].any()
    assert not guides.variances[1].any()


def test_replay_keeps_the_classes_even_whatever_the_sites_have():
    features, labels = toy.draw(100, shift=[0, 50.0, 0, 0, 0, 0])
    one_class = SiteGuides.fit(features[labels == 0], labels[labels == 0], 2, toy.HASH, 10)
    features, labels = draw_replay(toy.source_guides(), [one_class], 4000)
    assert (labels == 0).sum().item() == pytest.approx(2000, abs=120)
    from_site = features[:, 1] > 25
    assert from_site.sum().item() == pytest.approx(1000, abs=120)
    assert (labels[from_site] == 0).all()


def test_calibration_recovers_a_known_temperature():
    logits, prior = 2 * torch.randn(20_000, 3), torch.tensor([0.7, 0.2, 0.1])
    labels = torch.multinomial((logits + prior.log()).softmax(dim=1), 1)[:, 0]
    assert fit_temperature(2.5 * logits, labels, prior) == pytest.approx(2.5, rel=0.05)


def test_a_row_of_weight_two_counts_as_two_rows():
    features, labels = toy.draw(40)
    weighted = SourceGuides.fit(features, labels, 2, toy.HASH, 1.0 + (torch.arange(40) < 10))
    doubled = torch.cat([features, features[:10]]), torch.cat([labels, labels[:10]])
    repeated = SourceGuides.fit(*doubled, 2, toy.HASH)
    for part in ("counts", "means", "cholesky"):
        torch.testing.assert_close(getattr(weighted, part), getattr(repeated, part))


def test_the_discriminant_gives_the_gaussians_odds():
    guides, points = toy.source_guides(), 3 * torch.randn(20, toy.WIDTH) + 5
    covariance = (guides.cholesky @ guides.cholesky.T).numpy()
    cautious = shrunk_covariance(covariance, DISCRIMINANT_SHRINKAGE)
    first, second = (multivariate_normal(mean, cautious).logpdf(points) for mean in guides.means)
    scores = guides.discriminant(points)
    np.testing.assert_allclose(scores[:, 1] - scores[:, 0], second - first, atol=1e-3)


def test_pooled_guides_are_those_of_all_the_images():
    parts = [toy.draw(200), toy.draw(30, 1.0), toy.draw(50, [0, -2.0, 0, 0, 0, 1])]
    parts[2][1][:20] = 2  # a class that the source lacks
    source = SourceGuides.fit(*parts[0], 2, toy.HASH)
    pool = statistics_of(source, *parts[1], "ab") + statistics_of(source, *parts[2], "abc")
    together = SourceGuides.fit(*map(torch.cat, zip(*parts, strict=True)), 3, toy.HASH)
    # With the images' own second moments, even the covariance is theirs.
    features, labels = map(torch.cat, zip(*parts[1:], strict=True))
    residuals = ((features - origins(source, 3)[labels]) @ source.whitening).double()
    pool = replace(pool, moments=residuals.T @ residuals)
    for part in ("counts", "means", "cholesky"):
        pooled = getattr(pooled_guides(source, pool), part)
        torch.testing.assert_close(pooled, getattr(together, part), atol=1e-4, rtol=0)


def test_sums_alone_keep_the_covariance_of_like_images_and_come_apart_again():
    with seeded(0):
        source = SourceGuides.fit(*toy.draw(4000), 2, toy.HASH)
        like, other = (statistics_of(source, *toy.draw(4000, move), "ab") for move in (0.0, 9.0))
    total = Statistics.of_sums("ab", like.counts + other.counts, like.sums + other.sums)
    torch.testing.assert_close((total - other).flat(), like.flat())
    found = pooled_guides(source, like).cholesky
    assert (found - source.cholesky).norm() < 0.1 * source.cholesky.norm()


def test_a_plainly_different_camera_stays_out_of_the_pool_and_a_slight_move_stays_in():
    with seeded(0):
        source, (features, labels) = toy.source_guides(), toy.draw(4000)
    for move, kept in ((40.0, 0), (0.1, 0.1)):
        moved = features + move * torch.eye(toy.WIDTH)[-1]
        assert without_camera(source, moved, labels)[:, -1].mean() == pytest.approx(kept, abs=0.04)
