"""The Python API, as it is used from a notebook."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import locum
from locum.common.data.pairing import one_for_each
from locum.common.scoring.comparison import TITLES
from locum.export.writing.card import model_card
from tests.support import ROOT
from tests.support import locum as command

BRIEF = {"model": {"backbone": "small", "image_size": 32}, "train": {"steps": 4}}
BRIEF["train"]["augmentation"] = "none"
NO_SAP = {"sap": {"steps": 0}}


@pytest.fixture(scope="module")
def table(sites):
    """With an index that is not the rows' order, as after a filter or a shuffle."""
    rows = pd.read_csv(sites / "warm" / "labels.csv").sample(80, random_state=0)
    return rows.assign(
        path=[str(sites / "warm" / name) for name in rows.image], who=rows.index // 2
    )


@pytest.fixture(scope="module")
def arrays(table):
    return np.stack([Image.open(path) for path in table.path])


def one_buffer(arrays):
    buffer = np.empty_like(arrays[0])
    for array in arrays:
        buffer[:] = array
        yield buffer


def opened_and_closed(paths):
    for path in paths:
        with Image.open(path) as picture:
            yield picture


def test_training_is_the_same_from_arrays_and_from_pictures(table, arrays):
    first = locum.train(arrays, table.label.to_numpy(), patients=table.who, config=BRIEF)
    pictures, names = opened_and_closed(table.path), [f"0{who}" for who in table.who]
    second = locum.train(pictures, table.label.astype("category"), patients=names, config=BRIEF)
    assert first.model.classes == tuple(sorted(set(table.label)))
    assert first.training_images + first.validation_images == len(table)
    assert first.model.manifest == second.model.manifest
    assert len(repr(first)) < 500


def test_every_form_of_images_scores_alike(source_model, table, arrays):
    forms = [arrays, list(arrays / 255), one_buffer(arrays), opened_and_closed(table.path)]
    figures = [locum.evaluate(source_model, each, table.label).candidate for each in forms]
    assert figures[0].metrics.images == len(table)
    assert all(each == figures[0] for each in figures)


def test_a_table_may_lie_apart_from_its_images(source_model, sites, tmp_path):
    shutil.copy(sites / "warm" / "labels.csv", tmp_path)
    apart = locum.evaluate(source_model, sites / "warm", tmp_path / "labels.csv", split="val")
    assert apart == locum.evaluate(source_model, sites / "warm", split="val")


def test_a_few_labels_and_their_patients_are_remembered(bundle, table, tmp_path):
    known = np.arange(len(table)) < 30
    labels = table.label.astype("string").where(known)  # The others are pd.NA.
    mix = table.label.value_counts()
    done = locum.adapt(bundle, table.path, labels, patients=table.who, case_mix=mix, config=NO_SAP)
    assert done.model.manifest.learned_from.case_mix == dict(mix)
    assert sum(done.model.manifest.learned_from.labels.values()) == 30
    assert any(re.search(r"\b30\b", step) for step in done.report.steps)
    card = model_card(done.model.manifest, "own", "0" * 64)
    assert re.findall(r"30 label\w+", card) == ["30 labels"]

    done.model.save(str(tmp_path / "own.safetensors"))
    again = locum.load(tmp_path / "own.safetensors")
    assert (type(again), type(done.onward)) == (locum.SiteModel, locum.SharedModel)
    scored = locum.evaluate(again, table.path, table.label, patients=table.who.astype(float))
    assert scored.images == (~table.who.isin(table.who[known])).sum() < 50


def test_a_class_is_added_from_arrays_and_exported(bundle, arrays, tmp_path):
    inverted = 200 - arrays[:12] // 16  # so faint that all twelve are much alike
    done = locum.adapt(bundle, arrays, new_classes={"negative": inverted[:10]}, config=NO_SAP)
    predictor = locum.export_onnx(done.model, tmp_path / "own.onnx").predictor
    assert [each.prediction for each in predictor.predict(inverted[10:])] == ["negative"] * 2


def test_a_class_that_is_kept_in_a_later_adaptation_keeps_its_examples_out(bundle, table, arrays):
    examples = 255 - arrays[:10]
    first = locum.adapt(bundle, arrays, new_classes={"negative": examples}, config=NO_SAP)
    later = locum.adapt(first.model, arrays, config=NO_SAP).model
    assert "negative" in later.classes
    scored = locum.evaluate(later, [*examples, *arrays], ["negative"] * 10 + list(table.label))
    assert (scored.images, scored.left_out.learned_from) == (80, 10)


def test_adapting_a_sites_model_again_says_what_it_forgets(bundle, table, arrays, caplog):
    mix = table.label.value_counts()
    first = locum.adapt(bundle, arrays, table.label, case_mix=mix, config=NO_SAP).model
    locum.adapt(first, arrays, table.label, case_mix=mix, config=NO_SAP)
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    learned = locum.adapt(first, arrays, config=NO_SAP).model.manifest.learned_from
    assert (learned.labels, learned.case_mix) == ({}, None)
    [warning] = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert "labels" in warning
    assert "case mix" in warning


def test_an_export_names_the_model_that_it_compared_with(bundle, table, arrays, tmp_path):
    own = locum.adapt(bundle, arrays, config=NO_SAP).model
    done = locum.export_onnx(own, tmp_path / "own.onnx", validate=arrays, labels=table.label)
    assert done.comparison.titles == locum.evaluate(own, arrays, table.label).titles
    assert done.comparison.titles["source"] == TITLES["shared"]
    assert TITLES["shared"] in done.card.read_text()


@pytest.mark.parametrize(
    "labels",
    [
        [1, 0, None],
        pd.Series([1, 0, None]),
        pd.Series([1, 0, None], dtype="Int64"),
        np.array([[1.0], [0.0], [np.nan]]),
        torch.tensor([1, 0, torch.nan]),
        [b"1", " 0 ", pd.NaT],
    ],
)
def test_numbers_are_labels_however_they_are_held(labels):
    assert one_for_each(3, labels, None, may_lack=True) == (["1", "0", ""], [""] * 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, t, a: locum.train(t), "two lists or columns"),
        (lambda m, t, a: locum.train(t[["path"]], t.label), "not as DataFrame"),
        (lambda m, t, a: locum.train(a, t.label[1:]), "80 images and 79 labels"),
        (lambda m, t, a: locum.train(a, pd.get_dummies(t.label).to_numpy()), "not a row"),
        (lambda m, t, a: locum.train(a, ["even"] * 80), "two classes"),
        (lambda m, t, a: locum.train(a, t.label, config={"trian": {}}), "nearest is 'train'"),
        (lambda m, t, a: locum.train(a, t.label, seed=-1), "the call: seed"),
        (lambda m, t, a: locum.evaluate(m, a[..., 0], t.label), "needs a last axis"),
        (lambda m, t, a: locum.evaluate(m, torch.tensor(a), t.label), "A tensor"),
        (lambda m, t, a: locum.evaluate(m, set(t.path), t.label), "in the same order"),
        (lambda m, t, a: locum.evaluate(m, a, [None, *t.label[1:]]), "Image 0 has no label"),
        (lambda m, t, a: locum.evaluate(m, a, t.label, split="test"), "`split`"),
        (lambda m, t, a: locum.evaluate(torch.nn.Identity(), a, t.label), "needs a bundle"),
        (lambda m, t, a: locum.adapt(m, ROOT / "examples", t.label), "in the same order"),
        (lambda m, t, a: locum.adapt(m, a, dict(enumerate(t.label))), "not as dict"),
        (lambda m, t, a: locum.adapt(m, a, patients=t.who), "goes with a list of `labels`"),
        (lambda m, t, a: locum.adapt(m, a, t.label.factorize()[0]), "lacks the labels"),
        (lambda m, t, a: locum.adapt(m, a, case_mix={"even": 2, "ringed": -1}), "case mix"),
        (lambda m, t, a: locum.adapt(m, a, new_classes={"": a[:5]}), "is no class name"),
        (lambda m, t, a: locum.adapt(m, a[:5]), "at least 16"),
        (lambda m, t, a: locum.adapt(locum.Adaptation(m, m, None, 0, 0), a), "its `.model`"),
        (lambda m, t, a: locum.load(t.path.iloc[0]), "not a whole safetensors file"),
        (lambda m, t, a: locum.simulate({"name": "x"}, "out"), "path of a TOML file"),
    ],
)
def test_a_wrong_call_is_told_what_to_change(call, message, bundle, table, arrays):
    with pytest.raises(locum.LocumError, match=message):
        call(bundle, table, arrays)


def test_no_output_replaces_an_input(bundle, source_bundle, sites, tmp_path):
    data, server = tmp_path / "data", tmp_path / "server"
    shutil.copytree(sites / "warm", data)
    server.mkdir()
    for name in ("model", "server/source.safetensors", "data/own.report.json"):
        shutil.copy(source_bundle, tmp_path / name)
    (server / "server.json").write_text("{}")
    (config := tmp_path / "config.toml").write_text("train.weights = 'model'")
    model, labels, image = tmp_path / "model", data / "labels.csv", data / "images" / "0000.jpg"

    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before, state = contents(), [server / "source.safetensors", server / "checkpoint.safetensors"]
    for out in (labels, image, *state):
        with pytest.raises(locum.LocumError, match=re.escape(out.name)):
            bundle.save(out)
        command("adapt", model, data, "--out", out, status=2)
        command("suggest", model, data, "--out", out, status=2)
    for out in (labels, image, config, model, *state):
        with pytest.raises(locum.LocumError, match=re.escape(out.name)):
            locum.train(data, config=config, out=out)
    command("adapt", model, data, "--out", model, status=2)
    command("adapt", model, data, "--out", tmp_path / "a", "--onward", tmp_path / "a", status=2)
    command("adapt", data / "own.report.json", data, "--out", data / "own.safetensors", status=2)
    with pytest.raises(locum.LocumError, match="state of a study"):
        locum.simulate(sites / "study.toml", server)
    bench = ["bench", "accuracy", "--study", sites / "study.toml", "--data", sites]
    assert "state of a study" in command(*bench, "--out", server, status=2).stderr
    assert contents() == before


BASE_INSTALL = """
import sys
import locum
assert not {"numpy", "pydantic", "PIL"} & set(sys.modules), "the import is not light"
for name in ("torch", "timm", "onnx", "safetensors", "flwr", "sklearn", "scipy", "psutil"):
    sys.modules[name] = None  # which makes it missing
onnx_file, bundle, data = sys.argv[1:]
print(locum.evaluate(onnx_file, data, split="val").images)
for name in locum.__all__:
    try:
        getattr(locum, name)
    except ImportError as error:
        print(name, error)
try:
    locum.evaluate(bundle, data)
except locum.LocumError as error:
    print("bundle", error)
"""


def test_the_base_install_scores_onnx_and_names_the_extra(source_model, source_bundle, sites):
    script = [sys.executable, "-P", "-c", BASE_INSTALL, source_model, source_bundle, sites / "warm"]
    images, *lines = subprocess.check_output(script, text=True).splitlines()
    assert int(images) > 20
    extras = {line.split()[0]: re.search(r'pip install "locum\[(\w+)', line)[1] for line in lines}
    assert extras.pop("simulate") == extras.pop("Results") == "simulation"
    assert {"train", "adapt", "import_model", "export_onnx", "load", "bundle"} <= set(extras)
    assert set(extras.values()) == {"train"}


def test_the_manual_names_all_that_is_public():
    manual = (ROOT / "docs" / "python.md").read_text()
    assert [
        name for name in locum.__all__ if f"`{getattr(locum, name).__name__}" not in manual
    ] == []
