"""Released bundles and ONNX models answer as they did, and are still of use."""

import json

import pytest

from locum.export import Predictor
from tests.common.migrations.archive import EXPECTED, assert_answers, unpack

ANSWERS = EXPECTED["answers"]


@pytest.mark.parametrize("name", [name for name in ANSWERS if name.endswith(".onnx")])
def test_a_model_answers_as_it_did(stored, name):
    assert_answers(name, ANSWERS[name])


@pytest.mark.parametrize("name", [name for name in ANSWERS if name.endswith(".safetensors")])
def test_a_bundle_answers_as_it_did(stored, run, name):
    run(f"export {name} --out now.onnx")
    assert_answers("now.onnx", ANSWERS[name])


@pytest.mark.slow
def test_a_bundle_of_resnet18_and_dinov2_answers_as_it_did(stored, run):
    unpack("networks", stored)
    run("export bundles/networks.safetensors --out now.onnx")
    assert_answers("now.onnx", json.loads((stored / "networks.json").read_text()))


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("source", "--new-class speckled=data/speckled --labels data/source/labels.csv"),
        ("onward", "--case-mix even=2,irregular=1,ringed=1,speckled=1"),
        ("everything", ""),
    ],
)
def test_a_bundle_can_be_adapted_again(stored, run, name, flags):
    options = f"--config study.toml --site warm --no-cache --seed 1 --device cpu {flags}"
    outputs = "--out own.safetensors --onward next.safetensors"
    run(f"adapt bundles/{name}.safetensors data/source/images {options} {outputs}")
    run("export own.safetensors --out own.onnx")
    assert Predictor("own.onnx").classes == ("even", "irregular", "ringed", "speckled")
    scores = json.loads(run("evaluate own.onnx data/source --split test --json"))
    assert scores["accuracy"] > scores["always_majority"]
