"""`locum demo`, `locum simulate` and `locum flwr`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from locum.cli.flags import CacheFlags, DataRoot, Device, Seed
from locum.cli.printing import print_results

if TYPE_CHECKING:
    from locum.simulations.simulation import Simulation


def demo(
    *,
    out: Path = Path("out/demo"),
    volumes: bool = False,
    seed: Seed = None,
    device: Device = "auto",
) -> int:
    """Run the whole story on built-in synthetic sites.

    Args:
        out: The folder for the images, the models and the report.
        volumes: Use 3-D volumes, with classes that the sites add.
    """
    from locum.simulations.demo import prepare_demo

    simulation = prepare_demo(out, seed or 0, device, volumes)
    if (status := _run(simulation)) == 0:
        site = min(simulation.plan.sites, key=lambda site: bool(site.labels))
        print(f"\nTo label images at the site {site.name}, and watch its model change, run:")
        print("locum site console --dir", shlex.quote(str(simulation.site_folder(site).root)))
    return status


def simulate(
    study: Path,
    /,
    *,
    out: Path,
    data: DataRoot = None,
    source: Path | None = None,
    ray_address: str | None = None,
    cache: Path | None = None,
    no_cache: bool = False,
    seed: Seed = None,
    device: Device = "auto",
) -> int:
    """Run a study on this machine, and write its report.

    The same command resumes an interrupted run.

    Args:
        study: A TOML file with the source, the sites and the settings.
        out: The folder for the models and the report.
        source: Start from this source model's bundle, and train none.
        ray_address: Run the sites on the Ray cluster at this HOST:PORT.
        cache: Keep the images' features here, for runs with other settings (default: in your
            cache folder, on Linux ~/.cache/locum/simulations). They derive from patients.
        no_cache: Keep them only in --out.
    """
    from locum.simulations.simulation import Simulation, default_cache

    kept = None if CacheFlags(cache, no_cache).no_cache else cache or default_cache()
    given = Simulation(
        study=study, out=out, data=data, source=source, seed=seed, device=device, cache=kept
    )
    return _run(given, ray_address)


def flwr(*arguments: Annotated[str, Parameter(allow_leading_hyphen=True)]) -> int:
    """Run Flower's own command line, with its outside calls switched off.

    Args:
        arguments: These are passed on to flwr.
    """
    from locum.simulations.launch import run_flwr

    return run_flwr(list(arguments))


def _run(simulation: "Simulation", ray_address: str | None = None) -> int:
    from locum.simulations import launch

    status = launch.simulate(simulation, ray_address)
    if status == 0:
        print_results(simulation.server.results, simulation.server.report)
    return status
