"""`locum suggest`."""

import argparse
from pathlib import Path

from locum.cli.image_flags import add_site_images
from locum.cli.parsing import Commands, add_command, natural
from locum.cli.printing import print_table
from locum.cli.table_flags import add_table_flags, table_layout
from locum.common.errors import InputError

_GROUPS = ".unfamiliar.csv"


def register(commands: Commands) -> None:
    parser = add_command(commands, "suggest", suggest, "train")
    parser.add_argument(
        "--count", type=natural, default=50, metavar="N", help="how many images (default: 50)"
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE.csv",
        help="write a table to fill in, for `adapt --labels`",
    )
    parser.add_argument(
        "--labels",
        type=Path,
        metavar="TABLE",
        help="the labels so far, for a second round that seeks the classes that lack them",
    )
    add_table_flags(parser)
    add_site_images(parser)


def suggest(arguments: argparse.Namespace) -> int:
    """List the images most worth labelling, and groups of those that fit no class.

    Each listed image stands for a group of similar ones, and the largest group comes first.
    """
    from locum.common.data.outputs import check_outputs

    out, seed = arguments.out, arguments.seed or 0
    if not arguments.count:
        raise InputError("--count must be at least 1.")
    outputs = [out, out.with_suffix(_GROUPS)] if out else []
    if taken := [path for path in outputs if path.exists()]:
        raise InputError(f"{taken[0]} exists, and may hold labels. Choose another name.")
    check_outputs(outputs)

    from locum.client.adapt import suggestion
    from locum.client.data.given import GivenImages
    from locum.common.data.sheets import write_sheet
    from locum.loading import on_device

    shared = on_device(arguments.bundle, arguments.device).travelling()
    given = GivenImages.collect(arguments.images, arguments.labels, layout=table_layout(arguments))
    encoded = given.encode(shared, arguments.cache, keeps=not arguments.no_cache)
    features = encoded.of(given.unlabelled)
    model, labelled = suggestion.model_so_far(shared, features, encoded, given.labels)
    paths = features.paths
    chosen = suggestion.suggest(model, features.values, arguments.count, seed, labelled)
    if out:
        sheet = [(paths[each.row].absolute(), None, each.stands_for) for each in chosen]
        write_sheet(out, ["image", "label", "stands for"], sheet)
        print(f"Wrote {len(chosen)} images to {out}. Fill in its label column.")
    else:
        print_table(["image", "stands for"], [(paths[e.row], e.stands_for) for e in chosen])
    if sought := dict.fromkeys(each.seeks for each in chosen if each.seeks):
        print(f"The first of them seek the classes that still lack labels: {', '.join(sought)}.")

    if groups := suggestion.unfamiliar_groups(model, features.values, seed):
        print("\nThese groups fit no class. Each may be a new one, or a fault of the pictures.\n")
        print_table(["most typical image", "group of"], [(paths[g[0]], len(g)) for g in groups])
        if out:
            listing = out.with_suffix(_GROUPS)
            members = [(paths[r].absolute(), n) for n, rows in enumerate(groups, 1) for r in rows]
            write_sheet(listing, ["image", "group"], members)
            print(f"Wrote their members to {listing}")
    return 1 if features.unreadable else 0
