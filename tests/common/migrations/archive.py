"""What 0.1.0 stored and answered. `make.py` wrote the archives, which are never made anew."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from locum.export import Predictor

FOLDER = Path(__file__).with_name("0.1.0")
PLACEHOLDER = "/archive"

with tarfile.open(FOLDER / "stored.tar.xz") as _archive:
    EXPECTED = json.load(_archive.extractfile("expected.json"))


def unpack(name, root):
    with tarfile.open(FOLDER / f"{name}.tar.xz") as archive:
        archive.extractall(root, filter="data")
    for path in [*root.rglob("*.json"), *root.rglob("*.toml")]:
        path.write_text(path.read_text().replace(PLACEHOLDER, str(root)))
    return root


def assert_answers(model, expected):
    """The same result for each probe image of the working folder, and the same distance."""
    predictor, probes = Predictor(model), [then["path"] for then in expected["results"]]
    for now, then in zip(predictor.predict(probes), expected["results"], strict=True):
        assert list(now.probabilities) == list(then["probabilities"])
        assert now.probabilities == pytest.approx(then["probabilities"], abs=1e-4)
        if "int8" not in str(model):  # A probability near 0 or 1 could hide a large change.
            assert now.probabilities == pytest.approx(then["probabilities"], rel=0.01, abs=1e-25)
        assert (now.prediction, list(now.alerts)) == (then["prediction"], then["alerts"])
        assert now.flag == then["flag"]
    pixels = [Image.open(p).resize(expected["size"], Image.Resampling.NEAREST) for p in probes]
    assert predictor.run(np.stack(pixels))[1] == pytest.approx(expected["distances"], rel=1e-3)


def leaves(value, path=()):
    """Each plain value of nested tables and lists, by its path."""
    if not isinstance(value, dict | list):
        return {path: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for key, part in parts for at, leaf in leaves(part, (*path, key)).items()}
