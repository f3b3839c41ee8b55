"""`locum train`."""

from pathlib import Path

from locum.cli.evaluate import print_fitted
from locum.cli.flags import Config, Data, Device, Seed, TableFlags


def train(
    data: Data,
    /,
    *,
    out: Path,
    config: Config = None,
    backbone: str | None = None,
    image_size: int | None = None,
    steps: int | None = None,
    weights: str | None = None,
    augmentation: str | None = None,
    cache: Path | None = None,
    table: TableFlags = TableFlags(),
    seed: Seed = None,
    device: Device = "auto",
) -> int:
    """Train the source model, from which every site starts.

    The same command resumes an interrupted run.

    Args:
        out: Where to write the bundle.
        backbone: An image network of timm or Hugging Face, by name or as a folder, or small
            (default: facebook/dinov2-small).
        image_size: In pixels (default: 126 for DINOv2-small, else the network's own).
        steps: How many batches to learn from (default: 1600).
        weights: The backbone's weights: a safetensors file, none, or pretrained (the default).
        augmentation: strong, geometric, upright, radiograph or none (default: the images choose).
        cache: Keep the images' features in this folder, for a run with other settings.
    """
    from locum.common.config import override
    from locum.common.data.outputs import check_outputs
    from locum.common.study import read_recipe

    check_outputs([out], [config, Path(weights or data)])
    recipe = override(
        read_recipe(config),
        seed=seed,
        model={"backbone": backbone, "image_size": image_size},
        train={"steps": steps, "weights": weights, "augmentation": augmentation},
    )

    from locum import training

    done = training.train(
        data, layout=table.layout(), config=recipe, out=out, cache=cache, device=device
    )
    print(done.splitting)
    print(done.augmentation)
    images = done.training_images + done.validation_images
    print(f"Trained on {images} images of {', '.join(done.model.classes)}.")
    measure = "Mean AUROC" if done.model.manifest.findings else "Balanced accuracy"
    print(f"{measure} on {done.validation_images} validation images: {done.validation}")
    print_fitted(done.model.manifest)
    print(f"Wrote {out}")
    return 1 if done.unreadable else 0
