"""`locum adapt`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from locum.cli.parsing import Commands, add_case_mix, add_command, add_config, add_device, add_seed

if TYPE_CHECKING:
    from locum.client.cache import FeatureCache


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
    add_case_mix(parser)
    parser.add_argument(
        "--labels", type=Path, metavar="TABLE", help="labels of a few of the images"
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
    """Adapt a bundle to one site's images, with no network. It needs no label."""
    from locum.client.case_mix import class_shares, parse_case_mix
    from locum.common.config import override, validate
    from locum.common.data.datasets import read_labels
    from locum.common.data.folders import list_images
    from locum.common.files import check_writable
    from locum.common.study import Site, read_recipe

    recipe = override(read_recipe(arguments.config), seed=arguments.seed)
    images = list_images(arguments.images)
    mix = None if arguments.case_mix is None else parse_case_mix(arguments.case_mix)
    samples = read_labels(arguments.labels, arguments.images) if arguments.labels else []
    for out in filter(None, (arguments.out, arguments.onward)):
        check_writable(out, *filter(None, (arguments.bundle, arguments.images, arguments.labels)))

    from locum.client import adaptation, tailoring
    from locum.common.bundle import Bundle
    from locum.common.network import choose_device

    bundle = Bundle.load(arguments.bundle)
    bundle.extractor.to(choose_device(arguments.device))
    name = arguments.site or bundle.manifest.unused_site_name()
    site = validate(Site, {"name": name}, "--site").name
    shares = class_shares(mix, bundle.manifest.classes) if mix else None
    examples = tailoring.read_examples(bundle, samples) if arguments.labels else None
    features = adaptation.site_features(bundle, images, _cache(arguments))
    visit = adaptation.adapt(bundle, features, site, recipe.sap, recipe.seed)

    counts = zip(bundle.manifest.classes, visit.guides.counts.int().tolist(), strict=True)
    guides = ", ".join(f"{name} {count}" for name, count in counts if count)
    print(f"Adapted to {len(features.values)} images as '{site}'.")
    if features.copies or features.unreadable:
        print(f"Left out {features.copies} copies and {len(features.unreadable)} unreadable files.")
    print(f"Guides from model-labelled images: {guides or 'none'}")

    own = visit.bundle
    if shares:
        own = tailoring.with_case_mix(own, features.values, shares, recipe.seed)
    if examples:
        print(f"Learned from {len(examples.labels)} labelled images.")
        print(
            tailoring.cross_validate(own, examples, recipe.labels, recipe.seed)
            or "They are too few to cross-validate."
        )
        own = tailoring.with_labels(own, examples, recipe.labels, recipe.seed)
    for out, written in ((arguments.out, own), (arguments.onward, own.travelling())):
        if out:
            written.save(out)
            print(f"Wrote {out}")
    return 1 if features.unreadable or (examples and len(examples.labels) < len(samples)) else 0


def _cache(arguments: argparse.Namespace) -> "FeatureCache":
    from locum.client.cache import FeatureCache

    if arguments.no_cache:
        return FeatureCache(None)
    return FeatureCache.of(arguments.images, arguments.cache)
