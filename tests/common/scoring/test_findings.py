"""Scoring findings, against scikit-learn and against simulated truth."""

from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import norm
from sklearn.metrics import log_loss, recall_score, roc_auc_score

from locum.common.data.marks import as_label
from locum.common.data.table import ImageTable, Row
from locum.common.method.settings import Architecture
from locum.common.model.manifest import Calibration, Manifest
from locum.common.scoring.alerts import fit_alerts, raised
from locum.common.scoring.comparison import Comparison, Gain, compare
from locum.common.scoring.evaluation import Evaluation
from locum.common.scoring.intervals import ranking_difference
from locum.common.scoring.recalibration import Recalibration
from locum.common.scoring.scores import Answers, score
from locum.common.scoring.tables import comparison_tables

NAMES, SHARES = ("edema", "mass", "nodule", "hernia"), np.array([0.4, 0.2, 0.3, 0.01])


def findings_manifest(prior=SHARES, names=NAMES):
    calibration = Calibration(temperature=1, prior=prior, decision_prior=[0.5] * len(prior))
    entries = {"model": Architecture(), "extractor_hash": "", "calibration": calibration}
    return Manifest(classes=names, findings=True, **entries)


MANIFEST = findings_manifest()


def cases(count=400, seed=0):
    """The table, its marks with a tenth unknown, and a maker of calibrated answers."""
    random = np.random.default_rng(seed)
    truth = random.random((count, len(NAMES))) < SHARES
    marks = np.where(random.random(truth.shape) < 0.1, -1, truth)
    marks[:, 0], noise = truth[:, 0], random.normal(size=truth.shape)
    labels = [as_label({n: m for n, m in zip(NAMES, row, strict=True) if m >= 0}) for row in marks]
    rows = [
        Row(Path(f"{n}.png"), text, f"p{n}", digest=f"{n:064x}") for n, text in enumerate(labels)
    ]

    def answers(gap):
        evidence = np.multiply(gap, noise + np.multiply(gap, truth - 0.5))
        return Answers.of(MANIFEST, expit(evidence + logit(SHARES)))

    return ImageTable(rows), marks, answers


def test_the_figures_are_scikit_learns_on_the_known_marks():
    table, marks, answers = cases()
    own, known = answers(1.0), marks >= 0
    figures = score(table.labels, own, table.groups)
    for place, name in enumerate(NAMES):
        truth, given = marks[known[:, place], place], own.raw[known[:, place], place]
        called = given > SHARES[place]
        assert figures.class_auroc[name].value == pytest.approx(100 * roc_auc_score(truth, given))
        assert figures.sensitivity[name].value == pytest.approx(100 * recall_score(truth, called))
        specificity = recall_score(truth, called, pos_label=0)
        assert figures.specificity[name].value == pytest.approx(100 * specificity)
    assert figures.averaged == NAMES[:3]
    mean = np.mean([figures.class_auroc[name].value for name in NAMES[:3]])
    assert figures.headline.value == figures.metrics.headline == pytest.approx(mean)
    assert figures.log_loss.value == pytest.approx(log_loss(marks[known], own.raw[known]))
    floor = score(table.labels, Answers.commonest(table.labels), table.groups)
    assert floor.headline.value == floor.chance == 50
    assert floor.accuracy.value == pytest.approx(figures.metrics.always_majority)


def test_copies_of_a_patients_image_make_no_figure_surer():
    table, _, answers = cases(150)
    once, places = Gain.between(table, answers(2.0), answers(1.0)), np.repeat(np.arange(150), 2)
    twice = Gain.between(table.at(places), answers(2.0).at(places), answers(1.0).at(places))
    assert twice.classes["mass"].low == pytest.approx(once.classes["mass"].low)


@pytest.mark.parametrize("positives", [2, 10, 50])
def test_the_interval_of_a_change_holds_the_truth(positives):
    random, marks = np.random.default_rng(0), (np.arange(100) < positives)[:, None]
    truth, held = 100 * (norm.cdf(1.5 / 2**0.5) - norm.cdf(1 / 2**0.5)), 0
    for _ in range(300):
        noise, other = random.normal(size=(2, *marks.shape))
        old = marks + 0.7 * noise + 0.51**0.5 * other
        found = ranking_difference(1.5 * marks + noise, old, marks, np.arange(100))
        held += found.low <= truth <= found.high
    assert held >= 0.93 * 300


def test_the_verdict_rests_on_the_mean_auroc_and_marks_a_finding_that_got_worse():
    table, _, answers = cases()
    found = compare(table, {"candidate": answers([3, 0.4, 3, 1]), "source": answers(1.0)})
    gain, figures = found.gains["source"], found.figures
    change = figures["candidate"].headline.value - figures["source"].headline.value
    assert gain.difference.value == pytest.approx(change)
    assert (found.verdict, gain.worse_classes) == ("better", ["mass"])
    marked = [row[0] for t in comparison_tables(found) for row in t.rows if "WORSE" in row[-1]]
    assert marked == ["mass"]
    assert compare(table, {"candidate": answers(0.3), "source": answers(1.0)}).verdict == "worse"
    stored = Comparison.model_validate_json(found.model_dump_json())
    assert np.array_equal(stored.cases.answers()["source"].chosen, answers(1.0).chosen)
    page = stored.by({"half": {row.path: str(n % 2) for n, row in enumerate(table)}}).report()
    assert page.count("ROC curve of") == len(NAMES)
    assert "worse, " in page


def test_with_no_finding_on_both_sides_there_is_no_verdict():
    table, marks, answers = cases(60)
    well = np.flatnonzero((marks < 1).all(axis=1))
    found = compare(
        table.at(well), {"candidate": answers(2).at(well), "source": answers(1).at(well)}
    )
    assert found.verdict == "too few to tell"
    assert not found.gains["source"].is_no_worse
    assert found.report()


def test_only_findings_that_some_model_has_are_scored():
    table, _, answers = cases()
    two, three = (findings_manifest(SHARES[:n], NAMES[:n]) for n in (2, 3))
    manifests = {"candidate": two, "in_use": three}
    said = {r: Answers.of(m, answers(2.0).raw[:, : len(m.classes)]) for r, m in manifests.items()}
    evaluation = Evaluation.fair(table, manifests, said, ())
    assert evaluation.table.classes == NAMES[:3]
    assert evaluation.gain("in_use").worse_classes == ["nodule"]
    assert evaluation.validation("a").beats_chance


def test_recalibration_mends_each_finding_on_its_own():
    table, _, answers = cases(3000)
    right = answers(1.5).raw
    wrong = expit(logit(right) * [2, 0.5, 1, 1] + [0, 0, 1.5, 0])
    fit = Recalibration.fit(MANIFEST, table, wrong)
    assert fit.temperature[:3] == pytest.approx([2, 0.5, 1], rel=0.15)
    assert np.abs(fit(wrong) - right).mean() < 0.015
    assert Recalibration.model_validate_json(fit.model_dump_json()) == fit


def test_a_handful_of_marks_does_not_recalibrate_a_finding():
    table, _, answers = cases()
    given, few = answers(1.5).raw, [as_label({"hernia": n < 4}) for n in range(7)]
    table = table.labelled([*few, *table.marking(NAMES[:3]).labels[7:]])
    found = Recalibration.fit(MANIFEST, table, given)(given)
    assert found[:, 3] == pytest.approx(given[:, 3])
    assert found[:, 0] != pytest.approx(given[:, 0])


def test_an_alert_catches_its_share_whatever_a_later_model_takes_the_prevalence_to_be():
    table, marks, answers = cases()
    given = answers(3.0).raw
    alerts = fit_alerts(MANIFEST, {"mass": 0.9}, table.labels, given, "site", table.groups)
    fires = raised(MANIFEST.described(alerts=alerts), "mass", given)
    assert fires[marks[:, 1] == 1].mean() >= 0.9
    assert alerts["mass"].false_alerts.value == pytest.approx(100 * fires[marks[:, 1] == 0].mean())
    later = findings_manifest(SHARES / 10).described(alerts=alerts)
    rarer = expit(logit(given) - logit(SHARES) + logit(SHARES / 10))
    assert np.array_equal(raised(later, "mass", rarer), fires)
