"""What each release stored and answered. `make.py` wrote the archives, which are never made anew.

`expected(release)` has these keys, of which 0.1.0 has only `answers` and `printed`:

- `answers`: what each model said of each probe image.
- `printed`: the JSON that each command printed.
- `splits`: each source bundle's data, and the split that each of its images was in.
- `sites`: for each site's folder, what `site_facts` of `make.py` found in it.
"""

import json
import tarfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from locum.common.data.images import read_image
from locum.export import Predictor

RELEASES = ("0.1.0", "0.2.0")
PLACEHOLDER = "/archive"


def from_release(*releases):
    """Mark a test, so that its `stored` fixture holds each of these releases in turn."""
    return pytest.mark.parametrize("release", releases)


@cache
def expected(release):
    with tarfile.open(Path(__file__).with_name(release) / "stored.tar.xz") as archive:
        return json.load(archive.extractfile("expected.json"))


EXPECTED = expected("0.1.0")


def unpack(name, root, release="0.1.0"):
    with tarfile.open(Path(__file__).with_name(release) / f"{name}.tar.xz") as archive:
        archive.extractall(root, filter="data")
    for path in [*root.rglob("*.json"), *root.rglob("*.toml")]:
        path.write_text(path.read_text().replace(PLACEHOLDER, str(root)))
    return root


def assert_answers(model, answers):
    """The same result for each probe image of the working folder, and the same distance."""
    predictor, probes = Predictor(model), [then["path"] for then in answers["results"]]
    for now, then in zip(predictor.predict(probes), answers["results"], strict=True):
        assert now.flag == then["flag"]
        if now.foreign:  # It is given no result now, but the graph's outputs must be the same.
            pixels = read_image(now.path, predictor.manifest.form)
            shares = predictor.run(pixels[None]).probabilities[0]
            now = predictor.interpret(now.path, shares, distance=0)
        assert list(now.probabilities) == list(then["probabilities"])
        assert now.probabilities == pytest.approx(then["probabilities"], abs=1e-4)
        if "int8" not in str(model):  # A probability near 0 or 1 could hide a large change.
            assert now.probabilities == pytest.approx(then["probabilities"], rel=0.01, abs=1e-25)
        assert (now.prediction, list(now.alerts)) == (then["prediction"], then["alerts"])
    pixels = [Image.open(p).resize(answers["size"], Image.Resampling.NEAREST) for p in probes]
    assert predictor.run(np.stack(pixels))[1] == pytest.approx(answers["distances"], rel=1e-3)


def leaves(value, path=()):
    """Each plain value of nested tables and lists, by its path."""
    if not isinstance(value, dict | list):
        return {path: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for key, part in parts for at, leaf in leaves(part, (*path, key)).items()}
