"""A site sets its alerts and recalibrates its probabilities, on a model with a wide margin."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import locum
from locum.export.service.protocol import Input, infer
from tests.support import locum as command
from tests.tints import UNTRAINED, write_tinted_sites


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = write_tinted_sites(tmp_path_factory.mktemp("tints"))
    locum.train(root / "source", config=UNTRAINED, out=root / "source.safetensors")
    return root


def export(root, out, *flags, status=0):
    given = ["export", root / "source.safetensors", "--out", out]
    return command(*given, *flags, status=status)


def test_a_chosen_alert_catches_what_it_promises_and_shows_its_price(root, tmp_path):
    out, report = tmp_path / "model.onnx", tmp_path / "report.html"
    flags = ["--validate", root / "warm", "--split", "all", "--report", report]
    printed = export(root, out, *flags, "--alert", "BLUE=90%").stdout
    predictor, rows = locum.Predictor(out), pd.read_csv(root / "warm/labels.csv")
    alert, results = (
        predictor.manifest.alerts["blue"],
        predictor.predict(root / "warm" / rows.image),
    )
    is_raised, is_foreign = np.array([(bool(r.alerts), r.foreign) for r in results]).T
    is_raised, rows = is_raised[~is_foreign], rows[~is_foreign]
    assert alert.is_assured
    assert 0.9 <= is_raised[rows.label == "blue"].mean() < 1
    assert alert.false_alerts.value == pytest.approx(100 * is_raised[rows.label != "blue"].mean())
    for text in (printed, report.read_text()):
        assert str(alert.false_alerts) in text
    assert [step.command for step in predictor.manifest.provenance] == ["train", "export"]


def test_recalibration_mends_the_probabilities_and_changes_no_class(root, tmp_path):
    rows = pd.read_csv(root / "warm/labels.csv").assign(path=lambda r: root / "warm" / r.image)
    seen, fresh = rows[rows.split == "val"], rows[rows.split != "val"]
    results, losses = [], []
    for is_wanted in (False, True):
        predictor = locum.export_onnx(
            root / "source.safetensors",
            tmp_path / "model.onnx",
            validate=seen.path,
            labels=seen.label,
            site="warm",
            alerts={"red": 0.8},
            recalibrate=is_wanted,
        ).predictor
        found = list(predictor.predict(fresh.path))
        results.append([(result.prediction, result.alerts, result.flag) for result in found])
        pairs = zip(found, fresh.label, strict=True)
        losses.append(-np.nanmean(np.log([result.probabilities[label] for result, label in pairs])))
    assert results[0] == results[1]
    assert losses[1] < losses[0] / 2

    scores = pd.DataFrame(locum.evaluate(predictor, fresh.path, fresh.label).scores())
    shown = {result.path: result.probabilities["red"] for result in found}
    assert scores.p_red.tolist() == pytest.approx([shown[p] for p in scores.path], nan_ok=True)
    content = [fresh.path.iloc[0].read_bytes()]
    [served] = infer(predictor, [Input("files", "BYTES", [1], lambda: content)], ["probabilities"])
    assert served.values[0] == pytest.approx(list(found[0].probabilities.values()))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--alert blue=0.9", "--validate"),
        ("--split val --by sex", "split, by"),
        ("--validate warm --split all --alert bleu=0.9", "blue"),
        ("--validate warm --split all --alert blue=90", "0 to 1"),
        ("--validate warm --split all --alert blue", "NAME=VALUE"),
        (
            "--validate warm --split all --alert blue=0.9 --map blue= --map *=red --map grey=grey",
            " 0",
        ),
    ],
)
def test_a_choice_that_cannot_be_kept_writes_no_model(root, tmp_path, flags, cause):
    words = [root / word if word == "warm" else word for word in flags.split()]
    assert cause in export(root, tmp_path / "model.onnx", *words, status=2).stderr
    assert not list(tmp_path.iterdir())


def adapt(root, out, *flags, status=0):
    given = ["adapt", root / "source.safetensors", root / "warm", "--out", out]
    return command(*given, *flags, status=status)


def test_random_labels_teach_a_model_judge_it_and_set_its_alerts(root, tmp_path):
    rows, out = pd.read_csv(root / "warm/labels.csv"), tmp_path / "own.safetensors"
    rows[["image", "label"]][:120].to_csv(table := tmp_path / "labels.csv", index=False)
    (config := tmp_path / "settings.toml").write_text("[train]\nalerts = { blue = 0.8 }")
    flags = ["--labels", table, "--config", config]
    assert "blue" in adapt(root, out, *flags).stderr
    waiting = locum.load(out).manifest
    assert (bool(waiting.alerts["blue"].off), waiting.validation) == (True, None)
    later = locum.export_onnx(out, tmp_path / "own.onnx", validate=root / "warm", split="all")
    assert later.predictor.manifest.alerts["blue"].is_assured

    printed = adapt(root, out, *flags, "--random-labels", "--scores", tmp_path / "s.csv").stdout
    manifest, scores = locum.load(out).manifest, pd.read_csv(tmp_path / "s.csv")
    assert sum(manifest.learned_from.labels.values()) == len(scores) == 120
    assert f"{manifest.validation.balanced_accuracy:.1f}" in printed
    assert manifest.validation.is_cross_validated
    assert (manifest.alerts["blue"].promise, manifest.alerts["blue"].is_cross_validated) == (
        80,
        True,
    )
    assert manifest.provenance[-1].data.keys() > {"its labelled images"}


def test_labels_that_are_noise_get_no_good_figure_by_cross_validation(root):
    rows = pd.read_csv(root / "warm/labels.csv")[:40]
    noise = rows.label.sample(frac=1, random_state=0)
    paths, twice = [*(root / "warm" / rows.image)], []
    for path in paths:  # Each patient has a second image, nearly the same.
        pixels = np.array(Image.open(path))
        twice += [pixels, pixels + 1]
    done = locum.adapt(
        root / "source.safetensors", twice, noise.repeat(2), patients=rows.index.repeat(2)
    )
    assert (done.comparison.refitted, done.comparison.patients) == (80, 40)
    assert done.comparison.candidate.balanced_accuracy.low < 25
    assert not done.onward.manifest.provenance[-1].data


def test_a_cache_or_an_increment_that_cannot_serve_is_named(root, tmp_path, caplog):
    images = [np.array(Image.open(root / f"warm/{number}.png")) for number in range(20)]
    given = {"config": {"increment": {"method": "tido"}}}
    locum.adapt(root / "source.safetensors", images, new_classes={"new": images[:2]}, **given)
    assert not caplog.text
    locum.adapt(root / "source.safetensors", images, cache=tmp_path, **given)
    assert "increment.method" in caplog.text
    assert "cache" in caplog.text


def test_a_sites_choices_outlast_its_model(root):
    config = {"train": {"alerts": {"blue": 0.8}, "titles": {"blue": "Blue"}}}
    own = locum.adapt(root / "source.safetensors", root / "warm", config=config).model
    for given in (None, config):
        manifest = locum.adapt(own, root / "warm", config=given).model.manifest
        assert (manifest.alerts["blue"].sensitivity, manifest.title("blue")) == (0.8, "Blue")


def test_a_class_whose_alert_the_site_chose_is_not_held_back(root):
    images = [root / f"source/{number}.png" for number in range(400) if number % 4 != 2]
    plain, chosen = (
        locum.adapt(root / "source.safetensors", images, alerts=alerts).model.manifest.held_back
        for alerts in (None, {"blue": 0.8})
    )
    assert (plain, chosen) == (("blue",), ())


def test_a_refit_that_loses_a_new_class_takes_it_out_of_the_case_mix(root):
    rows = pd.read_csv(root / "warm/labels.csv")[:40]
    images = [*(root / "warm" / rows.image)]
    done = locum.adapt(
        root / "source.safetensors",
        images,
        ["rare", *rows.label[1:]],
        new_classes={"rare": images[:1]},
        case_mix={"red": 9, "green": 10, "blue": 10, "grey": 10, "Rare": 1},
    )
    assert done.comparison.refitted == 40
