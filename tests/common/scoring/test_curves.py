import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from locum.common.scoring import curves
from locum.common.scoring.curves import GRID, ClassCalibration, Curves, OperatingPoint


def draw(random, cases, others, lead):
    """One to four images a patient, whose scores are alike and have unit variance."""
    patient = np.repeat(np.arange(cases + others), random.integers(1, 5, cases + others))
    noise = 0.8 * random.normal(size=cases + others)[patient] + 0.6 * random.normal(
        size=len(patient)
    )
    return lead * (patient < cases) + noise, patient < cases, patient


def test_the_curves_are_those_of_scikit_learn_also_with_ties():
    scores, is_case, patients = draw(np.random.default_rng(0), 20, 60, 1)
    scores = scores.round(1)
    found = Curves.of(scores, is_case, patients)
    x, y, _ = metrics.roc_curve(is_case, scores, drop_intermediate=False)
    assert np.array(found.roc) == pytest.approx(np.array([x, y]))
    precision, recall, _ = metrics.precision_recall_curve(is_case, scores)
    assert np.array(found.precision_recall) == pytest.approx(
        np.array([recall, precision])[:, -2::-1]
    )
    expected = metrics.average_precision_score(is_case, scores)
    assert found.average_precision.value == pytest.approx(100 * expected)


def test_an_operating_point_holds_the_counts_behind_each_figure():
    is_case, is_called = np.arange(20) < 5, np.isin(np.arange(20), [0, 1, 2, 3, 5, 6])
    found = OperatingPoint.of(is_called, is_case, np.arange(20))
    assert list(found.model_dump().values())[:4] == [4, 1, 2, 13]
    shares = [e.value / 100 for e in (found.sensitivity, found.specificity, found.ppv, found.npv)]
    assert shares == pytest.approx([4 / 5, 13 / 15, 4 / 6, 13 / 14])
    assert OperatingPoint.of(is_case & False, is_case, np.arange(20)).ppv is None


@pytest.mark.parametrize(("cases", "others", "lead"), [(8, 24, 3), (15, 90, 1.5)])
def test_the_bands_cover_the_true_curves(monkeypatch, cases, others, lead):
    monkeypatch.setattr(curves, "RESAMPLES", 100)

    def precision(recall):
        found = cases * recall
        return found / (found + others * norm.sf(lead + norm.isf(recall)))

    sensitivity = norm.sf(norm.isf(GRID[10]) - lead)
    area = 100 * precision(np.linspace(0.0005, 0.9995, 1000)).mean()
    random, covered = np.random.default_rng(0), []
    for _ in range(100):
        found = Curves.of(*draw(random, cases, others, lead))
        covered.append(
            [
                found.roc_band.low[10] <= sensitivity <= found.roc_band.high[10],
                found.precision_band.low[25] <= precision(0.5) <= found.precision_band.high[25],
                found.average_precision.low <= area <= found.average_precision.high,
            ]
        )
    assert np.mean(covered, axis=0).min() >= 0.9


def test_a_few_patients_in_perfect_order_leave_doubt():
    found = Curves.of(np.arange(10.0), np.arange(10) >= 5, np.arange(10))
    assert found.average_precision.low < 80 < found.average_precision.value == 100
    assert ClassCalibration.of(np.arange(10) / 10, np.arange(10) >= 5, np.arange(10)).slope is None


def test_the_calibration_slope_is_a_logistic_regressions_and_its_interval_covers():
    random, covered = np.random.default_rng(0), []
    for _ in range(200):
        patient = np.repeat(np.arange(100), 3)
        logits = random.normal(-1, 3, 100)[patient]
        is_case = random.random(100)[patient] < expit(logits / 2)
        found = ClassCalibration.of(expit(logits), is_case, patient)
        covered.append(found.slope.low <= 0.5 <= found.slope.high)
    assert 0.9 <= np.mean(covered) < 0.995
    fit = LogisticRegression(C=1e9, tol=1e-8).fit(logits[:, None], is_case)
    assert found.slope.value == pytest.approx(fit.coef_[0, 0], rel=1e-3)
    assert found.brier == pytest.approx(metrics.brier_score_loss(is_case, expit(logits)))
    assert sum(part.images * part.observed.value for part in found.bins) == pytest.approx(
        100 * is_case.sum()
    )
