"""The guides of findings and their estimator, on Gaussian features whose truth is known."""

import pytest
import torch
from sklearn.metrics import roc_auc_score

from locum.common.method.findings import FindingGuides, contrasts_of
from locum.common.method.findings_adapter import FindingsAdapter
from locum.common.method.labels import Labelled
from locum.common.method.questions import Questions, answers_in
from locum.common.method.statistics import pooled_guides, statistics_of, without_camera

WIDTH, NAMES = 96, ("a", "b", "c")
PLAIN = 3 * torch.eye(3, WIDTH)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def draw(count, prevalences=(0.3, 0.1, 0.2), contrasts=PLAIN, unknown=0.0):
    marks = (torch.rand(count, len(contrasts)) < torch.tensor(prevalences)).long()
    features = marks.float() @ contrasts + torch.randn(count, WIDTH)
    return features, marks.where(torch.rand(marks.shape) >= unknown, -1)


def fitted(features, marks, patients=None):
    guides = FindingGuides.fit(features, marks, 2 * marks.shape[1], "")
    patients = torch.arange(len(marks)) if patients is None else patients
    return guides.denoised(features, marks, patients, torch.ones(len(marks)))


def test_marks_give_the_guides_and_statistics_of_one_row_for_each_known_mark():
    features, marks = draw(300, unknown=0.3)
    marks[:20], weights = -1, torch.rand(300)
    rows, labels = answers_in(marks)
    guides = FindingGuides.fit(features, marks, 6, "", weights)
    naive = FindingGuides.fit(features[rows], labels, 6, "", weights[rows])
    for name in ("counts", "means", "cholesky"):
        torch.testing.assert_close(getattr(guides, name), getattr(naive, name), atol=1e-4, rtol=0)
    ours = statistics_of(guides, features + 1, marks, NAMES)
    residuals = ((features[rows] + 1 - guides.means[labels]) @ guides.whitening).double()
    torch.testing.assert_close(ours.sums[3], residuals[labels == 3].sum(0), atol=1e-3, rtol=0)


def test_an_answer_competes_with_its_own_question_and_with_unknown():
    scores, questions = torch.randn(2, 7), Questions(findings=True)
    expected = scores[0, [2, 3, 6]].log_softmax(0)[1] + scores[1].log_softmax(0)[6]
    torch.testing.assert_close(questions.cross_entropy(scores, torch.tensor([3, 6])), -expected / 2)


def test_a_rare_finding_borrows_from_one_like_it_and_copies_of_a_patient_prove_nothing():
    truth = torch.zeros(3, WIDTH)
    truth[:2, 0] = 1.5
    features, marks = draw(1500, (0.3, 0.02, 0.02), truth)
    measured = contrasts_of(FindingGuides.fit(features, marks, 6, "").means)
    errors = (contrasts_of(fitted(features, marks).means) - truth).norm(dim=1)
    assert (errors[1:] < 0.5 * (measured - truth).norm(dim=1)[1:]).all()
    assert errors[1] < 0.6 * truth[1].norm()  # Shrinking it alone towards zero would not do.
    copied = features.repeat(5, 1), marks.repeat(5, 1)
    as_patients, as_images = fitted(*copied, torch.arange(1500).repeat(5)), fitted(*copied)
    assert contrasts_of(as_patients.means)[2].norm() < contrasts_of(as_images.means)[2].norm() / 2


def test_other_prevalences_are_learned_and_another_camera_is_taken_out():
    guides, wanted = fitted(*draw(3000)), (0.1, 0.3, 0.2)
    features, marks = draw(1500, wanted)
    site = FindingsAdapter(guides).fit(features)
    torch.testing.assert_close(site.prior_[1::2], torch.tensor(wanted), atol=0.04, rtol=0)

    features, marks = draw(1500)
    features += 1.5
    before = guides.questions.probabilities(guides.discriminant(features)) > 0.5
    after = FindingsAdapter(guides).fit(features).predict(features)
    assert (before == marks).float().mean() < 0.7 < 0.88 < (after == marks).float().mean()


def test_drawn_marks_and_a_case_mix_set_prevalences_and_chosen_marks_do_not():
    guides, (features, marks) = fitted(*draw(2000)), draw(500)
    chosen = Labelled(features, marks).where(marks[:, 0] == 1)
    alone, taught = (FindingsAdapter(guides).fit(features, own) for own in (None, chosen))
    torch.testing.assert_close(taught.prior_, alone.prior_)
    drawn, mix = torch.tensor([100.0, 400, 0, 0, 0, 0]), torch.tensor([torch.nan, 0.4, 0])
    site = FindingsAdapter(guides).fit(features, None, mix, drawn)
    assert site.prior_[1::2].tolist() == pytest.approx([0.78, 0.4, 0.001], abs=0.02)
    assert torch.equal(site.predict(features)[:, 1], alone.predict(features)[:, 1])
    assert site.predict(features)[:, 2].sum() < alone.predict(features)[:, 2].sum() / 2


def test_the_pool_teaches_a_small_source_whatever_the_other_camera():
    truth = PLAIN / 2
    source, (features, marks) = fitted(*draw(60, contrasts=truth)), draw(2000, contrasts=truth)
    pool = statistics_of(source, without_camera(source, features + 3, marks), marks, NAMES)
    before, after = (
        (contrasts_of(guides.means) - truth).norm(dim=1)
        for guides in (source, pooled_guides(source, pool))
    )
    assert (after < 0.7 * before).all()


def test_a_new_finding_is_not_taken_for_a_plainer_one_that_its_examples_also_show():
    truth = torch.eye(2, WIDTH) * torch.tensor([[40], [6]])
    features, marks = draw(1000, (0.3, 0.2), truth)
    guides = fitted(features, marks[:, :1]).over([0, None])
    rows = ((marks[:, 1] == 1) & (marks[:, 0] == 1)).nonzero()[:5, 0]
    rows = torch.cat([rows, ((marks[:, 1] == 1) & (marks[:, 0] == 0)).nonzero()[:5, 0]])
    examples = Labelled(features[rows], torch.tensor([[-1, 1]]).expand(10, 2))
    found = FindingsAdapter(guides).fit(features, examples).predict_proba(features)
    assert roc_auc_score(marks[:, 1], found[:, 1]) > 0.9
