"""A model's file, and what is made of its outputs."""

import csv
import hashlib
import json
import math
import pickle

import onnx
import pytest

from locum.common.errors import LocumError
from locum.export import Predictor
from tests.export import colours
from tests.support import locum

NOT_CLASSIFIED = "not classified: needs review"
DARK_RED = colours.FOREIGN[::-1]  # whose colour would raise the alert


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


def test_a_model_that_no_site_has_adapted_allows_for_another_camera(model_file):
    model_file.write_bytes(colours.model(adapted_to=None))
    near, far = (
        Predictor(model_file).predict_one("a.png", colours.picture(colour))
        for colour in (DARK_RED, (80, 0, 0))
    )
    assert (near.prediction, near.flag, near.alerts) == ("red", "unfamiliar", ("red",))
    assert (far.prediction, far.alerts) == (NOT_CLASSIFIED, ())


def test_a_foreign_picture_has_no_figure_and_stops_no_program(model_file):
    result = Predictor(model_file).predict_one("a.png", colours.picture(DARK_RED))
    assert (result.probabilities, result.alerts, result.error) == ({}, (), None)
    assert f"{result.prediction} {result.confidence:.2f}" == f"{NOT_CLASSIFIED} nan"
    assert math.isnan(pickle.loads(pickle.dumps(result)).probabilities["red"])


def test_no_table_or_heat_map_gives_a_foreign_picture_a_class(model_file, tmp_path):
    (tmp_path / "a.png").write_bytes(colours.picture(DARK_RED))
    (tmp_path / "b.png").write_bytes(colours.picture(colours.GREEN))

    def predict(*flags):
        done = locum("predict", model_file, "a.png", "b.png", *flags, cwd=tmp_path)
        assert "1 of 2" in done.stderr
        return done.stdout

    shown = predict("--heat-maps", "maps")
    assert NOT_CLASSIFIED in shown.splitlines()[1]
    assert not {"red", "nan", "ALERT:"} & set(shown.split())
    [heat_map] = (tmp_path / "maps").iterdir()
    assert (heat_map.name[:7], heat_map.stat().st_mode & 0o077) == ("b.green", 0)
    predict("--out", "out.csv")
    assert (tmp_path / "out.csv").stat().st_mode & 0o077 == 0
    sheet = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    for row in next(sheet), json.loads(predict("--out", "-").splitlines()[0]):
        assert row["prediction"] == row["title"] == NOT_CLASSIFIED
        assert not any(row[key] for key in ("confidence", "p_red", "p_green", "p_blue", "alerts"))


def test_a_pickled_predictor_needs_no_file(model_file):
    predictor, picture = Predictor(model_file), colours.picture(colours.RED)
    model_file.unlink()
    copy = pickle.loads(pickle.dumps(predictor))
    assert copy.digest == predictor.digest
    assert copy.predict_one("a", picture) == predictor.predict_one("a", picture)
