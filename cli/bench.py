"""`locum bench`."""

import argparse
from pathlib import Path

from locum.cli.parsing import Commands, add_command, add_device, add_seed
from locum.cli.printing import print_table
from locum.common.errors import InputError


def register(commands: Commands) -> None:
    summary = "Measure Locum beside other methods."
    family = commands.add_parser("bench", help=summary, description=summary)
    members = family.add_subparsers(title="commands", metavar="COMMAND", required=True)
    parser = add_command(members, "accuracy", accuracy, "federation")
    parser.add_argument(
        "--data", type=Path, required=True, metavar="ROOT", help="where the study's paths start"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--study", type=Path, metavar="STUDY.toml", help="default: the built-in skin.toml"
    )
    parser.add_argument(
        "--source", type=Path, metavar="BUNDLE", help="the source model (default: train one)"
    )
    parser.add_argument(
        "--methods",
        nargs="+",
        default=[],
        metavar="NAME",
        help="methods by name, or by group: floor, ours, told, rival, ablation, or all",
    )
    add_seed(parser)
    add_device(parser)

    parser = add_command(members, "speed", speed, "train")
    parser.add_argument(
        "--photos", type=Path, required=True, metavar="IMAGES", help="a few JPEGs of each size"
    )


def accuracy(arguments: argparse.Namespace) -> None:
    """Score Locum, its rivals and its ablations, each tuned on the val splits.

    The same command resumes an interrupted run.
    """
    from locum.simulations.bench.accuracy import DEFAULT_STUDY, run_benchmark
    from locum.simulations.simulation import Simulation

    arguments.study = arguments.study or DEFAULT_STUDY
    given = Simulation(**{name: getattr(arguments, name) for name in Simulation.model_fields})
    names = [name for part in arguments.methods for name in part.lower().split(",") if name]
    print(run_benchmark(given, names))
    print(f"Wrote {given.out / 'results.json'} and {given.out / 'tables.md'}")


def speed(arguments: argparse.Namespace) -> None:
    """Time the workstation beside a plain torchvision script, on a machine that is idle."""
    from locum.common.data.folders import list_images

    photos = [p for p in list_images(arguments.photos) if p.suffix.lower() in (".jpg", ".jpeg")]
    if not photos:
        raise InputError(f"There is no JPEG in {arguments.photos}.")
    from locum.simulations.bench.speed import compare

    print_table(["work", "torchvision", "Locum", "times better"], compare(photos))
