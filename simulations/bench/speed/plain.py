"""The script that a user might write in place of `locum predict`: WEIGHTS FOLDER"""

import sys
from pathlib import Path

import timm
import torch
from PIL import Image
from torchvision import transforms

SIZE, BATCH = 126, 32


def build() -> torch.nn.Module:
    return timm.create_model("vit_small_patch14_dinov2", img_size=SIZE, num_classes=4)


@torch.inference_mode()
def predict(weights: Path, paths: list[Path]) -> list[list[float]]:
    network = build().eval()
    network.load_state_dict(torch.load(weights, weights_only=True))
    prepare = transforms.Compose(
        [
            transforms.Resize((SIZE, SIZE)),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    rows = []
    for start in range(0, len(paths), BATCH):
        images = [prepare(Image.open(path).convert("RGB")) for path in paths[start : start + BATCH]]
        rows += network(torch.stack(images)).softmax(dim=1).tolist()
    return rows


if __name__ == "__main__":
    print(predict(Path(sys.argv[1]), sorted(Path(sys.argv[2]).iterdir())))
