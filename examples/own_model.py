"""Turn a classifier of your own into a bundle, and check that it predicts the same.

locum demo                                  # draws synthetic sites in out/demo/data
python examples/own_model.py out/demo/data/source out/example
"""

import sys
from pathlib import Path

import pandas as pd
import timm
import torch
from PIL import Image
from torchvision import transforms

import locum

data, out = Path(sys.argv[1]), Path(sys.argv[2])
table = pd.read_csv(data / "labels.csv")[:240]
pictures, classes = [Image.open(data / name).copy() for name in table.image], sorted({*table.label})

# This stands for your own training, in which Locum has no part.
torch.manual_seed(0)
steps = [transforms.Resize(36), transforms.CenterCrop(32), transforms.ToTensor()]
transform = transforms.Compose([*steps, transforms.Normalize(0.5, 0.25)])
images = torch.stack([transform(picture) for picture in pictures])
targets = torch.tensor([classes.index(label) for label in table.label])
network = timm.create_model("test_resnet", num_classes=len(classes))
optimiser = torch.optim.Adam(network.parameters(), 3e-3)
for rows in torch.randint(100, (40, 32)):
    optimiser.zero_grad()
    torch.nn.functional.cross_entropy(network(images[rows]), targets[rows]).backward()
    optimiser.step()
torch.optim.swa_utils.update_bn([images[:100]], network)

imported = locum.import_model(
    network.state_dict(),
    pictures[100:],
    table.label[100:],
    network="timm/test_resnet",
    classes=classes,
    preprocessing={"size": 32, "resize": 36, "mean": 0.5, "std": 0.25},
    out=out / "own.safetensors",
)
print("Balanced accuracy:", imported.accuracy)

scored = locum.evaluate(imported.model, pictures[:100], table.label[:100]).candidate
own = network.eval()(images[:100]).softmax(dim=1).max(dim=1)
hits = (own.indices == targets[:100]).float()
print("The bundle, and then the network itself:")
print(f"accuracy {scored.metrics.accuracy:.1f} {100 * hits.mean():.1f}")
print(f"confidence {scored.calibration.confidence:.3f} {100 * own.values.mean():.3f}")
