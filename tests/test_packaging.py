import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT, locum

FOLDERS = ("api", "cli", "client", "common", "export", "server", "simulations")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    copy = tmp_path_factory.mktemp("checkout")
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, copy / folder)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", copy, copy], check=True
    )
    return next(copy.glob("*.whl"))


def test_the_wheel_holds_every_file_but_the_benchmarks(wheel):
    """A new folder needs a line under `packages` in pyproject.toml."""
    files = (path for folder in FOLDERS for path in (ROOT / folder).rglob("*.*"))
    names = (str(path.relative_to(ROOT)) for path in files if path.suffix != ".pyc")
    shipped = (name for name in names if not name.startswith("simulations/bench/"))
    expected = {f"locum/{name.removeprefix('api/')}" for name in shipped}
    assert {
        name for name in zipfile.ZipFile(wheel).namelist() if "dist-info" not in name
    } == expected


def test_without_the_benchmarks_their_commands_point_to_a_clone(wheel, tmp_path):
    zipfile.ZipFile(wheel).extractall(tmp_path)
    # Without `site`, this environment's editable Locum is not found.
    paths = {"PYTHONPATH": os.pathsep.join([str(tmp_path), sysconfig.get_path("purelib")])}
    command = [sys.executable, "-S", "-P", "-m", "locum.cli", "bench", "speed"]
    refused = subprocess.run(command, env=paths, capture_output=True, text=True)
    assert (refused.returncode, "--editable" in refused.stderr) == (2, True)


def test_the_lock_pins_every_requirement_by_name_and_version_alone():
    """`make lock` brings it up to date."""
    lines = (ROOT / "requirements.lock").read_text().splitlines()
    pins = dict(re.fullmatch(r"([a-z0-9-]+)==([\w.]+)(?: ; [^/]+)?", x).groups() for x in lines)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for group in (project["dependencies"], *project["optional-dependencies"].values()):
        for needed in map(Requirement, group):
            if needed.name != "locum":
                assert pins[canonicalize_name(needed.name)] in needed.specifier, needed


@pytest.mark.slow
def test_the_base_install_predicts_and_names_a_missing_extra(wheel, source_model, sites, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path], check=True)
    subprocess.run([tmp_path / "bin/pip", "install", wheel], check=True)
    program = tmp_path / "bin/locum"
    assert "0000.jpg" in subprocess.check_output(
        [program, "predict", source_model, sites / "warm"], text=True
    )
    for words in (["inspect"], ["evaluate", source_model], ["train", "--help"]):
        subprocess.run([program, *words, sites / "warm"], check=True)
    refused = subprocess.run([program, "demo"], capture_output=True, text=True, cwd=tmp_path)
    assert refused.returncode == 2
    assert '-m pip install "locum[simulation]"' in refused.stderr
    refused = subprocess.run([program, "serve", source_model], capture_output=True, text=True)
    subprocess.run(refused.stderr.partition("Run: ")[2], shell=True, check=True, cwd=tmp_path)
    subprocess.run([tmp_path / "bin/python", "-c", "import locum.export.service.rpc"], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_demo_gains_ten_points(seed, tmp_path):
    printed = locum("demo", "--out", tmp_path, "--seed", seed).stdout
    assert "report.html" in printed
    assert printed.splitlines()[-1] == f"locum site console --dir {tmp_path}/sites/faded"
    mean = json.loads((tmp_path / "results.json").read_text())["mean"]
    assert mean["after_sap"]["balanced_accuracy"] > mean["source_only"]["balanced_accuracy"] + 10
