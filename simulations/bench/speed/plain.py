"""The script that a user might write in place of `locum predict`: NETWORK WEIGHTS IMAGE..."""

import sys
from collections.abc import Sequence

import torch
from PIL import Image
from torchvision import models, transforms

SIZES, BATCH = {"dinov2": 126, "resnet18": 224}, 32


def build(name: str) -> torch.nn.Module:
    if name == "resnet18":
        return models.resnet18()
    import timm

    return timm.create_model("vit_small_patch14_dinov2", img_size=SIZES[name], num_classes=7)


@torch.inference_mode()
def predict(name: str, weights: str, paths: Sequence[str]) -> list[list[float]]:
    network = build(name).eval()
    network.load_state_dict(torch.load(weights, weights_only=True))
    prepare = transforms.Compose(
        [
            transforms.Resize((SIZES[name], SIZES[name])),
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
    print(predict(sys.argv[1], sys.argv[2], sys.argv[3:]))
