"""`locum bench`."""

import argparse
from pathlib import Path

from locum.cli.parsing import Commands, add_command, add_device, add_out, add_seed
from locum.cli.printing import print_table
from locum.common.errors import InputError

_PARTS = ("default", "workstation", "training", "adaptation", "refresh", "memory", "sites")
# Parts of Locum 0.1.0, and the nearest of today.
_EARLIER_PARTS = {"start": "workstation", "rounds": "sites"}


def register(commands: Commands) -> None:
    summary = "Measure Locum beside other methods."
    family = commands.add_parser("bench", help=summary, description=summary)
    members = family.add_subparsers(title="commands", metavar="COMMAND", required=True)
    parser = add_command(members, "accuracy", accuracy, "federation")
    parser.add_argument(
        "--data", type=Path, required=True, metavar="ROOT", help="where the study's paths start"
    )
    add_out(parser, "DIR", "the folder for the results")
    parser.add_argument(
        "--study", type=Path, metavar="STUDY.toml", help="default: the built-in skin.toml"
    )
    parser.add_argument(
        "--source", type=Path, metavar="BUNDLE", help="the source model (default: train one)"
    )
    what = parser.add_mutually_exclusive_group()
    what.add_argument(
        "--withhold",
        nargs="+",
        metavar="CLASS",
        help="measure new classes instead: the source lacks the first, then the first two, ...",
    )
    what.add_argument(
        "--methods",
        nargs="+",
        default=[],
        metavar="NAME",
        help="methods by name, or by group: floor, ours, told, rival and ablation (the default), "
        "journey, pool, curve, membership, or all",
    )
    parser.add_argument(
        "--protocol",
        choices=("splits", "halves", "pairs"),
        default="splits",
        help="splits: adapt on train and score test (the default); halves: adapt on half of a "
        "site and score the other; pairs: each data set is the source in turn",
    )
    add_seed(parser)
    add_device(parser)

    parser = add_command(members, "speed", speed, "simulation")
    parser.add_argument(
        "--only",
        nargs="+",
        type=lambda name: _EARLIER_PARTS.get(name, name),
        choices=_PARTS,
        default=_PARTS,
        metavar="PART",
        help=", ".join(_PARTS),
    )
    parser.add_argument(
        "--photos",
        type=Path,
        metavar="IMAGES",
        help="JPEGs to predict (default: synthetic ones of 600 by 450 pixels)",
    )
    parser.add_argument(
        "--sites", type=int, default=20, metavar="N", help="in the larger simulation (default: 20)"
    )
    parser.add_argument(
        "--images",
        type=int,
        default=10_000,
        metavar="N",
        help="at the site whose memory is measured (default: 10000)",
    )


def accuracy(arguments: argparse.Namespace) -> None:
    """Score Locum, its rivals and its ablations, with settings that other sites chose.

    The same command resumes an interrupted run.
    """
    from locum.common.data.outputs import check_outside_state

    check_outside_state(arguments.out)  # A study has a results.json of its own.

    from locum.simulations.bench.accuracy import DEFAULT_STUDY, run_benchmark, run_new_classes
    from locum.simulations.simulation import Simulation

    arguments.study = arguments.study or DEFAULT_STUDY
    given = Simulation(**{name: getattr(arguments, name) for name in Simulation.model_fields})
    if arguments.withhold:
        print(run_new_classes(given, arguments.protocol, arguments.withhold))
        print(f"Wrote {given.out / 'new-classes.json'} and {given.out / 'new-classes.md'}")
        return
    names = [name for part in arguments.methods for name in part.lower().split(",") if name]
    print(run_benchmark(given, arguments.protocol, names))
    print(f"Wrote {given.out / 'results.json'} and {given.out / 'tables.md'}")


def speed(arguments: argparse.Namespace) -> None:
    """Time Locum beside its peers, on the CPU of an idle machine."""
    from locum.common.data.folders import list_images

    found = list_images(arguments.photos) if arguments.photos else []
    photos = [path.absolute() for path in found if path.suffix.lower() in (".jpg", ".jpeg")]
    if arguments.photos and not photos:
        raise InputError(f"There is no JPEG in {arguments.photos}.")
    from locum.simulations.bench.speed.parts import measure

    rows, sentences = measure(arguments.only, photos, arguments.sites, arguments.images)
    header = ["work", "yardstick", "Locum", "the yardstick", "ratio", "goal"]
    print_table(header, [row.cells for row in rows], text_columns=2)
    print("", *sentences, sep="\n")
