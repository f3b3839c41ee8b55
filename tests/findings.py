"""Synthetic pictures with any number of findings. Each is a patch with a pattern of its own."""

from pathlib import Path

import numpy as np
from PIL import Image

SIZE = 32
_Y, _X = np.mgrid[:SIZE, :SIZE]
PATTERNS = {
    "bars": (_X % 4 < 2) * (_Y < 14),
    "glow": (_X - 8) ** 2 + (_Y - 23) ** 2 < 45,
    "mesh": ((_X + _Y) % 6 < 2) * (_X > 17) * (_Y > 17),
}
PREVALENCES = {"bars": 0.4, "glow": 0.25, "mesh": 0.15}

STUDY = """
name = "findings"
synthetic = true
source = { data = "source" }
sites = [{ name = "dim", labels = "all" }]
model = { backbone = "small", image_size = 32, bottleneck = [32, 32, 16] }
rap = { rounds = 1, local_steps = 2, source_steps = 5, tolerance = 0.2 }
sap = { steps = 10 }
train = { steps = 100, batch_size = 24, learning_rate = 0.008, augmentation = "none" }
"""


def write_findings(folder: Path, images: int, seed: int, light=1.0, prevalences=PREVALENCES):
    """A folder of images with its labels.csv, in which one mark in twenty is unknown."""
    (folder / "images").mkdir(parents=True)
    random, rows = np.random.default_rng(seed), [f"image,{','.join(prevalences)},patient,split"]
    for index in range(images):
        ground = Image.fromarray(random.normal(0.4, 0.06, (4, 4)).astype(np.float32))
        scene, cells = np.array(ground.resize((SIZE, SIZE), Image.Resampling.BICUBIC)), []
        for name, prevalence in prevalences.items():
            is_present = random.random() < prevalence
            scene += is_present * random.uniform(0.2, 0.35) * PATTERNS[name]
            cells.append("?" if random.random() < 0.05 else str(int(is_present)))
        pixels = 255 * light * (scene + random.normal(0, 0.015, scene.shape)).clip(0, 1)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / (name := f"images/{index:04}.png"))
        split = ("train", "train", "train", "val", "test")[index % 5]
        rows.append(f"{name},{','.join(cells)},{folder.name}{index},{split}")
    (folder / "labels.csv").write_text("\n".join(rows) + "\n")
