"""inspect, train, adapt, export, predict and evaluate."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch

from locum import train
from locum.common.data.form import Form
from locum.common.data.images import read_image
from locum.common.data.opening import open_table
from locum.common.method.encoder import Encoder
from locum.common.model.loading import load_bundle
from locum.common.model.network import BundleRunner
from locum.evaluation import evaluate
from tests.support import SHARED, locum, needs_shared, start, wait_until
from tests.tints import UNTRAINED, write_tinted_sites


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def balanced_accuracy(model, data):
    return json.loads(locum("evaluate", model, data, "--split", "test", "--json").stdout)[
        "balanced_accuracy"
    ]


@pytest.fixture(scope="module")
def adapted(sites, source_bundle, tmp_path_factory):
    """A folder that holds a bundle and bare images alone, after `locum adapt` and `export`."""
    root = tmp_path_factory.mktemp("hospital")
    shutil.copy(source_bundle, root / "in.safetensors")
    (root / "images").mkdir()
    for row in rows_of(sites / "dim/labels.csv"):
        if row["split"] == "train":
            shutil.copy(sites / "dim" / row["image"], root / "images")
    (root / "images/broken.jpg").write_text("not a picture")
    flags = ["--out", "own.safetensors", "--site", "dim", "--cache", "cache"]
    done = locum("adapt", "in.safetensors", "images", *flags, cwd=root, status=1)
    assert "broken.jpg" in done.stderr
    locum("export", "own.safetensors", "--out", "model.onnx", cwd=root)
    return root


def test_inspect_lists_what_is_wrong(sites, tmp_path):
    for name in ("a.jpg", "b.jpg"):
        shutil.copy(sites / "warm/images/0000.jpg", tmp_path / name)
    rows = ["image,label,lesion_id,split", "a.jpg,x,L1,train", "b.jpg,y,L1,val", "c.jpg,y,L2,test"]
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    printed = locum("inspect", ".", cwd=tmp_path, status=1).stdout
    rows = [line.split() for line in printed.splitlines()]
    assert ["all", "0", "1", "1", "1", "3"] in rows  # train, val, test, left out, and all
    assert ["l1"] in rows
    for finding in ("64 x 64: 2", "a.jpg = b.jpg", "c.jpg"):
        assert finding in printed


def test_killed_training_resumes_to_the_same_model(sites, bundle, tmp_path):
    out = tmp_path / "b.safetensors"
    checkpoint = tmp_path / "b.safetensors.unfinished/checkpoint.safetensors"
    command = ["train", sites / "source", "--config", sites / "study.toml", "--out", out]
    process = start(*command, log=tmp_path / "log", mark=tmp_path)
    wait_until(checkpoint.exists)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert not out.exists()

    assert "Resuming after step" in locum(*command).stderr
    torch.testing.assert_close(load_bundle(out).tensors(), bundle.tensors(), atol=1e-4, rtol=1e-4)
    assert not checkpoint.parent.exists()


def test_adaptation_helps_with_no_label_and_no_source_image(tmp_path):
    data = write_tinted_sites(tmp_path)
    train(data / "source", config=UNTRAINED, out=data / "in")
    shutil.rmtree(data / "source")
    images = open_table(data / "warm").split("train").paths
    (data / "images.txt").write_text("\n".join(map(str, images)))
    (data / "warm/labels.csv").rename(data / "hidden")
    locum("adapt", "in", "images.txt", "--out", "own", cwd=data)
    locum("export", "own", "--out", "own.onnx", cwd=data)
    (data / "hidden").rename(data / "warm/labels.csv")
    found = evaluate(data / "own.onnx", data / "warm", split="val", source=data / "in")
    assert found.gains["source"].difference.value > 10  # over the source model's best guesses


def test_a_bundle_holds_no_images_feature_and_the_sites_own_parts_stay_home(
    sites, source_bundle, bundle, tmp_path
):
    """With the source's camera, so that enough images are labelled surely to give guides."""
    folder = sites / "source/images"
    flags = ["--out", "own", "--onward", "next", "--site", "near"]
    locum("adapt", source_bundle, folder, *flags, cwd=tmp_path)
    own, onward = (load_bundle(tmp_path / name) for name in ("own", "next"))
    assert (own.manifest.adapted_to, onward.manifest.adapted_to) == ("near", None)
    assert onward.manifest.sites == ("near",)
    assert set(onward.tensors()) - set(bundle.tensors()) == {
        f"sites/near/{name}" for name in ("extractor", "counts", "means", "variances")
    }
    images = np.stack([read_image(path, Form(32)) for path in folder.iterdir()])
    features, width = bundle.extractor(torch.from_numpy(images)), bundle.extractor.width
    stored = torch.cat(
        [t.view(-1, width) for t in own.tensors().values() if t.shape[-1:] == (width,)]
    )
    assert torch.cdist(features, stored).min() > 0.01 * features.norm(dim=1).mean()


def test_onnx_agrees_with_pytorch_on_the_same_files(adapted, sites, tmp_path):
    shutil.copy(adapted / "model.onnx", tmp_path)
    locum("predict", tmp_path / "model.onnx", sites / "dim", "--out", tmp_path / "p.csv")
    rows, runner = (
        rows_of(tmp_path / "p.csv"),
        BundleRunner(load_bundle(adapted / "own.safetensors")),
    )
    columns = [f"p_{name}" for name in runner.manifest.classes]
    assert list(rows[0]) == [
        "path",
        "prediction",
        "confidence",
        *columns,
        "flag",
        "error",
        "alerts",
        "title",
        "model",
        "validated",
        "validation",
        "foreign",
        *(f"{level}_instance_uid" for level in ("study", "series", "sop")),
    ]
    expected, _ = runner.run(np.stack([read_image(sites / row["path"], Form(32)) for row in rows]))
    np.testing.assert_allclose([[float(r[c]) for c in columns] for r in rows], expected, atol=1e-3)
    assert os.fsencode(sys.prefix) not in (tmp_path / "model.onnx").read_bytes()


def test_evaluate_gives_a_bundle_and_its_onnx_model_the_same_score(adapted, sites):
    scores = [
        balanced_accuracy(adapted / name, sites / "dim")
        for name in ("own.safetensors", "model.onnx")
    ]
    assert scores[0] == pytest.approx(scores[1])


def test_evaluate_encodes_an_image_once_for_each_encoder(adapted, sites, bundle):
    own, data = load_bundle(adapted / "own.safetensors"), sites / "dim"
    with torch.no_grad():
        next(bundle.extractor.encoder.parameters()).neg_()
    del bundle.extractor.encoder.hash
    with mock.patch.object(Encoder, "forward", autospec=True, side_effect=Encoder.forward) as run:
        found = evaluate(own, data, split="test", in_use=bundle)
    assert (len(found.figures), run.call_count) == (3, 2 * found.images)
    alone = evaluate(bundle, data, split="test", source=bundle)
    assert found.figures["in_use"] == alone.figures["source"] != found.figures["source"]


def test_a_bad_file_gets_a_row_and_a_name_stays_text(source_model, sites, tmp_path):
    shutil.copy(sites / "source/images/0000.jpg", tmp_path / "=1+1.jpg")
    (tmp_path / "empty.png").touch()
    locum("predict", source_model, ".", "--out", "p.csv", cwd=tmp_path, status=1)
    good, bad = rows_of(tmp_path / "p.csv")
    assert (good["path"], good["error"]) == ("./=1+1.jpg", "")
    assert bad["prediction"] == ""
    assert "empty" in bad["error"]


def test_classes_are_matched_by_name_at_a_site_that_lacks_some(source_model, sites, tmp_path):
    for row in rows_of(sites / "source/labels.csv"):
        if row["label"] in ("ringed", "speckled"):
            (tmp_path / row["label"].upper()).mkdir(exist_ok=True)
            shutil.copy(sites / "source" / row["image"], tmp_path / row["label"].upper())
    figures = json.loads(locum("evaluate", source_model, tmp_path, "--json").stdout)
    assert set(figures["sensitivity"]) == {"ringed", "speckled"}
    assert figures["balanced_accuracy"] > 80


@needs_shared
def test_evaluate_agrees_with_the_independent_scorer(source_model, sites, tmp_path):
    """One class is renamed to one that the model lacks, and one has three images."""
    shutil.copytree(sites / "cool", tmp_path / "site")
    table = tmp_path / "site/labels.csv"
    table.write_text(
        table.read_text().replace("ringed", "mel").replace("even,test", "rare,test", 3)
    )
    # A .csv file has seven digits, at which the surest probabilities tie, and move the AUROC.
    lines = locum("predict", source_model, tmp_path / "site", "--out", "-").stdout.splitlines()
    pd.DataFrame(map(json.loads, lines)).to_csv(tmp_path / "p.csv")
    scorer = [
        sys.executable,
        SHARED / "tools/score.py",
        tmp_path / "p.csv",
        table,
        "--split=test",
        "--least=1",
    ]
    expected = json.loads(subprocess.check_output(scorer))
    found = json.loads(locum("evaluate", source_model, table, "--split", "test", "--json").stdout)
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_the_workstation_imports_no_torch_and_starts_no_telemetry(
    command, source_model, sites, tmp_path
):
    environment = {"PYTHONPROFILEIMPORTTIME": "1", "HOME": str(tmp_path)}
    imports = locum(command, source_model, sites / "warm", env=environment).stderr
    assert "onnxruntime" in imports
    assert "torch" not in imports
    assert not list(tmp_path.iterdir())  # ONNX Runtime's uploader would keep its queue here


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("inspect nowhere", "does not exist"),
        ("train source --out x --steps 0", "train.steps"),
        ("train source --out warm", "not a file"),
        ("predict source.safetensors warm", "locum export"),
        ("predict source.onnx warm --out source.onnx", "also an input"),
        ("export study.toml --out x.onnx", "not a whole safetensors file"),
        ("adapt source.safetensors warm --out x --device gpu", "not a device"),
        ("simulate warm/labels.csv --out x", "not valid TOML"),
    ],
)
def test_a_mistake_gets_one_message(arguments, cause, sites, source_model):
    assert cause in locum(*arguments.split(), cwd=sites, status=2, process=False).stderr
