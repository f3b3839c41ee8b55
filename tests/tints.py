"""For results with a wide margin. The model of `source_bundle` trains differently on each CPU."""

import numpy as np
from PIL import Image

# A network that keeps its seeded start, and so is the same everywhere. Only its guides are fitted.
UNTRAINED = {
    "model": {"backbone": "small", "image_size": 32, "bottleneck": [32, 32, 16]},
    "train": {"steps": 30, "learning_rate": 1e-9, "augmentation": "none"},
}
TINTS = {"red": (12, 0, 0), "green": (0, 12, 0), "blue": (0, 0, 12), "grey": (0, 0, 0)}


def write_tinted_sites(root):
    """Each class is a faint tint. The camera of `warm` adds as strong a one, which misleads."""
    random = np.random.default_rng(0)
    for name, count, cast in [("source", 400, (0, 0, 0)), ("warm", 240, (12, 0, -6))]:
        (root / name).mkdir(parents=True)
        rows = ["image,label,split"]
        for number in range(count):
            label = list(TINTS)[number % 4]
            blocks = random.integers(90, 131, (8, 8, 3)) + TINTS[label] + cast
            picture = Image.fromarray(blocks.repeat(4, 0).repeat(4, 1).astype(np.uint8))
            picture.save(root / name / f"{number}.png")
            rows.append(f"{number}.png,{label},{'val' if number % 5 < 2 else 'train'}")
        (root / name / "labels.csv").write_text("\n".join(rows))
    return root
