from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

from locum.common.data.table import ImageTable, Row
from locum.common.scoring.comparison import LeftOut
from locum.common.scoring.evaluation import Evaluation
from locum.common.scoring.learned_from import LearnedFrom
from locum.common.scoring.recalibration import Recalibration, cross_fitted, fit_scaling
from locum.common.scoring.scores import Answers
from tests.common.scoring.support import manifest_of, softmax

PLAIN = manifest_of()
SHARES = np.array([0.1, 0.7, 0.2])


def site(count, seed=0):
    """Two images a patient, and a model that is three times too sure and expects equal shares."""
    random = np.random.default_rng(seed)
    truth = np.repeat(random.choice(3, count // 2, p=SHARES), 2)
    evidence = np.eye(3)[truth] + random.normal(size=(count, 3))
    rows = [
        Row(Path(f"{n}"), PLAIN.classes[label], f"p{n // 2}", digest=f"{n:016}")
        for n, label in enumerate(truth)
    ]
    return ImageTable(rows), softmax(3 * evidence), softmax(evidence + np.log(SHARES))


def test_newtons_method_finds_what_scipy_finds():
    random = np.random.default_rng(0)
    logits, truth, ridge = 20 * random.normal(size=(40, 3)), random.integers(3, size=40), np.ones(4)

    def loss(v):
        fitted = log_softmax(v[0] * logits + v[1:] + [1, 0, 0], axis=1)[np.arange(40), truth]
        return ((v - [1, 0, 0, 0]) ** 2).sum() / 2 - fitted.sum()

    found = fit_scaling(logits, truth, ridge, np.array([1.0, 0, 0]))
    assert [found.slope, *found.bias] == pytest.approx(minimize(loss, np.zeros(4)).x, abs=1e-4)


def test_it_recovers_the_true_probabilities_and_leaves_an_unclassified_image_alone():
    table, bold, true = site(4000)
    bold[0] = 0
    found = Recalibration.fit(PLAIN, table, bold)(bold)
    assert np.abs(found - true)[1:].mean() < 0.015 < 0.15 < np.abs(bold - true).mean()
    assert not found[0].any()


def test_a_model_that_ranks_upside_down_is_left_with_the_shares_of_the_classes():
    table, bold, _ = site(4000)
    wrong = softmax([4, 0, 0] - np.log(bold) / 3)
    found = Recalibration.fit(PLAIN, table, wrong)(wrong)
    assert found.mean(axis=0) == pytest.approx(SHARES, abs=0.03)


def test_a_stated_case_mix_is_not_replaced_by_the_shares_of_the_labelled_patients():
    table, bold, true = site(4000)
    stated = manifest_of(learned_from=LearnedFrom(case_mix=dict.fromkeys(PLAIN.classes, 1)))
    expected = softmax(np.log(true / SHARES))
    assert np.abs(Recalibration.fit(stated, table, bold)(bold) - expected).mean() < 0.015


def test_no_label_of_a_patient_moves_their_own_probabilities():
    table, bold, _ = site(60)
    other = "bcc" if table.labels[0] != "bcc" else "mel"
    changed = table.having(r._replace(label=other) if r.patient == "p0" else r for r in table)
    before, after = (cross_fitted(PLAIN, labels, bold) for labels in (table, changed))
    assert np.array_equal(before[:2], after[:2])
    assert not np.allclose(before[2:], after[2:])


def test_the_patients_who_recalibrated_a_model_are_cross_fitted_whenever_they_score_it():
    table, bold, _ = site(400)
    first, raw = table.at(range(200)), Answers.of(PLAIN, bold[:200])
    tuned = Evaluation(first, {"candidate": raw}, PLAIN, LeftOut()).recalibrated()
    expected = cross_fitted(PLAIN, first, bold[:200])
    assert tuned.answers["candidate"].probabilities == pytest.approx(expected)
    assert tuned.figures().metrics == tuned.recalibrated(False).figures().metrics

    model = tuned.manifest
    later = Evaluation.fair(table, {"candidate": model}, {"candidate": Answers.of(model, bold)}, ())
    found = later.answers["candidate"].probabilities
    assert found == pytest.approx(np.r_[expected, model.reported(bold[200:])])
    assert later.comparison().tuned == 200
