import json
import runpy

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from locum.common.config import parse_stored
from locum.common.scoring.alerts import Alert
from locum.common.scoring.comparison import Comparison, Gain, chooses, compare
from locum.common.scoring.figures import Answers, Case
from locum.common.scoring.validation import Validation
from tests.common.scoring.support import manifest_of, softmax
from tests.support import SHARED, needs_shared

PLAIN = manifest_of()


def cases_of(*counts):
    labels = np.repeat(PLAIN.classes[: len(counts)], counts).tolist()
    return [Case(f"{row}.png", label, f"patient {row}") for row, label in enumerate(labels)]


def model(cases, skill, seed=0, manifest=PLAIN):
    """`skill` is the lead of the true class's logit over the noise, for all or for each class."""
    truth = np.array([[case.label == name for name in PLAIN.classes] for case in cases])
    noise = np.random.default_rng(seed).normal(size=truth.shape)
    return Answers(manifest, softmax(truth * np.array(skill) + noise))


def test_the_figures_agree_with_scikit_learn_and_survive_storage():
    cases = cases_of(30, 80, 15)
    answers = model(cases, 1)
    found = compare(cases, {"candidate": answers, "source": model(cases, 0.5, 1)})
    truth, said = [c.label for c in cases], np.array(PLAIN.classes)[answers.probabilities.argmax(1)]
    figures, names = found.candidate, list(PLAIN.classes)

    balanced = 100 * metrics.balanced_accuracy_score(truth, said)
    assert figures.balanced_accuracy.value == pytest.approx(balanced)
    precision = 100 * metrics.precision_score(truth, said, labels=names, average=None)
    assert [figures.precision[name].value for name in names] == pytest.approx(precision)
    confusion = [[figures.confusion[row].get(column, 0) for column in names] for row in names]
    assert confusion == metrics.confusion_matrix(truth, said, labels=names).tolist()
    before = found.figures["source"].balanced_accuracy.value
    assert found.gains["source"].difference.value == pytest.approx(balanced - before)
    wrong = {case.image for case, name in zip(cases, said, strict=True) if case.label != name}
    assert {mistake.image for mistake in found.mistakes} == wrong
    assert parse_stored(Comparison, found.model_dump_json(), "") == found


@needs_shared
def test_the_figures_agree_with_the_independent_scorer(tmp_path):
    cases = cases_of(30, 80, 7)
    answers = model(cases, 1)
    labels = pd.DataFrame(cases)
    table = pd.DataFrame(answers.probabilities, columns=[f"p_{name}" for name in PLAIN.classes])
    said = np.array(PLAIN.classes)[answers.probabilities.argmax(1)]
    table.assign(path=labels.image, prediction=said).to_csv(tmp_path / "p.csv")
    labels.to_csv(tmp_path / "l.csv")
    score = runpy.run_path(str(SHARED / "tools/score.py"))["score"]
    expected = score(tmp_path / "p.csv", tmp_path / "l.csv")
    figures = compare(cases, {"candidate": answers}).candidate
    summary = json.loads(json.dumps(figures.metrics.summary()))
    assert {name: summary[name] for name in expected} == expected
    assert round(figures.balanced_accuracy.value, 2) == expected["balanced_accuracy"]
    assert round(figures.auroc.value, 2) == expected["auroc"]


def test_calibration_tells_an_honest_model_from_an_overconfident_one():
    cases = cases_of(1000, 1000, 1000)
    honest = model(cases, 1)  # With unit noise and a lead of 1, the logits are the true log odds.
    bold = Answers(PLAIN, softmax(5 * np.log(honest.probabilities)))
    figures = compare(cases, {"candidate": bold, "source": honest}).figures
    assert figures["source"].calibration.error < 3 < 20 < figures["candidate"].calibration.error


def test_the_three_verdicts():
    many, few = cases_of(60, 60, 60), cases_of(4, 4, 4)
    good, poor = model(many, 2.5), model(many, 1, 1)
    assert compare(many, {"candidate": good, "source": poor}).verdict == "better"
    assert compare(many, {"candidate": good}).verdict is None

    worse = compare(many, {"candidate": poor, "in_use": model(many, 0, 2), "source": good})
    assert (worse.verdict, worse.gains["in_use"].verdict) == ("worse", "better")
    assert worse.objection == "it is measurably worse than the source model"

    unsure = compare(few, {"candidate": model(few, 2), "source": model(few, 1.5, 1)})
    assert (unsure.verdict, unsure.objection) == ("too few to tell", None)
    assert "more would be needed" in unsure.sentences()[0]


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
    assert (same.more_patients, same.sentence()[:15]) == (0, "Within 2 points")
    cases = cases_of(100)
    assert Gain.between(cases, model(cases, 9), model(cases, 0)).verdict == "too few to tell"


def test_a_class_that_got_worse_is_marked_and_a_critical_one_is_an_objection():
    cases = cases_of(100, 100, 100)
    alert = Alert(threshold=0.1, sensitivity=0.9, set_on="source", cases=0, among=PLAIN.classes)
    for alerts, objection in [({}, None), ({"mel": alert}, "fewer cases of mel")]:
        new = model(cases, (0, 4, 4), manifest=manifest_of(alerts=alerts))
        found = compare(cases, {"candidate": new, "in_use": model(cases, 1, 1)})
        assert (found.verdict, found.gains["in_use"].worse_classes) == ("better", ["mel"])
        assert (found.objection and found.objection[20:38]) == objection


def test_models_may_spell_and_order_their_classes_differently():
    cases = cases_of(20, 20, 20)
    new = model(cases, 1)
    old = Answers(manifest_of(("BCC", "NV", "MEL")), new.probabilities[:, ::-1])
    assert compare(cases, {"candidate": new, "in_use": old}).gains["in_use"].difference.value == 0


def test_a_model_at_chance_is_not_called_validated():
    cases = cases_of(20, 20, 20)
    assert "chance" in compare(cases, {"candidate": model(cases, -1)}).objection
    counts = dict.fromkeys("abcde", 20)
    scored = {"date": "2025-03-01", "counts": counts, "sensitivity": {}, "site": "lab"}
    poor, good = (
        manifest_of(validation=Validation(balanced_accuracy=value, **scored)) for value in (17, 70)
    )
    assert (poor.is_validated, good.is_validated) == (False, True)
    assert poor.standing.startswith("Validation failed at lab on 2025-03-01: 17.0%")
    assert good.standing.startswith("Validated at lab on 2025-03-01: 70.0%")


def test_half_of_the_patients_choose_however_they_are_spelled():
    assert 450 < sum(chooses(f"patient {number}") for number in range(1000)) < 550
    assert all(chooses(f"Patient  P{n}") == chooses(f"patient p{n}") for n in range(20))
