"""Each kind of information, on Gaussian classes whose truth is known."""

import pytest
import torch
from torch.nn import functional

from locum.common.method.calibration import estimate_prior
from locum.common.method.expectation import place_among
from locum.common.method.familiarity import allowing, fit_familiarity
from locum.common.method.guides import SourceGuides, squared_distances
from locum.common.method.labels import Labelled, residual_term
from locum.common.method.offset import site_offset
from locum.common.method.seeding import seeded
from locum.common.method.shift import Shift, among_classes
from locum.common.method.site_fit import OWN_COVARIANCE, Deviations, Evidence, fit_site
from locum.common.method.site_prior import estimated_prior, site_decision_prior

WIDTH, CLASSES = 24, 4
AXES = torch.eye(WIDTH)
EVEN = torch.full((CLASSES,), 1 / CLASSES)
NONE = Labelled(torch.zeros(0, WIDTH), torch.zeros(0, dtype=torch.long))


@pytest.fixture(autouse=True)
def _seed():
    with seeded(0):
        yield


def draw(count, apart, shares=EVEN, camera=0.0):
    labels = torch.multinomial(shares, count, replacement=True)
    return Labelled(torch.randn(count, WIDTH) + apart * AXES[labels] + camera, labels)


def source(apart):
    return SourceGuides.fit(*draw(4000, apart), CLASSES, "").with_radius(draw(500, apart)[0])


def fitted(guides, images, labelled=NONE, mix=None, sharpness=1.0, critical=()):
    shift = Shift.measure(guides, images)
    labels = torch.arange(1000) % CLASSES
    with seeded(0):
        error = (guides.discriminant(guides.draw(labels)).argmax(dim=1) != labels).float().mean()
    evidence = Evidence(lambda x: torch.zeros(len(x), CLASSES), lambda t: sharpness * t, error)
    offset = site_offset(guides, sharpness, images, shift, mix)
    return fit_site(guides, CLASSES, offset, evidence, images, labelled, shift, EVEN, mix, critical)


def recall(linear, site, prior=EVEN):
    right = (linear(site.features) + prior.log()).argmax(dim=1) == site.labels
    return (site.labels.bincount(right.float()) / site.labels.bincount()).nanmean().item()


def test_only_the_move_among_the_classes_changes_the_evidence():
    guides, move = source(3), 5 * torch.randn(WIDTH)
    weights = guides.discriminant.centred().weights
    torch.testing.assert_close(among_classes(guides, move) @ weights, move @ weights)
    between = guides.means[0] - guides.means[2]
    torch.testing.assert_close(among_classes(guides, between), between, atol=1e-4, rtol=0)


def test_the_signs_tell_a_camera_from_other_diseases():
    guides = source(5)
    diseases = Shift.measure(guides, draw(600, 5, torch.tensor([0.9, 0.1, 0, 0])).features)
    camera = Shift.measure(guides, draw(600, 5, camera=6 * AXES[-1]).features)
    assert (diseases.new_camera, diseases.clusters) == (0, 0)
    assert (camera.new_camera, camera.clusters) == (1, 1)
    assert Shift.measure(source(1), draw(600, 1, camera=6 * AXES[-1]).features).clusters == 0


def test_a_new_camera_is_undone():
    guides, site = source(3), draw(1000, 3, camera=4 * AXES[0] + 6 * AXES[-1])
    fit = fitted(guides, site.features)
    assert recall(guides.discriminant, site) < 0.5
    assert recall(fit.linear, site, fit.decision_prior) > 0.9


def test_a_site_of_one_class_keeps_it_under_a_new_camera():
    guides, shares = source(3), torch.tensor([1.0, 0, 0, 0])
    site = draw(300, 3, shares, camera=6 * AXES[-1])
    assert Shift.measure(guides, site.features).camera > 1
    fit = fitted(guides, site.features)
    assert recall(fit.linear, site, fit.decision_prior) > 0.9


def test_a_deviation_is_judged_under_the_widened_covariance():
    guides, images = source(3), draw(500, 3).features * (1 + 9 * AXES[-1])
    means = guides.means + torch.randn_like(guides.means)
    term = Deviations(guides, 0 * AXES[0], guides.means, images).discriminant(means)
    own = OWN_COVARIANCE * (images - among_classes(guides, images)).T.cov(correction=0)
    covariance = (guides.metric @ guides.metric.T).inverse() + own
    moved, unmoved = (
        torch.distributions.MultivariateNormal(centres, covariance).log_prob(images[:, None])
        for centres in (means, guides.means)
    )
    naive = guides.discriminant(images) + moved - unmoved
    torch.testing.assert_close(term(images), naive, atol=2e-3, rtol=0)


def test_classes_that_the_site_lacks_are_held_back_and_a_mix_does_better():
    shares = torch.tensor([0.7, 0.3, 1e-3, 1e-3])
    guides, site = source(1.5), draw(2000, 1.5, torch.tensor([0.7, 0.3, 0, 0]))
    alone, told = fitted(guides, site.features), fitted(guides, site.features, mix=shares)
    scores = [recall(fit.linear, site, fit.decision_prior) for fit in (alone, told)]
    assert recall(guides.discriminant, site) + 0.02 < scores[0] <= scores[1]
    assert told.prior.min() > 0


def test_weak_evidence_does_not_rule_out_a_class_that_many_images_are_taken_for():
    guides, site = source(5), draw(1000, 0.3, camera=1.2 * AXES[:CLASSES].sum(0) + 0.8 * AXES[0])
    evidence = 0.1 * guides.discriminant(site.features - 0.3 * AXES[0])
    assert estimate_prior(evidence, EVEN, 200).min() < 0.02
    assert estimated_prior(evidence, 0.001, EVEN, 0 * EVEN, CLASSES).min() > 0.1
    torch.testing.assert_close(fitted(guides, site.features, sharpness=0.1).decision_prior, EVEN)


def test_a_model_that_errs_often_holds_back_a_class_that_only_its_mistakes_name():
    guides, site = source(1.5), draw(1000, 1.5, torch.tensor([0.5, 0.5, 0, 0]))
    evidence = guides.discriminant(site.features)
    for error, is_held_back in ((0, False), (0.3, True)):
        prior = estimated_prior(evidence, error, EVEN, 0 * EVEN, CLASSES)
        assert (prior[2:].max() < 0.05) == is_held_back


def test_a_small_site_holds_back_no_class_that_it_has_yet_to_meet():
    guides, shares = source(8), torch.tensor([0.4, 0.3, 0.3, 0])
    few, many = (fitted(guides, draw(count, 8, shares).features) for count in (10, 1000))
    torch.testing.assert_close(few.decision_prior, EVEN)
    assert many.decision_prior[3] < 0.01


def test_only_a_case_mix_holds_back_a_critical_class():
    guides, shares = source(8), torch.tensor([0.5, 0.5, 0, 0])
    images = draw(1000, 8, shares).features
    estimated = fitted(guides, images, critical=[3]).decision_prior
    assert estimated[2] < 0.01
    assert estimated[3] > 0.9 * estimated[0]
    assert fitted(guides, images, mix=shares + 1e-3, critical=[3]).decision_prior[3] < 0.01


def test_labels_teach_what_the_images_alone_cannot():
    guides, site = source(3), draw(1000, 3)
    site.features[site.labels == 0] += 3 * (AXES[1] - AXES[0] + AXES[-1])
    labelled = Labelled(site.features[:60], site.labels[:60])
    alone, taught = fitted(guides, site.features), fitted(guides, site.features, labelled)
    assert recall(taught.linear, site) > max(0.88, recall(alone.linear, site) + 0.1)


def test_a_first_label_of_two_classes_makes_no_other_rare():
    guides, site = source(3), draw(500, 3)
    first = Labelled(guides.means[:2], torch.arange(2))
    assert fitted(guides, site.features, first).prior.min() > 0.15


def test_the_residual_term_is_the_minimum_of_its_loss():
    guides, labelled = source(1), draw(80, 1, torch.tensor([0.6, 0.4, 0, 0]))
    evidence = torch.randn(80, CLASSES)
    term = residual_term(guides, labelled, evidence)
    assert not term.weights[:, 2:].any()
    basis, counts = guides.metric / guides.class_variance.sqrt(), labelled.labels.bincount()
    balance = (counts.max() / counts).sqrt()
    scores = (evidence + term(labelled.features))[:, :2] + (counts * balance).log()
    errors = functional.one_hot(labelled.labels) - scores.softmax(dim=1)
    points = (labelled.features - labelled.features.mean(dim=0)) @ basis
    # There the gradient is zero, so the weights are the weighted errors times their variance.
    naive = 6 * points.T @ (balance[labelled.labels, None] * errors)
    torch.testing.assert_close(term.weights[:, :2], basis @ naive, atol=0.01, rtol=0)


def test_a_sites_habits_do_not_hide_foreign_pictures():
    def site(count):
        return draw(count, 3).features + 10 * torch.randn(count, 1) * AXES[-1]

    guides = source(3)
    habits, radius = fit_familiarity(guides, site(900), guides.means[:0])

    def flagged(points):
        both = (allowing(habits, rows @ guides.whitening) for rows in (points, guides.means))
        return (squared_distances(*both).amin(dim=1) > radius**2).float().mean().item()

    assert flagged(site(2000)) == pytest.approx(0.05, abs=0.03)
    assert flagged(site(200) + 9 * AXES[-2]) > 0.95


def test_a_new_class_is_placed_in_the_span_and_nearer_to_the_middle_than_its_examples():
    guides = source(3)
    middle, beyond = guides.means.mean(dim=0), guides.means[0] - guides.means[1]
    elsewhere = (move := torch.randn(WIDTH)) - among_classes(guides, move)
    place = place_among(guides, middle + beyond + elsewhere)
    torch.testing.assert_close(place, middle + 2 / 3 * beyond, atol=1e-4, rtol=0)


def test_a_new_class_leads_only_while_it_has_few_examples_and_the_model_errs():
    def lead(examples, error):
        decision = site_decision_prior(EVEN, torch.tensor([0.0, 0, 0, examples]), 3, error)
        assert decision[0] == decision[1] == decision[2]
        return float(decision[3] / decision[0])

    assert lead(5, 0.3) > 1.2 > 1.02 > lead(500, 0.3) > 1
    assert lead(5, 0) == lead(0, 0.3) == 1
