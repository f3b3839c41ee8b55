"""Released bundles and ONNX models answer as they did, and are still of use."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from locum.export import Predictor
from tests.common.migrations.archive import RELEASES, assert_answers, expected, from_release, unpack


def each_model(suffix):
    models = [
        (r, name) for r in RELEASES for name in expected(r)["answers"] if name.endswith(suffix)
    ]
    return pytest.mark.parametrize(("release", "name"), models)


@each_model(".onnx")
def test_a_model_answers_as_it_did(stored, release, name):
    assert_answers(name, expected(release)["answers"][name])


@from_release(*RELEASES)
def test_a_model_opens_without_torch(stored):
    script = (
        "import sys; sys.modules.update(torch=None, safetensors=None)\n"
        "from locum.export import Predictor\n"
        "[result] = Predictor('models/fp32.onnx').predict(['probes/oblong.png'])\n"
        "sys.exit(result.error)"
    )
    subprocess.run([sys.executable, "-P", "-c", script], check=True)


@each_model(".safetensors")
def test_a_bundle_answers_as_it_did(stored, release, run, name):
    run(f"export {name} --out now.onnx")
    assert_answers("now.onnx", expected(release)["answers"][name])


@pytest.mark.slow
def test_a_bundle_of_resnet18_and_dinov2_answers_as_it_did(stored, run):
    unpack("networks", stored)
    run("export bundles/networks.safetensors --out now.onnx")
    assert_answers("now.onnx", json.loads((stored / "networks.json").read_text()))


@pytest.mark.slow
@from_release("0.2.0")
def test_the_default_and_an_imported_bundle_answer_as_they_did(stored, release, run):
    unpack("networks", stored, release)
    for name, answers in json.loads((stored / "networks.json").read_text()).items():
        run(f"export {name} --out now.onnx")
        assert_answers("now.onnx", answers)


@from_release(*RELEASES)
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("source", "--new-class speckled=data/speckled --labels data/source/labels.csv"),
        ("onward", "--case-mix even=2,irregular=1,ringed=1,speckled=1"),
        ("everything", ""),
    ],
)
def test_a_bundle_can_be_adapted_again(stored, release, run, name, flags):
    Path("study.toml").write_text("sap.steps = 10")
    options = f"--config study.toml --site warm --no-cache --seed 1 --device cpu {flags}"
    outputs = "--out own.safetensors --onward next.safetensors"
    run(f"adapt bundles/{name}.safetensors data/source/images {options} {outputs}")
    run("export own.safetensors --out own.onnx")
    assert Predictor("own.onnx").classes == ("even", "irregular", "ringed", "speckled")
    unseen = {"0.1.0": "data/source --split test", "0.2.0": "data/scans --split all"}[release]
    scores = json.loads(run(f"evaluate own.onnx {unseen} --json"))
    assert scores["accuracy"] > scores["always_majority"]
