"""A model's file, and what is made of its outputs."""

import hashlib

import onnx
import pytest

from locum.common.errors import LocumError
from locum.export import Predictor
from tests.export import colours


def test_a_sealed_file_is_plain_onnx_and_keeps_its_digest(model_file):
    content = model_file.read_bytes()
    assert Predictor(model_file).digest == hashlib.sha256(content).hexdigest()
    model = onnx.load(model_file)
    onnx.checker.check_model(model)
    entry = model.metadata_props.pop()
    assert entry.key == "locum.sha256"
    assert entry.value == hashlib.sha256(model.SerializeToString()).hexdigest()


def test_one_changed_bit_is_found_wherever_it_is(model_file):
    content = model_file.read_bytes()
    checksum = content.index(b"locum.sha256") - 4
    for place in [*range(0, checksum, 7), checksum - 1, len(content) - 1]:
        model_file.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        with pytest.raises(LocumError, match="checksum does not match"):
            Predictor(model_file)


def test_a_foreign_picture_is_told_from_a_borderline_one(model_file):
    predictor = Predictor(model_file)
    results = [
        predictor.predict_one("a.png", colours.picture(colour))
        for colour in (colours.GREEN, colours.UNCERTAIN, colours.UNFAMILIAR, colours.FOREIGN)
    ]
    assert [(result.flag, result.foreign) for result in results] == [
        (None, False),
        ("uncertain", False),
        ("unfamiliar", False),
        ("unfamiliar", True),
    ]
