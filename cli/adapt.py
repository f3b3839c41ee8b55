"""`locum adapt`."""

import argparse
from pathlib import Path

from locum.cli.parsing import Commands, add_command, add_config, add_device, add_seed


def register(commands: Commands) -> None:
    parser = add_command(commands, "adapt", adapt, "train")
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    parser.add_argument(
        "images", type=Path, metavar="IMAGES", help="a folder, or a .txt list of files"
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="BUNDLE", help="this site's own bundle"
    )
    parser.add_argument(
        "--onward",
        type=Path,
        metavar="BUNDLE",
        help="also write the bundle for the next site, without this site's adapter",
    )
    parser.add_argument(
        "--site", metavar="NAME", help="this site's name in the bundle (default: site-N)"
    )
    cache = parser.add_mutually_exclusive_group()
    cache.add_argument(
        "--cache",
        type=Path,
        metavar="DIR",
        help="where features are kept (default: the user's cache folder)",
    )
    cache.add_argument("--no-cache", action="store_true", help="keep no features on disk")
    add_config(parser)
    add_seed(parser)
    add_device(parser)


def adapt(arguments: argparse.Namespace) -> int:
    """Adapt a bundle to one site's unlabelled images, with no network."""
    from locum.common.config import override, validate
    from locum.common.data.folders import list_images
    from locum.common.files import check_writable
    from locum.common.study import Site, read_recipe

    recipe = override(read_recipe(arguments.config), seed=arguments.seed)
    images = list_images(arguments.images)
    for out in filter(None, (arguments.out, arguments.onward)):
        check_writable(out, arguments.bundle, arguments.images)

    from locum.client import adaptation
    from locum.client.cache import FeatureCache
    from locum.common.bundle import Bundle
    from locum.common.network import choose_device

    bundle = Bundle.load(arguments.bundle)
    bundle.extractor.to(choose_device(arguments.device))
    site = validate(
        Site, {"name": arguments.site or bundle.manifest.unused_site_name()}, "--site"
    ).name
    cache = (
        FeatureCache(None)
        if arguments.no_cache
        else FeatureCache.of(arguments.images, arguments.cache)
    )
    features = adaptation.site_features(bundle, images, cache)
    visit = adaptation.adapt(bundle, features, site, recipe.sap, recipe.seed)

    counts = zip(bundle.manifest.classes, visit.guides.counts.int().tolist(), strict=True)
    print(f"Adapted to {len(features.values)} images as '{site}'.")
    if features.copies or features.unreadable:
        print(f"Left out {features.copies} copies and {len(features.unreadable)} unreadable files.")
    print(
        "Guides from model-labelled images:",
        ", ".join(f"{c} {n}" for c, n in counts if n) or "none",
    )
    visit.bundle.save(arguments.out)
    print(f"Wrote {arguments.out}")
    if arguments.onward:
        visit.bundle.travelling().save(arguments.onward)
        print(f"Wrote {arguments.onward}")
    return 1 if features.unreadable else 0
