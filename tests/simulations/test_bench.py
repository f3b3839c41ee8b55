import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, recall_score, roc_auc_score

from locum.common.errors import InputError
from locum.evaluation import evaluate
from locum.simulations.bench import cache, scoring
from locum.simulations.bench.interface import ALL, Method
from locum.simulations.bench.methods import METHODS, choose_methods
from locum.simulations.bench.page import SETS, write_page
from locum.simulations.bench.protocols import Benchmark, Truth, lay_out
from locum.simulations.bench.runs import Run, run_method
from locum.simulations.simulation import Simulation
from tests.support import ROOT, locum


@pytest.fixture
def data(sites, tmp_path):
    """A copy of the sites, which a test may change."""
    shutil.copytree(sites, tmp_path / "data")
    edit(tmp_path / "data" / "study.toml", r"sap = .*", "sap = { steps = 2 }")
    return tmp_path / "data"


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text())
    assert count
    path.write_text(text)


def bench(data, out, *flags):
    locum("bench", "accuracy", "--study", data / "study.toml", "--data", data, "--out", out, *flags)
    return json.loads(
        (out / ("new-classes.json" if "--withhold" in flags else "results.json")).read_text()
    )


def test_labels_reach_only_what_they_should_and_a_run_resumes(data, source_bundle, tmp_path):
    def run():
        flags = ["--source", source_bundle, "--methods", "locum", "labels-5,t3a"]
        rows = bench(data, tmp_path / "out", *flags)["methods"]
        return rows, {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/cache/runs/*")}

    first, stored = run()
    assert first["labels-5"]["gains"]["source"]["low"] > 0
    scored = evaluate(source_bundle, data / "warm", split="test", source=source_bundle)
    guesses = scored.figures["source"].metrics
    counted = [guesses.sensitivity[name] for name, count in guesses.counts.items() if count >= 10]
    assert len(counted) == 3
    assert first["source"]["sites"]["warm"]["accuracy"]["value"] == pytest.approx(np.mean(counted))

    for table in data.glob("[wcd]*/labels.csv"):
        edit(table, r",(ringed|speckled),test", ",even,test")
    second, kept = run()
    assert kept == stored
    assert second["t3a"]["accuracy"] != first["t3a"]["accuracy"]
    for site, row in first["t3a"]["sites"].items():
        assert second["t3a"]["sites"][site]["setting"] == row["setting"]

    for table in data.glob("[wcd]*/labels.csv"):
        edit(table, r",(ringed|speckled),train", ",even,train")
    third, stored = run()
    assert (third["locum"], third["t3a"]) == (second["locum"], second["t3a"])
    assert third["labels-5"] != second["labels-5"]

    edit(data / "study.toml", "steps = 2 }", "steps = 1 }")
    assert len(run()[1]) - len(stored) == 4  # Locum's one run and three draws, and no rival's


def test_a_site_with_one_class_is_reported_apart(data, source_bundle, tmp_path):
    edit(data / "dim" / "labels.csv", r".*,(?!even|label)\w+,(train|val|test|split)\n", "")
    results = bench(data, tmp_path / "out", "--source", source_bundle, "--methods", "locum")
    assert list(results["methods"]["locum"]["sites"]) == ["warm", "cool"]
    assert list(results["one_class"]["locum"]) == ["dim"]
    figure = results["one_class"]["source"]["dim"]["accuracy"]["value"]
    assert f"| dim | {figure:.1f} " in (tmp_path / "out" / "tables.md").read_text()


def test_a_change_of_code_makes_a_new_key_and_a_comment_does_not(tmp_path):
    files = [tmp_path / f"{number}.py" for number in range(3)]
    texts = ['"""A."""\nx = 1', '"""B."""\n\nx = 1  # why', '"""A."""\nx = 2']
    for file, text in zip(files, texts, strict=True):
        file.write_text(text)
    first, reworded, changed = (cache.code_digest([file]) for file in files)
    assert first == reworded != changed
    source, method = ({f.name for f in code} for code in (cache.SOURCE_CODE, cache.METHOD_CODE))
    assert {"guides.py", "learner.py"} <= source
    assert {"site_adapter.py", "site_model.py", "sap.py"} <= method - source


@pytest.mark.parametrize("protocol", ["splits", "halves", "pairs"])
def test_a_patient_who_gave_a_label_is_never_scored(data, source_bundle, tmp_path, protocol):
    edit(data / "study.toml", r"\nsteps = \d+", "\nsteps = 2")
    edit(data / "study.toml", r"sites = .*", 'sites = [{ name = "warm" }]')
    header, *rows = (data / "warm" / "labels.csv").read_text().splitlines()
    rows = [f"{row},{row.split(',')[-1]}-{number // 6}" for number, row in enumerate(rows)]
    (data / "warm" / "labels.csv").write_text("\n".join([f"{header},patient", *rows]))
    benchmark = lay_out(
        Simulation(study=data / "study.toml", out=tmp_path, source=source_bundle), protocol
    )
    [ceiling] = [method for method in METHODS if method.name == "ceiling"]
    runs = run_method(benchmark, ceiling)
    assert list(runs) == (["source → warm", "warm → source"] if protocol == "pairs" else ["warm"])

    times = np.zeros(len(rows))
    for trial, arrays in next(iter(runs.values()))[0]:
        scored = trial.asked.at(np.flatnonzero(arrays["is_scored"]))
        assert len(scored) > 20
        assert not set(scored.groups) & set(trial.images.groups[trial.labelled(ALL, 0)])
        times[scored.rows] += 1
    assert set(times) == ({3} if protocol == "halves" else {0, 1})


def test_a_site_gets_the_setting_that_the_others_prefer():
    labels, everything = np.arange(40) % 2, np.ones(40, bool)
    truths = dict.fromkeys("abc", Truth(labels, np.arange(40).astype(str), everything, everything))

    def runs(site, mistakes):
        trial = SimpleNamespace(site=site, asked=SimpleNamespace(rows=np.arange(40)))
        named = np.where(np.arange(40) < mistakes, 1 - labels, labels)
        return [Run(trial, {"predictions": named[None], "is_scored": everything})]

    mistakes = {"a": (0, 30), "b": (10, 0), "c": (10, 0)}
    done = {site: [runs(site, count) for count in counts] for site, counts in mistakes.items()}
    method = Method("m", "", "", list, [{"n": 0}, {"n": 1}])
    chosen = scoring.Scorer(Benchmark("splits", [], truths)).choose(method, done)
    assert {site: own.setting["n"] for site, own in chosen.items()} == {"a": 1, "b": 0, "c": 0}


def truth_of(labels, patients):
    everything = np.ones(len(labels), bool)
    return Truth(labels, patients.astype(str), everything, everything)


def test_only_other_patients_narrow_the_interval():
    labels, hits = np.arange(100) % 2, np.random.default_rng(0).choice([0.0, 1.0], 100)

    def width(copies, sites):
        truth = truth_of(labels.repeat(copies), np.arange(100).repeat(copies))
        scorer = scoring.Scorer(Benchmark("pairs", [], dict.fromkeys(sites, truth)))
        found = scorer.difference((s, hits.repeat(copies), 1 - hits.repeat(copies)) for s in sites)
        return found.high - found.low

    one = 2 * 1.96 * 10
    assert [width(1, "a"), width(9, "a"), width(1, "aaaa")] == pytest.approx([one] * 3, rel=0.1)
    assert width(1, "abcd") == pytest.approx(one / 2, rel=0.1)


def test_the_figures_match_their_definitions_with_a_floor_of_ten_images_a_class():
    random, columns, expected = np.random.default_rng(0), [], []
    for site, counts in {"a": (30, 10, 9), "b": (12, 20, 40)}.items():
        labels = np.repeat(range(3), counts)
        rows, scores = (
            np.arange(len(labels)),
            random.random((len(labels), 3)) + np.eye(3)[labels] / 2,
        )
        named, counted = scores.argmax(axis=1), np.flatnonzero(np.array(counts) >= 10)
        arrays = {"predictions": named, "probabilities": scores, "is_scored": rows >= 0}
        run = Run(SimpleNamespace(asked=SimpleNamespace(rows=rows)), arrays)
        columns.append(own := scoring.Column(site, {}, 0, [run], truth_of(labels, rows)))
        area = roc_auc_score(labels[:, None] == counted, scores[:, counted])
        assert own.auroc() == pytest.approx(100 * area)
        balanced = recall_score(labels, named, labels=counted, average="macro")
        expected.append([balanced, accuracy_score(labels, named)])
    truths = {own.site: own.truth for own in columns}
    found = [
        scoring.Scorer(Benchmark(protocol, [], truths)).accuracy(columns).value
        for protocol in ("splits", "pairs")
    ]
    assert found == pytest.approx(100 * np.mean(expected, axis=0))


def test_a_method_is_chosen_by_its_name_and_runs_beside_the_source():
    assert [method.name for method in choose_methods(["shot"])] == ["source", "shot"]
    with pytest.raises(InputError, match="shoot"):
        choose_methods(["shoot"])


@pytest.mark.slow
def test_every_row_runs_and_fills_the_page(data, source_bundle, tmp_path):
    edit(data / "study.toml", "rounds = 3", "rounds = 1")
    results = bench(data, tmp_path / "skin", "--source", source_bundle, "--methods", "all")
    rows = results["methods"]
    assert list(rows) == [method.name for method in METHODS]
    assert rows["others-all"]["accuracy"] == rows["clear"]["accuracy"]
    assert rows["no-offset"]["accuracy"] != rows["locum"]["accuracy"]
    assert "synthetic" in (tmp_path / "skin" / "tables.md").read_text()

    [stage] = bench(data, tmp_path / "skin", "--withhold", "Speckled")["stages"]
    assert stage["withheld"] == ["Speckled"]
    assert stage["rows"]["old"]["recall"]["value"] > 25

    given = ["--study", data / "study.toml", "--data", data, "--source", source_bundle]
    locum("bench", "sweep", *given, "--out", tmp_path / "skin", "--draws", 1)
    for name in list(SETS)[1:]:
        shutil.copytree(tmp_path / "skin", tmp_path / name, ignore=shutil.ignore_patterns("cache"))
    page = shutil.copy(ROOT / "docs" / "benchmarks.md", tmp_path)
    write_page(tmp_path, tmp_path / "benchmarks.md")
    assert f"| Locum | {rows['locum']['accuracy']['value']:.1f}, " in (tmp_path / page).read_text()
    assert (tmp_path / "gain.svg").exists()


ESTIMATOR = """
class Unadapted:
    def __init__(self, model):
        self.predict_proba, self.predict = model.probabilities, model.predictions

    def fit(self, features, labels, case_mix):
        pass
"""


def test_a_researchers_estimator_is_scored_as_locums_is(data, source_bundle, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(ESTIMATOR)
    monkeypatch.syspath_prepend(tmp_path)
    flags = ["--source", source_bundle, "--estimator", "mine:Unadapted"]
    rows = bench(data, tmp_path / "out", *flags, "--methods", "source")["methods"]
    assert rows["yours-locum"]["accuracy"] == rows["source"]["accuracy"]

    def sweep(*more):
        given = ["--study", data / "study.toml", "--data", data, "--out", tmp_path / "out"]
        locum("bench", "sweep", *given, "--draws", 4, *more)
        return json.loads((tmp_path / "out" / "sweep.json").read_text())

    idle, ours = sweep(*flags), sweep(*flags[:2])
    assert all(len(set(draw["accuracy"])) == 1 for draw in idle["draws"])
    assert idle["rows"]["20"]["below_source"]["value"] == 0
    assert [draw["counts"] for draw in ours["draws"]] == [draw["counts"] for draw in idle["draws"]]
    assert any(0 in draw["counts"] for draw in ours["draws"])
    assert ours["rows"]["20"]["accuracy"] > ours["source"]["accuracy"] + 5
