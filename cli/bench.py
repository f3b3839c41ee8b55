"""`locum bench`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

from locum.cli.flags import SEVERAL, Device, Seed
from locum.cli.printing import print_table
from locum.common.errors import InputError

Protocol = Literal["splits", "halves", "pairs"]


def accuracy(
    *,
    data: Path,
    out: Path,
    study: Path | None = None,
    source: Path | None = None,
    withhold: Annotated[tuple[str, ...], SEVERAL] = (),
    methods: Annotated[tuple[str, ...], SEVERAL] = (),
    estimator: str | None = None,
    protocol: Protocol = "splits",
    seed: Seed = None,
    device: Device = "auto",
) -> None:
    """Score Locum, its rivals and its ablations, with settings that other sites chose.

    The same command resumes an interrupted run.

    Args:
        data: The folder where the study's paths start.
        out: The folder for the results.
        study: A study in TOML (default: the built-in skin.toml).
        source: The source model's bundle (default: train one).
        withhold: Measure these as new classes instead. The source lacks the first, then the first
            two, and so on.
        methods: Methods by name, or by group: floor, ours, told, rival and ablation (the default),
            rounds, journey, pool, curve, membership, or all.
        estimator: Your own estimator, as MODULE:NAME, to score beside Locum's. Its code is run.
        protocol: With splits, adapt on train and score test. With halves, adapt on half of a site
            and score the other. With pairs, each data set is the source in turn.
    """
    from locum.common.data.outputs import check_outside_state

    if withhold and (methods or estimator):
        raise InputError("--withhold goes with neither --methods nor --estimator.")
    check_outside_state(out)  # A study has a results.json of its own.

    from locum.simulations.bench.accuracy import DEFAULT_STUDY, run_benchmark, run_new_classes
    from locum.simulations.bench.estimators import named
    from locum.simulations.simulation import Simulation

    study = study or DEFAULT_STUDY
    given = Simulation(study=study, out=out, data=data, source=source, seed=seed, device=device)
    if withhold:
        print(run_new_classes(given, protocol, withhold))
        print(f"Wrote {given.out / 'new-classes.json'} and {given.out / 'new-classes.md'}")
        return
    names = [name for part in methods for name in part.lower().split(",") if name]
    print(run_benchmark(given, protocol, names, named(estimator)))
    print(f"Wrote {given.out / 'results.json'} and {given.out / 'tables.md'}")


def sweep(
    *,
    data: Path,
    out: Path,
    study: Path | None = None,
    source: Path | None = None,
    draws: int = 16,
    estimator: str | None = None,
    protocol: Protocol = "splits",
    seed: Seed = None,
    device: Device = "auto",
) -> None:
    """Count how often adapting does harm, at sites of other sizes and class shares.

    Args:
        data: The folder where the study's paths start.
        out: The folder for the results. It may be that of `locum bench accuracy`.
        study: A study in TOML (default: the built-in skin.toml).
        source: The source model's bundle (default: train one).
        draws: How many times each site is drawn anew.
        estimator: Your own estimator, as MODULE:NAME, in place of Locum's. Its code is run.
        protocol: As in `locum bench accuracy`.
    """
    from locum.common.data.outputs import check_outside_state

    if not 0 < draws <= 10_000:
        raise InputError("--draws takes a number from 1 to 10,000.")
    check_outside_state(out)

    from locum.simulations.bench.accuracy import DEFAULT_STUDY, run_sweep
    from locum.simulations.bench.estimators import named
    from locum.simulations.simulation import Simulation

    study = study or DEFAULT_STUDY
    given = Simulation(study=study, out=out, data=data, source=source, seed=seed, device=device)
    print(run_sweep(given, protocol, draws, named(estimator)))
    print(f"Wrote {given.out / 'sweep.json'} and {given.out / 'sweep.md'}")


def speed(*, photos: Path | None = None, files: int = 1000) -> None:
    """Time `locum predict` beside a plain timm script, and a site's round, on an idle CPU.

    Args:
        photos: JPEGs to predict (default: synthetic ones of 512 by 512 pixels).
        files: How many copies of them each program predicts.
    """
    from locum.common.data.folders import list_images

    if not 0 < files <= 100_000:
        raise InputError("--files takes a number from 1 to 100,000.")
    found = list_images(photos) if photos else []
    jpegs = [path for path in found if path.suffix.lower() in (".jpg", ".jpeg")]
    if photos and not jpegs:
        raise InputError(f"There is no JPEG in {photos}.")
    from locum.simulations.bench.speed.prediction import HEADER, compare, processor

    print_table(HEADER, list(compare(jpegs, files)))
    print(processor())


def require_clone() -> None:
    """The benchmarks are in the repository, and not in the wheel."""
    if not find_spec("locum.simulations.bench"):
        raise InputError(
            "The benchmarks are not part of an installed Locum. Clone its repository, and there "
            "run: pip install --editable '.[all]'"
        )
