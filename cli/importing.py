"""`locum import`."""

import argparse
from pathlib import Path

from locum.cli.parsing import (
    DATA_HELP,
    Commands,
    add_command,
    add_config,
    add_device,
    add_out,
    add_seed,
)
from locum.cli.table_flags import add_table_flags, table_layout

_PREPROCESSING = ("size", "resize", "stretch", "interpolation", "mean", "std")


def register(commands: Commands) -> None:
    parser = add_command(commands, "import", import_model, "train")
    parser.add_argument(
        "checkpoint", type=Path, metavar="CHECKPOINT", help="a safetensors or PyTorch weights file"
    )
    parser.add_argument("data", type=Path, metavar="DATA", help=DATA_HELP)
    parser.add_argument(
        "--network", required=True, metavar="NAME", help="as timm/resnet50 or torchvision/resnet50"
    )
    parser.add_argument(
        "--classes",
        required=True,
        nargs="+",
        metavar="NAME",
        help="in the order of the outputs, or a text file with one to a line",
    )
    add_out(parser, "BUNDLE", "where to write it")
    parser.add_argument(
        "--trained-mix",
        metavar="nv=80,mel=20",
        help="the rough shares in which its training saw the classes (default: equal)",
    )
    group = parser.add_argument_group("the preprocessing (default for timm: what timm publishes)")
    group.add_argument(
        "--size", type=int, metavar="PIXELS", help="the side of the square that the network takes"
    )
    group.add_argument(
        "--resize",
        type=int,
        metavar="PIXELS",
        help="scale the shorter side to this, and cut out the centre (default: stretch to --size)",
    )
    group.add_argument(
        "--stretch", action="store_true", default=None, help="scale both sides to --resize"
    )
    group.add_argument(
        "--interpolation",
        metavar="NAME",
        help="nearest, bilinear (the default), bicubic or lanczos",
    )
    for name, what in (("--mean", "that are subtracted from"), ("--std", "that then divide")):
        text = f"one or three numbers {what} the values, which run from 0 to 1"
        group.add_argument(name, type=float, nargs="+", metavar="X", help=text)
    add_table_flags(parser)
    add_config(parser)
    add_seed(parser)
    add_device(parser)


def import_model(arguments: argparse.Namespace) -> int:
    """Make a bundle that predicts as your own timm or torchvision classifier does.

    Nothing is retrained. DATA holds a few labelled images of each class.
    """
    from locum import importing
    from locum.client.data.case_mix import parse_case_mix

    flags = {key: value for key in _PREPROCESSING if (value := vars(arguments)[key]) is not None}
    names, mix = arguments.classes, arguments.trained_mix
    if len(names) == 1:
        names = names[0].split(",") if "," in names[0] else Path(names[0])
    done = importing.import_model(
        arguments.checkpoint,
        arguments.data,
        network=arguments.network,
        classes=names,
        preprocessing=flags or None,
        trained_mix=None if mix is None else parse_case_mix(mix),
        layout=table_layout(arguments),
        config=arguments.config,
        out=arguments.out,
        seed=arguments.seed,
        device=arguments.device,
    )
    print(done.preprocessing)
    print(f"Summarised the classes from {done.images} images of {', '.join(done.model.classes)}.")
    print(f"Balanced accuracy on them: {done.accuracy}")
    print("That flatters the model if it was trained on them.")
    print(f"Wrote {arguments.out}")
    return 1 if done.unreadable else 0
