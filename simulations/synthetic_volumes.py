"""Synthetic 64³ volumes in TIDo's sequence: two stages at the source, and two more at later sites.

They are ellipsoids with cavities, and depict no disease.
"""

from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
from nibabel.orientations import axcodes2ornt, ornt_transform
from numpy.typing import NDArray

from locum.common.system.files import write_file
from locum.common.system.progress import track
from locum.simulations.synthetic import draw_split

SIDE = 64
# The central cavity's radius, and the brightness of two nuclei beside it.
STAGES = {
    "normal": (0.15, 0.95),
    "early": (0.15, 0.2),
    "mild": (0.38, 0.95),
    "advanced": (0.38, 0.2),
}
_AXIS = np.linspace(-1, 1, SIDE, dtype=np.float32)


@dataclass(frozen=True)
class Scanner:
    stages: tuple[str, ...]  # that its site sees
    axes: str = "RAS"  # in which it stores a volume
    gamma: float = 1.0
    noise: float = 0.02


SCANNERS = {
    "source": Scanner(("normal", "advanced")),
    "first": Scanner(("normal", "mild", "advanced"), "LPS", gamma=1.1),
    "second": Scanner(tuple(STAGES), "ASL", gamma=0.9),
    "third": Scanner(tuple(STAGES), "LAS", noise=0.025),
}


def draw_volume(stage: str, scanner: Scanner, random: np.random.Generator) -> nibabel.Nifti1Image:
    x, y, z = np.ix_(
        *(_AXIS * random.uniform(0.95, 1.05) - random.uniform(-0.05, 0.05) for _ in "xyz")
    )

    def ball(radius: float, across: float = 0, down: float = 0) -> NDArray[np.bool_]:
        return (abs(x) - across) ** 2 + (y / 1.15) ** 2 + (z + down) ** 2 < radius**2

    cavity, nuclei = STAGES[stage]
    tissue = np.where(ball(0.76), 0.55, ball(0.84))
    tissue[ball(0.3, across=0.38, down=0.3)] = nuclei + random.normal(0, 0.04)
    tissue[ball(cavity + random.normal(0, 0.015))] = 0.05
    voxels = tissue.clip(0, 1) ** scanner.gamma + scanner.noise * random.standard_normal(
        tissue.shape
    )
    volume = nibabel.Nifti1Image((1000 * voxels).astype(np.int16), np.eye(4))
    return volume.as_reoriented(ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(scanner.axes)))


def write_sites(root: Path, seed: int, volumes_per_stage: int = 60) -> None:
    for index, (site, scanner) in enumerate(SCANNERS.items()):
        random, rows = np.random.default_rng([seed, index]), ["image,label,split"]
        stages = scanner.stages * volumes_per_stage * (2 if site == "source" else 1)
        for number, stage in enumerate(track(stages, f"Drawing {site}", len(stages), "volume")):
            name = f"volumes/{number:04}.nii"
            write_file(root / site / name, draw_volume(stage, scanner, random).to_bytes())
            rows.append(f"{name},{stage},{draw_split(random)}")
        write_file(root / site / "labels.csv", "\n".join(rows) + "\n")
