"""The flags that `adapt` and `suggest` share: a bundle, a site's images, and their cache."""

import argparse
from pathlib import Path

from locum.cli.parsing import add_device, add_seed


def add_site_images(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", type=Path, metavar="BUNDLE", help="the model to start from")
    parser.add_argument(
        "images", type=Path, metavar="IMAGES", help="a folder, or a .txt list of files"
    )
    cache = parser.add_mutually_exclusive_group()
    cache.add_argument(
        "--cache",
        type=Path,
        metavar="DIR",
        help="where features are kept (default: the user's cache folder)",
    )
    cache.add_argument("--no-cache", action="store_true", help="keep no features on disk")
    add_seed(parser)
    add_device(parser)
