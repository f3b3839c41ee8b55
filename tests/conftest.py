import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings

from locum.common.system.offline import SETTINGS
from tests.browser import browser, page  # noqa: F401
from tests.deployment import Deployment
from tests.support import TINY_STUDY, locum

# Before any test imports Flower. Ray starts only inside the commands, which set up their own.
_SCRATCH = tempfile.TemporaryDirectory(prefix="locum-tests")
os.environ.update(SETTINGS, FLWR_HOME=_SCRATCH.name, GOMP_SPINCOUNT="5000")
os.environ["TCP_NODELAY"] = "1"  # DCMTK otherwise waits 40 ms at every message.

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=25)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The studies with real processes go first, so that no worker is left alone with one."""
    items.sort(key=lambda item: not {"deployment", "simulated"} & set(item.fixturenames))


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """`made_once(path, make)` gives a path that all of pytest-xdist's workers share."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def made(name, make):
        path = root / name
        done = root / f"{path.name}.done"
        with FileLock(done.with_suffix(".lock")):
            if not done.exists():
                make(path)
                done.touch()
        return path

    return made


@pytest.fixture(scope="session")
def sites(made_once) -> Path:
    """Small synthetic sites, with a study file beside them."""
    from locum.simulations.synthetic import CAMERAS, write_site

    def draw(root):
        for index, (name, images) in enumerate(
            {"source": 400, "warm": 240, "cool": 240, "dim": 240}.items()
        ):
            write_site(root / name, CAMERAS[name], images, np.random.default_rng(index))
        (root / "study.toml").write_text(TINY_STUDY)

    return made_once("sites", draw)


@pytest.fixture(scope="session")
def source_bundle(made_once, sites) -> Path:
    command = ["train", sites / "source", "--config", sites / "study.toml", "--out"]
    return made_once("sites/source.safetensors", lambda path: locum(*command, path))


@pytest.fixture(scope="session")
def source_model(made_once, source_bundle) -> Path:
    return made_once("sites/source.onnx", lambda out: locum("export", source_bundle, "--out", out))


@pytest.fixture(scope="session")
def volume_model(made_once) -> Path:
    """An ONNX model of volumes. Its bundle and its folder `data` lie beside it."""
    from tests.volumes import train_model

    return made_once("volumes", train_model) / "model.onnx"


@pytest.fixture(scope="session")
def findings_bundle(made_once) -> Path:
    """A model of synthetic findings. Its data, three sites and a study lie beside it."""
    from tests.findings import STUDY, write_findings

    def make(root):
        write_findings(root / "source", 300, seed=0)
        for seed, (name, light) in enumerate({"dim": 0.8, "warm": 1.1, "cool": 0.9}.items(), 1):
            write_findings(root / name, 200 if name == "dim" else 80, seed, light)
        (root / "study.toml").write_text(STUDY)
        locum("train", "source", "--config", "study.toml", "--out", "source.safetensors", cwd=root)

    return made_once("findings", make) / "source.safetensors"


@pytest.fixture(scope="session")
def study_sites(made_once, sites) -> Path:
    """The same study, with warm and cool large and near the source, so that they give guides.

    The tiny head is sure of few images, so five make a guide. A round takes only 256 images, and
    of a larger site a deployment would take others than a simulation.
    """
    from locum.simulations.synthetic import Camera, write_site

    def draw(root):
        for index, (name, red) in enumerate({"warm": 1.01, "cool": 0.99}.items(), 1):
            write_site(root / name, Camera((red, 1, 2 - red)), 450, np.random.default_rng(index))
        for name in ("source", "dim"):
            shutil.copytree(sites / name, root / name)
        (root / "study.toml").write_text(
            TINY_STUDY.replace("sap = {", "sap = { min_guide_images = 5,")
        )

    return made_once("study-sites", draw)


@pytest.fixture(scope="session")
def simulated(made_once, study_sites, source_bundle) -> Path:
    """The output folder of one finished simulation."""
    command = ["simulate", study_sites / "study.toml", "--source", source_bundle, "--out"]
    return made_once("simulated", lambda out: locum(*command, out))


@pytest.fixture
def bundle(source_bundle):
    from locum.common.model.loading import load_shared

    return load_shared(source_bundle)


@pytest.fixture
def deployment(study_sites, tmp_path):
    deployment = Deployment(tmp_path, study_sites)
    yield deployment
    deployment.close()


@pytest.fixture
def release():
    """Whose archive `stored` holds. A test chooses another by a parameter of this name."""
    return "0.1.0"


@pytest.fixture
def stored(release, tmp_path, monkeypatch):
    """The working folder, with all that a release stored."""
    from tests.common.migrations.archive import unpack

    monkeypatch.chdir(tmp_path)
    yield unpack("stored", tmp_path, release)
    shutil.rmtree(tmp_path)


@pytest.fixture
def run():
    """Run a command line, demand its exit status, and give what it printed."""
    return lambda command, status=0: locum(*command.split(), status=status).stdout


@pytest.fixture
def study(stored, run):
    """A server and three admitted sites, of which warm has had its visit. None is running."""
    study = Deployment(stored / "mid-visits", stored / "data")
    for path in [study.root / "server/server.json", *study.root.glob("*/site.toml")]:
        path.write_text(path.read_text().replace("8443", str(study.port)))
    for name in ("server", "warm", "cool", "dim"):
        (study.root / name).chmod(0o700)
    run("server renew --dir mid-visits/server")  # The archive's certificate ages.
    yield study
    study.close()


@pytest.fixture
def hospitals(sites, source_bundle, tmp_path, monkeypatch):
    """Each letter of `names` is a site."""
    from tests.hospitals import Hospitals, pretend_to_wait

    clock = pretend_to_wait(monkeypatch)

    def make(names, source=source_bundle, /, **settings):
        root = tmp_path / str(len(list(tmp_path.iterdir())))
        return Hospitals(root, sites, source, clock, names, **settings)

    return make
