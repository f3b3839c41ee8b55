"""`locum import`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from locum.cli.flags import SEVERAL, Config, Data, Device, Seed, TableFlags


@Parameter(name="*", group="The preprocessing (default for timm: what timm publishes)")
@dataclass(frozen=True)
class PreprocessingFlags:
    """How the imported network wants its images.

    Args:
        size: The side of the square that the network takes, in pixels.
        resize: Scale the shorter side to this, and cut out the centre (default: stretch to --size).
            For timm's crop_pct, it is --size over that, rounded down.
        stretch: Scale both sides to --resize.
        interpolation: nearest, bilinear (the default), bicubic or lanczos.
        mean: One or three numbers that are subtracted from the values, which run from 0 to 1.
        std: One or three numbers that then divide the values.
    """

    size: int | None = None
    resize: int | None = None
    stretch: bool | None = None
    interpolation: str | None = None
    mean: Annotated[list[float] | None, SEVERAL] = None
    std: Annotated[list[float] | None, SEVERAL] = None


def import_(
    checkpoint: Path,
    data: Data,
    /,
    *,
    network: str,
    classes: Annotated[list[str], SEVERAL],
    out: Path,
    trained_mix: str | None = None,
    preprocessing: PreprocessingFlags = PreprocessingFlags(),
    table: TableFlags = TableFlags(),
    config: Config = None,
    seed: Seed = None,
    device: Device = "auto",
) -> int:
    """Make a bundle that predicts as your own timm or torchvision classifier does.

    Nothing is retrained. DATA holds a few labelled images of each class.

    Args:
        checkpoint: A safetensors or PyTorch weights file.
        network: Its name, as in timm/resnet50 or torchvision/resnet50.
        classes: In the order of the outputs, or a text file with one to a line.
        out: Where to write the bundle.
        trained_mix: The rough shares in which its training saw the classes, as in nv=80,mel=20,
            or each finding's prevalence (default: estimated from DATA). A balanced sampler or class
            weights count as equal shares.
    """
    from locum import importing
    from locum.client.data.case_mix import parse_case_mix

    flags = {key: value for key, value in vars(preprocessing).items() if value is not None}
    names: list[str] | Path = classes
    if len(classes) == 1:
        names = classes[0].split(",") if "," in classes[0] else Path(classes[0])
    done = importing.import_model(
        checkpoint,
        data,
        network=network,
        classes=names,
        preprocessing=flags or None,
        trained_mix=None if trained_mix is None else parse_case_mix(trained_mix),
        layout=table.layout(),
        config=config,
        out=out,
        seed=seed,
        device=device,
    )
    print(done.preprocessing)
    print(f"Summarised the classes from {done.images} images of {', '.join(done.model.classes)}.")
    measure = "Mean AUROC" if done.model.manifest.findings else "Balanced accuracy"
    print(f"{measure} on them: {done.accuracy}")
    print("That flatters the model if it was trained on them.")
    print(f"Wrote {out}")
    return 1 if done.unreadable else 0
