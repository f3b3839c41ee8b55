"""`locum adapt` and `locum suggest`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from locum.cli.parsing import (
    Commands,
    add_case_mix,
    add_command,
    add_config,
    add_device,
    add_seed,
    natural,
)
from locum.cli.printing import print_table
from locum.cli.tables import add_table_flags, table_layout
from locum.common.errors import InputError, LocumError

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
    add_table_flags(parser)
    add_config(parser)
    _add_shared(parser)

    parser = add_command(commands, "suggest", suggest, "train")
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    parser.add_argument(
        "images", type=Path, metavar="IMAGES", help="a folder, or a .txt list of files"
    )
    parser.add_argument("--count", type=natural, default=50, metavar="N", help="default: 50")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE.csv",
        help="write a table to fill in, for `adapt --labels`",
    )
    _add_shared(parser)


def _add_shared(parser: argparse.ArgumentParser) -> None:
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


def adapt(arguments: argparse.Namespace) -> int:
    """Adapt a bundle to one site's images, with no network. It needs no label.

    A report of the shift and of what changed is written beside --out. An adaptation that the
    guard rejects writes its report and no bundle.
    """
    from locum.client.case_mix import class_shares, parse_case_mix
    from locum.common.config import override, validate, write_stored
    from locum.common.data.datasets import read_labels
    from locum.common.data.folders import list_images
    from locum.common.files import check_writable
    from locum.common.study import Site, read_recipe

    recipe = override(read_recipe(arguments.config), seed=arguments.seed)
    images = list_images(arguments.images)
    mix = None if arguments.case_mix is None else parse_case_mix(arguments.case_mix)
    samples = (
        read_labels(arguments.labels, arguments.images, table_layout(arguments))
        if arguments.labels
        else []
    )
    report = arguments.out.parent / f"{arguments.out.stem}.report.json"
    for out in filter(None, (arguments.out, arguments.onward, report)):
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
    visit = adaptation.adapt(bundle, features.values, site, recipe.sap, recipe.seed)
    write_stored(report, visit.report)
    if features.copies or features.unreadable:
        print(f"Left out {features.copies} copies and {len(features.unreadable)} unreadable files.")
    print(f"{visit.report}\nWrote {report}")
    if reason := visit.report.rejected:
        raise LocumError(f"The adaptation is rejected: {reason}. The earlier head stays.")
    print(f"Adapted to {len(features.values)} images as '{site}'.")

    own = visit.bundle
    if shares:
        own = tailoring.with_case_mix(own, features.values, shares, recipe.sap, recipe.seed)
    if examples:
        learner = tailoring.LabelLearner(own, features.values, recipe.labels, shares)
        print(f"Learned from {len(examples.labels)} labelled images.")
        print(learner.cross_validate(examples) or "They are too few to cross-validate.")
        own = learner.fit(examples.features, examples.labels)
        unseen = [name for i, name in enumerate(own.manifest.classes) if i not in examples.labels]
        if unseen and not shares:
            print(
                f"No image is labelled {', '.join(unseen)}, so the model will seldom name these. "
                "If the site sees them, label some, or list them in --case-mix."
            )
    for out, written in ((arguments.out, own), (arguments.onward, own.travelling())):
        if out:
            written.save(out)
            print(f"Wrote {out}")
    return 1 if features.unreadable or (examples and len(examples.labels) < len(samples)) else 0


def suggest(arguments: argparse.Namespace) -> int:
    """List the images most worth labelling.

    Each stands for a group of similar images, and the largest group comes first.
    """
    from locum.common.data.folders import list_images
    from locum.common.files import check_writable

    images = list_images(arguments.images)
    if not arguments.count:
        raise InputError("--count must be at least 1.")
    if arguments.out:
        if arguments.out.exists():
            raise InputError(f"{arguments.out} exists, and may hold labels. Choose another name.")
        check_writable(arguments.out)

    from locum.client.adaptation import site_features
    from locum.client.suggestion import choose
    from locum.common.bundle import Bundle
    from locum.common.network import choose_device
    from locum.common.sheets import write_sheet

    bundle = Bundle.load(arguments.bundle)
    bundle.extractor.to(choose_device(arguments.device))
    features = site_features(bundle, images, _cache(arguments))
    chosen = choose(features.values, arguments.count, arguments.seed or 0)
    rows = [(features.paths[row], size) for row, size in chosen]
    if arguments.out:
        sheet = [(path.absolute(), None, size) for path, size in rows]
        write_sheet(arguments.out, ["image", "label", "stands for"], sheet)
        print(f"Wrote {len(rows)} images to {arguments.out}. Fill in its label column.")
    else:
        print_table(["image", "stands for"], rows)
    return 1 if features.unreadable else 0


def _cache(arguments: argparse.Namespace) -> "FeatureCache":
    from locum.client.cache import FeatureCache

    if arguments.no_cache:
        return FeatureCache(None)
    return FeatureCache.of(arguments.images, arguments.cache)
