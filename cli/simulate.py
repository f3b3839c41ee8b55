"""`locum demo`, `locum simulate` and `locum flwr`."""

import argparse
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from locum.cli.parsing import Commands, add_command, add_data_root, add_device, add_out, add_seed
from locum.cli.printing import print_results

if TYPE_CHECKING:
    from locum.simulations.simulation import Simulation


def register(commands: Commands) -> None:
    parser = add_command(commands, "demo", demo, "simulation")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("out/demo"),
        metavar="DIR",
        help="the folder for the images, models and report (default: out/demo)",
    )
    parser.add_argument(
        "--volumes", action="store_true", help="3-D volumes, with classes that the sites add"
    )
    add_seed(parser)
    add_device(parser)

    parser = add_command(commands, "simulate", simulate, "simulation")
    parser.add_argument(
        "study", type=Path, metavar="STUDY.toml", help="the source, the sites and the settings"
    )
    add_data_root(parser)
    add_out(parser, "DIR", "the folder for the models and the report")
    parser.add_argument(
        "--source", type=Path, metavar="BUNDLE", help="start from this source model, and train none"
    )
    parser.add_argument(
        "--ray-address", metavar="HOST:PORT", help="run the sites on this Ray cluster"
    )
    add_seed(parser)
    add_device(parser)

    parser = add_command(commands, "flwr", flwr, "simulation")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to flwr")


def demo(arguments: argparse.Namespace) -> int:
    """Run the whole story on built-in synthetic sites."""
    from locum.simulations.demo import prepare_demo

    seed = arguments.seed or 0
    simulation = prepare_demo(arguments.out, seed, arguments.device, arguments.volumes)
    if (status := _run(simulation)) == 0:
        site = min(simulation.plan.sites, key=lambda site: bool(site.labels))
        print(f"\nTo label images at the site {site.name}, and watch its model change, run:")
        print("locum site console --dir", shlex.quote(str(simulation.site_folder(site).root)))
    return status


def simulate(arguments: argparse.Namespace) -> int:
    """Run a study on this machine, and write its report.

    The same command resumes an interrupted run.
    """
    from locum.simulations.simulation import Simulation

    given = {name: getattr(arguments, name) for name in Simulation.model_fields}
    return _run(Simulation(**given), arguments.ray_address)


def flwr(arguments: argparse.Namespace) -> int:
    """Run Flower's own command line, with its outside calls switched off."""
    from locum.simulations.launch import run_flwr

    return run_flwr(arguments.arguments)


def _run(simulation: "Simulation", ray_address: str | None = None) -> int:
    from locum.simulations import launch

    status = launch.simulate(simulation, ray_address)
    if status == 0:
        print_results(simulation.server.results, simulation.server.report)
    return status
