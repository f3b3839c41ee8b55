import json
import runpy

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from locum.common.config import parse_stored
from locum.common.scoring.alerts import Alert
from locum.common.scoring.comparison import Comparison, Gain, LeftOut, compare
from locum.common.scoring.evaluation import Evaluation
from locum.common.scoring.learned_from import LearnedFrom
from locum.common.scoring.scores import Answers, Reliability
from locum.common.scoring.validation import Validation
from tests.common.scoring.support import cases_of, manifest_of, softmax
from tests.support import SHARED, needs_shared

PLAIN = manifest_of()


def model(cases, skill, seed=0):
    """`skill` is the lead of the true class's logit over the noise, for all or for each class."""
    truth = np.array([[case.label == name for name in PLAIN.classes] for case in cases])
    noise = np.random.default_rng(seed).normal(size=truth.shape)
    return Answers.of(PLAIN, softmax(truth * np.array(skill) + noise))


@pytest.mark.parametrize("counts", [(30, 80, 15), (30, 80, 1), (4, 3, 2)])
def test_the_figures_agree_with_scikit_learn_and_survive_storage(counts):
    cases = cases_of(*counts)
    answers = model(cases, 1)
    found = compare(cases, {"candidate": answers, "source": model(cases, 0.5, 1)})
    truth, said = cases.labels, np.array(PLAIN.classes)[answers.probabilities.argmax(1)]
    figures, names = found.candidate, list(PLAIN.classes)

    balanced = 100 * metrics.balanced_accuracy_score(truth, said)
    assert figures.balanced_accuracy.value == pytest.approx(balanced)
    assert figures.metrics.balanced_accuracy == figures.balanced_accuracy.value
    assert figures.accuracy.value == pytest.approx(100 * metrics.accuracy_score(truth, said))
    recall = 100 * metrics.recall_score(truth, said, labels=names, average=None)
    assert [figures.sensitivity[name].value for name in names] == pytest.approx(recall)
    members = np.array(truth)[:, None] == names
    areas = 100 * metrics.roc_auc_score(members, answers.probabilities, average=None)
    assert [figures.class_auroc[name].value for name in names] == pytest.approx(areas)
    assert figures.auroc.value == pytest.approx(areas.mean())
    precision = 100 * metrics.precision_score(truth, said, labels=names, average=None)
    assert [figures.precision[name].value for name in names] == pytest.approx(precision)
    confusion = [[figures.confusion[row].get(column, 0) for column in names] for row in names]
    assert confusion == metrics.confusion_matrix(truth, said, labels=names).tolist()
    before = found.figures["source"].balanced_accuracy.value
    assert found.gains["source"].difference.value == pytest.approx(balanced - before)
    wrong = {str(case.path) for case, name in zip(cases, said, strict=True) if case.label != name}
    assert {mistake.image for mistake in found.mistakes} == wrong
    assert parse_stored(Comparison, found.model_dump_json(), "") == found


@needs_shared
def test_the_figures_agree_with_the_independent_scorer(tmp_path):
    cases = cases_of(30, 80, 7)
    answers = model(cases, 1)
    table = pd.DataFrame(answers.probabilities, columns=[f"p_{name}" for name in PLAIN.classes])
    said = np.array(PLAIN.classes)[answers.probabilities.argmax(1)]
    table.assign(path=cases.paths, prediction=said).to_csv(tmp_path / "p.csv")
    pd.DataFrame({"image": cases.paths, "label": cases.labels}).to_csv(tmp_path / "l.csv")
    score = runpy.run_path(str(SHARED / "tools/score.py"))["score"]
    expected = score(tmp_path / "p.csv", tmp_path / "l.csv", least=1)
    figures = compare(cases, {"candidate": answers}).candidate
    summary = json.loads(json.dumps(figures.metrics.summary()))
    assert {name: summary[name] for name in expected} == expected
    assert round(figures.balanced_accuracy.value, 2) == expected["balanced_accuracy"]
    assert round(figures.auroc.value, 2) == expected["auroc"]


def test_calibration_tells_an_honest_model_from_an_overconfident_one():
    cases = cases_of(1000, 1000, 1000)
    honest = model(cases, 1)  # With unit noise and a lead of 1, the logits are the true log odds.
    bold = Answers.of(PLAIN, softmax(5 * np.log(honest.probabilities)))
    figures = compare(cases, {"candidate": bold, "source": honest}).figures
    assert figures["source"].calibration.error < 3 < 20 < figures["candidate"].calibration.error


def test_the_calibration_error_is_the_gap_between_confidence_and_accuracy():
    assert Reliability.of(np.full(10, 0.9), np.arange(10) < 6).error == pytest.approx(30)


def test_the_three_verdicts():
    many, few = cases_of(60, 60, 60), cases_of(4, 4, 4)
    good, poor = model(many, 2.5), model(many, 1, 1)
    assert compare(many, {"candidate": good, "source": poor}).verdict == "better"
    assert compare(many, {"candidate": good}).verdict is None

    worse = compare(many, {"candidate": poor, "in_use": model(many, 0, 2), "source": good})
    assert (worse.verdict, worse.gains["in_use"].verdict) == ("worse", "better")
    assert worse.titles["source"] in worse.objection

    unsure = compare(few, {"candidate": model(few, 2), "source": model(few, 1.5, 1)})
    assert (unsure.verdict, unsure.objection) == ("too few to tell", None)
    needed = unsure.gains["source"].more_patients
    assert needed > len(few)
    assert f"{needed:,}" in unsure.sentences()[0]


def test_that_many_more_patients_usually_settle_it():
    def gain(each, seed):
        cases = cases_of(each, each, each)
        return Gain.between(cases, model(cases, 1.5, seed), model(cases, 1, seed + 1000))

    first = next(g for seed in range(99) if 12 < (g := gain(20, seed)).difference.value < 14)
    assert first.verdict == "too few to tell"
    each = (first.patients + first.more_patients) // 3
    assert 0.7 <= np.mean([gain(each, seed).verdict == "better" for seed in range(60)]) <= 0.97


def test_equal_models_need_no_more_patients_and_one_class_proves_nothing():
    cases = cases_of(300, 300, 300)
    same = Gain.between(cases, model(cases, 1), model(cases, 1))
    assert (same.more_patients, same.is_same, same.is_no_worse) == (0, True, True)
    cases = cases_of(100)
    alone = Gain.between(cases, model(cases, 9), model(cases, 0))
    assert (alone.verdict, alone.is_no_worse) == ("too few to tell", False)


def test_a_class_that_got_worse_is_marked_and_a_critical_one_is_an_objection():
    cases = cases_of(100, 100, 100)
    alert = Alert(threshold=0.1, sensitivity=0.9, set_on="source", cases=0, among=PLAIN.classes)
    answers = {"candidate": model(cases, (0, 4, 4)), "in_use": model(cases, 1, 1)}
    for alerts in ({}, {"mel": alert}):
        found = Evaluation(cases, answers, manifest_of(alerts=alerts), LeftOut()).comparison()
        assert (found.verdict, found.gains["in_use"].worse_classes) == ("better", ["mel"])
        assert "mel" in found.objection if alerts else found.objection is None


def test_models_may_spell_and_order_their_classes_differently():
    cases = cases_of(20, 20, 20)
    new = model(cases, 1)
    old = Answers.of(manifest_of(("BCC", "NV", "MEL")), new.probabilities[:, ::-1])
    assert compare(cases, {"candidate": new, "in_use": old}).gains["in_use"].difference.value == 0


def test_a_model_carries_what_was_measured_and_chance_counts_for_nothing():
    cases, measured = cases_of(20, 20, 3), []
    for skill in (-1, 3):
        figures = compare(cases, {"candidate": (answers := model(cases, skill))}).candidate
        manifest = manifest_of(validation=(found := Validation.of(figures, "lab", 43)))
        assert found.balanced_accuracy == figures.balanced_accuracy.value
        for fact in ("lab", str(found.date), f"{found.balanced_accuracy:.1f}", "43", "33.3"):
            assert fact in manifest.standing
        assert "validated" not in manifest.standing.lower()
        measured.append((manifest.is_validated, compare(cases, {"candidate": answers}).objection))
    (poor, objection), good = measured
    assert (poor, bool(objection), good) == (False, True, (True, None))


def test_a_figure_travels_only_with_ten_images_of_two_classes():
    for counts, travels in {(10, 10): True, (10, 9, 9): False}.items():
        cases = cases_of(*counts)
        figures = compare(cases, {"candidate": model(cases, 1)}).candidate
        assert bool(Validation.of(figures, "lab", None)) == travels


def test_of_a_patient_who_taught_a_model_only_what_a_refit_answered_is_scored():
    rows = cases_of(3, 3)
    rows = rows.having(
        r._replace(digest=f"{n:016}", patient=f"p{n // 2}") for n, r in enumerate(rows)
    )
    old = manifest_of(learned_from=LearnedFrom().remembering(rows.at([0, 2])))
    manifests, answers = {"candidate": PLAIN, "in_use": old}, model(rows, 1)
    refitted = {"in_use": {rows.digests[0]}}
    found = Evaluation.fair(rows, manifests, dict.fromkeys(manifests, answers), (), 0, refitted)
    assert found.table.digests == rows.at([0, 4, 5]).digests
    assert found.left_out == LeftOut(learned_from=1, same_patients=2)
