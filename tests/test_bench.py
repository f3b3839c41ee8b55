import json
import re
import shutil

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_curve

from locum.simulations.bench import figures
from locum.simulations.bench.images import Truth
from tests.support import locum


def bench(data, source, out, *methods):
    flags = ["--study", data / "study.toml", "--data", data, "--source", source, "--out", out]
    locum("bench", "accuracy", *flags, "--methods", *methods, timeout=1200)
    return json.loads((out / "results.json").read_text())


def test_tuning_is_blind_to_the_test_labels_and_a_run_resumes(sites, source_bundle, tmp_path):
    data, out = tmp_path / "data", tmp_path / "out"
    shutil.copytree(sites, data)
    study = (data / "study.toml").read_text().replace("steps = 60", "steps = 4")
    (data / "study.toml").write_text(study.replace("rounds = 3", "rounds = 1"))
    first = bench(data, source_bundle, out, "fair", "locum", "mix", "t3a")["methods"]
    assert first["locum"]["gain"]["low"] < first["locum"]["gain"]["points"]
    assert first["locum"]["sites"]["source"]["forgetting"] is not None
    kept = {path: path.stat().st_mtime_ns for path in out.glob("cache/*.safetensors")}

    for table in data.glob("[wcd]*/labels.csv"):
        table.write_text(re.sub(r",(ringed|speckled),test", ",even,test", table.read_text()))
    second = bench(data, source_bundle, out, "fair", "locum", "mix", "t3a")["methods"]
    assert {path: path.stat().st_mtime_ns for path in out.glob("cache/*.safetensors")} == kept
    for name in ("fair", "t3a"):
        assert second[name]["mean"] != first[name]["mean"]
        for chosen in ("setting", "bias", "validation"):
            assert second[name][chosen] == first[name][chosen]


@pytest.mark.slow
def test_every_method_runs_and_source_only_scores_as_evaluate_does(sites, source_bundle, tmp_path):
    rows = bench(sites, source_bundle, tmp_path, "all")["methods"]
    assert all(row["mean"]["balanced_accuracy"] for row in rows.values())
    scored = locum("evaluate", source_bundle, sites / "warm", "--split", "test", "--json").stdout
    for figure in ("accuracy", "balanced_accuracy", "auroc"):
        ours = rows["source"]["sites"]["warm"][figure]
        assert ours == pytest.approx(json.loads(scored)[figure], abs=0.1)


def test_the_figures_match_scikit_learns():
    random = np.random.default_rng(0)
    labels, guesses, scores = (
        random.integers(3, size=200),
        random.integers(3, size=200),
        random.random(200),
    )
    balanced = figures.image_weights(labels) @ (labels == guesses)
    assert balanced == pytest.approx(balanced_accuracy_score(labels, guesses))
    false, true, _ = roc_curve(labels == 0, scores, drop_intermediate=False)
    assert figures.sensitivity_at(0.8, scores, labels == 0) == pytest.approx(
        100 * true[false <= 0.2].max()
    )
    sure = np.tile([0.9, 0.1], (10, 1))
    assert figures.calibration_error(sure, np.array([0] * 6 + [1] * 4)) == pytest.approx(30)


def test_copies_within_a_group_do_not_narrow_the_interval():
    random = np.random.default_rng(0)
    labels, gap = np.arange(100) % 2, random.choice([-1.0, 1.0], 100)

    def width(copies):
        truth = Truth(labels.repeat(copies), tuple(np.arange(100).repeat(copies).astype(str)))
        low, high = figures.interval(
            [figures.resampled_weights(truth, random) @ gap.repeat(copies)]
        )
        return high - low

    assert width(1) == pytest.approx(2 * 1.96 * 10, rel=0.1)
    assert width(9) == pytest.approx(width(1), rel=0.1)


def test_the_tuned_bias_undoes_one_that_was_put_in():
    random = np.random.default_rng(0)
    labels = random.choice(3, 3000, p=[0.7, 0.2, 0.1])
    scores = 2 * np.eye(3)[labels] + random.normal(size=(3000, 3)) + [0, -1, 2]
    bias = figures.tune_bias({"a": scores}, {"a": Truth(labels, ())})
    assert bias - bias[0] == pytest.approx([0, 1, -2], abs=0.3)


@pytest.mark.slow
def test_new_classes_are_measured_beside_their_rivals(sites, tmp_path):
    study = (sites / "study.toml").read_text().replace("margin = 0.2", "max_distance = 9")
    (tmp_path / "study.toml").write_text(study + "[increment]\nsteps = 3")
    flags = ["--study", tmp_path / "study.toml", "--data", sites, "--out", tmp_path]
    locum("bench", "accuracy", *flags, "--withhold", "Speckled", timeout=1200)
    [stage] = json.loads((tmp_path / "new-classes.json").read_text())["stages"]
    recalls = {(row["method"], row["examples"]): row["recall"] for row in stage["rows"]}
    assert recalls["before the increment", None] == 0
    assert min(recalls["Locum", 20], recalls["nearest class mean", 20]) > 40
