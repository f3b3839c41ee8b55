"""Archive every stored format, as it is now: `python -m tests.formats.make FILE.tar.xz`.

The images are synthetic, and the network is a toy.
"""

import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from locum.simulations.synthetic import CAMERAS, write_site
from tests.support import locum

STUDY = """
synthetic = true
source = { data = "source", withhold = ["speckled"] }
sites = [{ name = "warm", new_classes = { speckled = 5 } }]
model = { backbone = "small", image_size = 32, bottleneck = [16, 16, 8] }
rap = { rounds = 1, local_steps = 1, source_steps = 1, tolerance = 1 }
sap = { steps = 2, adapter = "always", max_distance = 100, min_guide_images = 5, margin = 0 }
increment = { steps = 2 }
federation = { head_tolerance = 1 }

[train]
steps = 200
learning_rate = 0.008
augmentation = "geometric"
alerts = { ringed = 0.9 }
titles = { ringed = "Ringed patch" }
"""
KEPT = (".safetensors", ".onnx", ".json", ".jsonl", ".toml", ".sqlite", ".invite", ".request")


def make(archive):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for number, name in enumerate(("source", "warm")):
            write_site(root / name, CAMERAS["source"], 120, np.random.default_rng(number))
        (root / "study.toml").write_text(STUDY)
        shutil.copy(root / "warm/images/0000.jpg", root / "probe.jpg")
        for command in (
            "simulate study.toml --out study",
            "predict study/sites/warm/model.onnx probe.jpg --out probe.jsonl",
            "server init --study study.toml --source study/source.safetensors --host localhost",
            "server invite warm --out warm.invite",
            "site init warm.invite --images warm --share all --request warm.request",
            "server admit warm.request",
        ):
            locum(*command.split(), cwd=root)
        kept = [path for path in sorted(root.rglob("*")) if path.suffix in KEPT]
        with tarfile.open(archive, "w:xz", preset=9) as packed:
            for path in [*kept, root / "probe.jpg"]:
                if path.suffix in (".json", ".toml"):
                    path.write_text(path.read_text().replace(scratch, "/study"))
                packed.add(path, path.relative_to(root), filter=anonymous)


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    make(Path(sys.argv[1]))
