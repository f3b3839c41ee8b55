"""The script that a user might write in place of `locum predict`: WEIGHTS IMAGE..."""

import sys
from collections.abc import Sequence

import torch
from PIL import Image
from torchvision import models, transforms

SIZE, BATCH = 224, 32


def load(weights: str) -> torch.nn.Module:
    network = models.resnet18()
    network.load_state_dict(torch.load(weights, weights_only=True))
    return network.eval()


@torch.inference_mode()
def predict(network: torch.nn.Module, paths: Sequence[str]) -> list[list[float]]:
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
    print(predict(load(sys.argv[1]), sys.argv[2:]))
