"""`locum train`."""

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


def register(commands: Commands) -> None:
    parser = add_command(commands, "train", train, "train")
    parser.add_argument("data", type=Path, metavar="DATA", help=DATA_HELP)
    add_table_flags(parser)
    add_out(parser, "BUNDLE", "where to write it")
    add_config(parser)
    parser.add_argument(
        "--backbone",
        metavar="NAME",
        help="facebook/dinov2-small (the default), resnet18, small, or any model of timm",
    )
    parser.add_argument("--companion", metavar="NAME", help="a frozen network beside the backbone")
    parser.add_argument(
        "--image-size", type=int, metavar="PIXELS", help="default: 126 for DINOv2, else 128"
    )
    parser.add_argument(
        "--steps", type=int, metavar="N", help="batches to learn from (default: 1600)"
    )
    parser.add_argument(
        "--weights",
        metavar="FILE",
        help="a safetensors file, 'none', or 'pretrained' (the default)",
    )
    parser.add_argument(
        "--augmentation",
        metavar="PRESET",
        help="strong (the default, for photos and microscopy), geometric, radiograph or none",
    )
    add_seed(parser)
    add_device(parser)


def train(arguments: argparse.Namespace) -> int:
    """Train the source model, from which every site starts.

    The same command resumes an interrupted run.
    """
    from locum.common.config import override
    from locum.common.data.outputs import check_outputs
    from locum.common.study import read_recipe

    check_outputs([arguments.out], [arguments.config, Path(arguments.weights or arguments.data)])
    recipe = override(
        read_recipe(arguments.config),
        seed=arguments.seed,
        model={key: getattr(arguments, key) for key in ("backbone", "companion", "image_size")},
        train={key: getattr(arguments, key) for key in ("steps", "weights", "augmentation")},
    )

    from locum import training

    done = training.train(
        arguments.data,
        layout=table_layout(arguments),
        config=recipe,
        out=arguments.out,
        device=arguments.device,
    )
    print(done.splitting)
    print(f"Trained on {done.training_images} images of {', '.join(done.model.classes)}.")
    print(f"Balanced accuracy on {done.validation_images} validation images: {done.validation}")
    print(f"Wrote {arguments.out}")
    return 1 if done.unreadable else 0
