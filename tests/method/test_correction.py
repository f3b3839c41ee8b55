import pytest
import torch
from sklearn.linear_model import LogisticRegression

from locum.common.method.calibration import estimate_prior, matching_bias
from locum.common.method.correction import Correction, fit_correction
from locum.common.method.mmd import gaussian_mixture_kernel
from locum.common.method.seeding import seeded
from locum.common.method.settings import CorrectionSettings, LabelSettings
from locum.common.method.shift import Shift, TwoSampleTest, permutation_p_value
from locum.common.method.supervision import Supervisor
from tests.method import toy

EVEN = torch.tensor([0.5, 0.5])


@pytest.fixture(autouse=True)
def _seed():
    with seeded(0):
        yield


def noisy_logits(labels, noise):
    margin = 2.0 * labels - 1 + noise * torch.randn(len(labels))
    return torch.stack([-margin, margin], dim=1)


def fit(features, logits, **settings):
    return fit_correction(features, logits, torch.zeros(2), EVEN, CorrectionSettings(**settings))


def test_smoothing_matches_a_naive_loop():
    features, labels = toy.draw(30)
    logits = noisy_logits(labels, 1)
    correction = fit(features, logits)
    for feature, own, smoothed in zip(
        features, logits, correction.smooth(features, logits), strict=True
    ):
        offset = feature - features.mean(dim=0)
        weights = [
            (mark @ offset / offset.norm() / 0.05).double().exp() for mark in correction.landmarks
        ]
        opinion = sum(
            w * o for w, o in zip(weights, correction.opinions.double(), strict=True)
        ) / sum(weights)
        dissent = own - opinion - (own - opinion).mean()
        naive = own - 0.75 * dissent / (1 + (dissent.norm() / correction.tolerance) ** 6)
        torch.testing.assert_close(smoothed, naive.float(), atol=1e-4, rtol=1e-4)


def test_neighbours_outvote_noise_on_unseen_images():
    (features, labels), (unseen, truth) = toy.draw(600, spread=0.2), toy.draw(2000, spread=0.2)
    correction, logits = fit(features, noisy_logits(labels, 1.5)), noisy_logits(truth, 1.5)
    assert (logits.argmax(dim=1) == truth).float().mean() < 0.8
    assert (correction(unseen, logits).argmax(dim=1) == truth).float().mean() > 0.88


def test_a_site_with_one_class_still_names_a_clear_case_of_another():
    features, labels = toy.draw(600)
    correction = fit(features[labels == 0], noisy_logits(labels[labels == 0], 0.3))
    assert correction.bias[0] > correction.bias[1]
    assert correction(features[:1], torch.tensor([[-2.0, 2.0]])).argmax() == 1


def test_with_no_share_it_changes_nothing_and_no_landmark_is_an_image():
    features, labels = toy.draw(60)
    logits = noisy_logits(labels, 1)
    correction = fit(features, logits, smoothing=0, centring=0, prior_shift=0)
    assert torch.equal(correction(features, logits), logits)
    assert len(correction.landmarks) == 20
    assert (correction.directions(features) @ correction.landmarks.T).max() < 0.999


def test_labels_are_fitted_as_scikit_learn_fits_them(monkeypatch):
    monkeypatch.setattr("locum.common.method.supervision._BIAS_PENALTY", 0)
    features, labels = torch.randn(90, 5), torch.tensor([0] * 50 + [1] * 25 + [3] * 15)
    correction = Correction(5, 4, 1)
    supervisor = Supervisor(correction, features, LabelSettings(penalty=0.5))
    logits = supervisor.fit(features, torch.zeros(90, 4), labels)(features, torch.zeros(90, 4))
    inputs = correction.directions(features) @ supervisor._basis
    naive = LogisticRegression(class_weight="balanced", tol=1e-7).fit(inputs, labels)
    fitted = logits[:, [0, 1, 3]].softmax(dim=1).numpy()
    assert fitted == pytest.approx(naive.predict_proba(inputs), abs=2e-3)
    assert not logits[:, 2].any()


def test_the_matching_bias_and_em_recover_what_was_put_in():
    prior = torch.tensor([0.8, 0.2])
    logits = noisy_logits(torch.multinomial(prior, 20_000, replacement=True), 1)
    assert estimate_prior(logits, EVEN, 100).tolist() == pytest.approx([0.8, 0.2], abs=0.02)
    bias = matching_bias(logits + torch.tensor([0, 1.5]), prior)
    assert (bias[1] - bias[0]).item() == pytest.approx(-1.5, abs=0.1)


def test_the_discriminant_is_the_gaussians_log_ratio(monkeypatch):
    monkeypatch.setattr("locum.common.method.guides.DISCRIMINANT_SHRINKAGE", 0)
    guides, points = toy.source_guides(), torch.randn(9, toy.WIDTH)
    weights, bias = guides.discriminant(start=0)
    naive = (-guides.squared_distances(points) / 2).log_softmax(dim=1)
    torch.testing.assert_close(
        (points @ weights + bias).log_softmax(dim=1), naive, atol=1e-4, rtol=0
    )


def test_the_two_sample_test_keeps_its_level_and_finds_a_shift():
    nulls = [
        permutation_p_value(gaussian_mixture_kernel, *torch.randn(2, 20, 3)) for _ in range(200)
    ]
    assert 0.04 < sum(p <= 0.1 for p in nulls) / 200 < 0.17
    assert TwoSampleTest.run(torch.randn(200, 3), torch.randn(200, 3) + 0.7).p_value < 0.01


def test_only_the_source_moved_as_a_whole_is_a_displacement():
    guides, away = toy.source_guides(), [0, 4.0, 0, 0, 0, 0]
    assert Shift.measure(guides, toy.draw(300, away)[0]).is_displacement
    assert not Shift.measure(guides, toy.draw(300)[0]).is_displacement
    other = torch.randn(300, 1) * torch.eye(toy.WIDTH)[3] + torch.tensor(away)
    assert not Shift.measure(guides, other).is_displacement
