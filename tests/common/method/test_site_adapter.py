"""Each kind of information, on Gaussian classes whose truth is known."""

from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from locum.common.method.expectation import place_among
from locum.common.method.familiarity import fit_familiarity, scaled_down
from locum.common.method.guides import SourceGuides, squared_distances
from locum.common.method.labels import Labelled, residual_term
from locum.common.method.linear import Linear
from locum.common.method.seeding import seeded
from locum.common.method.settings import AdapterSettings
from locum.common.method.shares import estimate_shares
from locum.common.method.site_adapter import SiteAdapter
from locum.common.method.site_space import SiteSpace

WIDTH, CLASSES = 24, 4
AXES = torch.eye(WIDTH)
EVEN = torch.full((CLASSES,), 1 / CLASSES)


@pytest.fixture(autouse=True)
def _seed():
    with seeded(0):
        yield


def draw(count, apart, shares=EVEN, camera=0.0):
    labels = torch.multinomial(shares, count, replacement=True)
    return Labelled(torch.randn(count, WIDTH) + apart * AXES[labels] + camera, labels)


def source(apart):
    return SourceGuides.fit(*draw(4000, apart), CLASSES, "").with_radius(draw(500, apart)[0])


def recall(predict, site):
    right = predict(site.features) == site.labels
    return (site.labels.bincount(right.float()) / site.labels.bincount()).nanmean().item()


def unadapted(guides):
    return lambda features: guides.discriminant(features).argmax(dim=1)


def test_the_sites_space_whitens_the_widened_covariance_and_can_be_left_again():
    guides, images = source(3), draw(500, 3).features * (1 + 9 * AXES[-1])
    space = SiteSpace(guides, images, weight=0.2, components=WIDTH)
    whitened = (images - images.mean(dim=0)) @ guides.metric
    outside = whitened - space.in_span(whitened)
    covariance = torch.eye(WIDTH) + 0.2 * outside.T.cov(correction=0)
    naive = whitened @ covariance.inverse() @ whitened.T
    torch.testing.assert_close(space.points @ space.points.T, naive, atol=5e-3, rtol=0)
    torch.testing.assert_close(space.mean + space.moves(space(images)), images, atol=1e-3, rtol=0)
    term = Linear(torch.randn(WIDTH, 2), torch.randn(2))
    torch.testing.assert_close(
        space.on_features(term)(images), term(space.points), atol=1e-3, rtol=0
    )


def test_other_diseases_are_not_taken_for_a_camera():
    guides = source(5)
    diseases = draw(600, 5, torch.tensor([0.9, 0.1, 0, 0])).features
    camera = draw(600, 5, camera=6 * AXES[-1]).features
    assert SiteAdapter(guides).fit(diseases).shift_ < 0.05
    assert SiteAdapter(guides).fit(camera).shift_ > 0.9


def test_a_site_like_the_source_keeps_the_sources_evidence():
    guides, site = source(2), draw(2000, 2)
    found = SiteAdapter(guides).fit(site.features).predict_proba(site.features)
    assert (found - guides.discriminant(site.features).softmax(dim=1)).abs().mean() < 0.01


def test_a_new_camera_is_undone():
    guides, camera = source(3), 4 * AXES[0] + 6 * AXES[-1]
    site = draw(1000, 3, camera=camera)
    fit = SiteAdapter(guides).fit(site.features)
    assert recall(unadapted(guides), site) < 0.5
    assert recall(fit.predict, site) > 0.9
    assert (fit.means_ - guides.means - camera).norm(dim=1).max() < 0.7


def test_without_guesses_a_mean_is_its_gaussian_posterior():
    guides, site = source(3), draw(400, 3, camera=6 * AXES[-1])
    settings = AdapterSettings(
        unlabelled_weight=0, covariance_weight=0, pseudo_count=1e6, outer_mean_precision=1
    )
    given = Labelled(site.features[:30] + 2 * AXES[-2], site.labels[:30])
    fit = SiteAdapter(guides, settings=settings).fit(site.features, given)
    prior, variance = guides.means + fit.offset_, fit.shift_ / guides.overlap + 1 / guides.counts
    for label in range(CLASSES):
        own = given.features[given.labels == label]
        naive = (prior[label] / variance[label] + own.sum(0)) / (1 / variance[label] + len(own))
        torch.testing.assert_close(fit.means_[label], naive, atol=1e-3, rtol=0)


def test_classes_that_the_site_lacks_are_held_back_and_a_mix_does_better():
    shares = torch.tensor([0.7, 0.3, 0, 0])
    guides, site = source(1.5), draw(2000, 1.5, shares)
    alone, told = (SiteAdapter(guides).fit(site.features, None, mix) for mix in (None, shares))
    scores = [recall(fit.predict, site) for fit in (alone, told)]
    assert recall(unadapted(guides), site) + 0.02 < scores[0] <= scores[1]
    assert told.prior_.min() > 0


@pytest.mark.parametrize("steps", [8, 200])
def test_the_prior_cannot_run_away_under_a_new_camera(steps):
    guides, site = source(5), draw(1000, 0.3, camera=2 * AXES[0] + 6 * AXES[-1])
    fit = SiteAdapter(guides, 0.1, AdapterSettings(n_iter=steps)).fit(site.features)
    assert fit.prior_.min() > 0.15
    assert fit.decision_prior_.min() > 0.2


def test_a_class_that_many_images_are_taken_for_keeps_its_share():
    labels = torch.multinomial(torch.tensor([0.5, 0.0, 0.5]), 1000, replacement=True)
    evidence = functional.one_hot(labels) * torch.tensor([3.0, 0, 0.3]) - torch.tensor([0, 3.0, 0])
    shares = plain = torch.ones(3) / 3
    for _ in range(100):
        plain = (evidence + plain.log()).softmax(dim=1).mean(dim=0)
        shares = estimate_shares(evidence, shares, torch.zeros(3))
    assert plain[2] < 0.01
    assert shares[2] > 0.25
    assert shares[1] < 0.01


def test_of_two_classes_neither_is_held_back_on_an_estimate():
    guides = source(1.5).over([0, 1])
    images = draw(1000, 1.5, torch.tensor([1.0, 0, 0, 0])).features
    assert SiteAdapter(guides).fit(images).decision_prior_.tolist() == [0.5, 0.5]


def test_a_small_site_holds_back_no_class_that_it_has_yet_to_meet():
    guides, shares = source(3), torch.tensor([0.4, 0.3, 0.3, 0])
    few, many = (SiteAdapter(guides).fit(draw(count, 3, shares).features) for count in (10, 2000))
    assert few.decision_prior_[3] > 0.2
    assert many.decision_prior_[3] < 0.05


def test_a_class_that_the_source_hardly_knows_is_not_taken_for_absent():
    guides, images = source(1.5), draw(2000, 1.5, torch.tensor([0.5, 0.5, 0, 0])).features
    guides = replace(guides, counts=torch.tensor([1000.0, 1000, 1000, 2]))
    shares = SiteAdapter(guides).fit(images).decision_prior_
    assert shares[2] < 0.2 * shares[0]
    assert shares[3] > 0.6 * shares[0]


def test_only_a_case_mix_holds_back_a_critical_class_and_a_label_ends_it():
    guides, shares = source(2), torch.tensor([0.5, 0.5, 0, 0])
    images = draw(2000, 2, shares).features
    estimated = SiteAdapter(guides, critical=(3,)).fit(images).decision_prior_
    assert estimated[2] < 0.05
    assert estimated[3] == estimated[0]
    assert SiteAdapter(guides, critical=(3,)).fit(images, None, shares).decision_prior_[3] < 0.01
    one = Labelled(guides.means[2:3], torch.tensor([2]))
    labelled = SiteAdapter(guides).fit(images, one).decision_prior_
    assert labelled[2] == labelled[0]


def test_labels_teach_what_the_images_alone_cannot():
    guides, site = source(3), draw(1000, 3)
    site.features[site.labels == 0] += 3 * (AXES[1] - AXES[0] + AXES[-1])
    labelled = Labelled(site.features[:60], site.labels[:60])
    alone, taught = (SiteAdapter(guides).fit(site.features, given) for given in (None, labelled))
    assert recall(taught.predict, site) > max(0.88, recall(alone.predict, site) + 0.1)


def test_labels_say_how_common_a_class_is_only_if_they_were_drawn_at_random():
    guides, site = source(3), draw(1000, 3)
    chosen = draw(80, 3, torch.tensor([0.8, 0.2, 0, 0]))
    taught = SiteAdapter(guides).fit(site.features, chosen)
    torch.testing.assert_close(taught.prior_, EVEN, atol=0.05, rtol=0)
    assert taught.decision_prior_.min() > 0.24
    counts = chosen.labels.bincount(minlength=CLASSES).float()
    assert SiteAdapter(guides).fit(site.features, chosen, drawn=counts).prior_[0] > 0.6


def test_a_new_class_is_learned_from_five_examples_and_has_no_lead():
    guides, site = source(4).over([0, 1, 2, None]), draw(1000, 4)
    examples = Labelled(site.features[site.labels == 3][:5], torch.full((5,), 3))
    fit = SiteAdapter(guides).fit(site.features, examples)
    assert recall(fit.predict, site) > 0.9
    torch.testing.assert_close(fit.decision_prior_, EVEN, atol=1e-3, rtol=0)
    assert (SiteAdapter(guides).fit(site.features).predict(site.features) != 3).all()


def test_the_residual_term_is_the_minimum_of_its_loss():
    labelled, evidence = draw(80, 1, torch.tensor([0.6, 0.4, 0, 0])), torch.randn(80, CLASSES)
    term, counts = residual_term(labelled, evidence, 0.25), labelled.labels.bincount()
    assert not term.weights[:, 2:].any()
    balance = (counts.max() / counts).sqrt()
    scores = (evidence + term(labelled.features))[:, :2] + (counts * balance).log()
    errors = functional.one_hot(labelled.labels) - scores.softmax(dim=1)
    points = labelled.features - labelled.features.mean(dim=0)
    # There the gradient is zero, so the weights are the weighted errors times their variance.
    naive = 0.25 * points.T @ (balance[labelled.labels, None] * errors)
    torch.testing.assert_close(term.weights[:, :2], naive, atol=0.01, rtol=0)


def test_a_sites_own_variation_does_not_hide_foreign_pictures():
    def site(count):
        return draw(count, 3).features + 10 * torch.randn(count, 1) * AXES[-1]

    guides = source(3)
    components, radius = fit_familiarity(guides, site(900), guides.means[:0])

    def flagged(points):
        both = (scaled_down(components, rows @ guides.whitening) for rows in (points, guides.means))
        return (squared_distances(*both).amin(dim=1) > radius**2).float().mean().item()

    assert flagged(site(2000)) == pytest.approx(0.05, abs=0.03)
    assert flagged(site(200) + 9 * AXES[-2]) > 0.95


def test_a_travelled_class_is_placed_in_the_span_and_nearer_to_the_middle():
    guides = source(3)
    middle, beyond = guides.means.mean(dim=0), guides.means[0] - guides.means[1]
    move, weights = torch.randn(WIDTH), guides.discriminant.centred().weights
    unseen = move - weights @ torch.linalg.pinv(weights, rtol=1e-4) @ move
    place = place_among(guides, middle + beyond + unseen)
    torch.testing.assert_close(place, middle + 2 / 3 * beyond, atol=1e-3, rtol=0)
