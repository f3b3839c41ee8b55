"""The scripts in examples/, run as their first lines say."""

import re
import runpy
import sys

import pytest

from locum.common.method.seeding import seeded
from locum.common.model.loading import load_bundle
from tests.support import ROOT, locum
from tests.tints import write_tinted_sites


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments), str(tmp_path / "out")])
        with seeded(0):  # A script's own seed must not outlast it.
            runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_train_and_adapt(run, tmp_path):
    sites = write_tinted_sites(tmp_path / "data")
    low = re.search(r"points \(95% interval (\S+) to", run("train_and_adapt.py", sites))[1]
    assert float(low) > 0
    written = {path.name for path in (tmp_path / "out").iterdir()}
    assert written == {"source.safetensors", "warm.safetensors"}


def test_own_model(run, sites):
    for line in run("own_model.py", sites / "source").splitlines()[-2:]:
        ours, theirs = map(float, line.split()[1:])
        assert ours == pytest.approx(theirs, abs=0.002)


@pytest.mark.slow
def test_flower_app(sites, source_bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    config = f"source='{source_bundle}' data='{sites}' out='{tmp_path}/out' rounds=2"
    flags = ["--stream", "--federation-config", "num-supernodes=3", "--run-config", config]
    locum("flwr", "run", ROOT / "examples/flower_app", *flags)
    assert load_bundle(tmp_path / "out").manifest.rap_rounds > 0


def test_workstation(run, sites, source_bundle):
    standing, *results = run("workstation.py", source_bundle, sites / "source").splitlines()
    assert "95% interval" in standing
    assert len({line.rpartition(": ")[2].split()[0] for line in results}) == 1
    assert [line.rpartition(": ")[0] for line in results[1:]] == ["<image 1>", "<image 2>"]
