"""Running a whole study on one machine."""

import tempfile
from pathlib import Path

from locum.arguments import FilePath, is_path, open_bundle
from locum.common.config import validate
from locum.common.errors import InputError, LocumError
from locum.common.model.bundle import Bundle
from locum.common.report.results import Results, read_results
from locum.simulations import launch
from locum.simulations.simulation import Simulation, default_cache


def simulate(
    study: FilePath,
    out: FilePath,
    *,
    data: FilePath | None = None,
    source: FilePath | Bundle | None = None,
    cache: FilePath | bool = True,
    seed: int | None = None,
    device: str = "auto",
) -> Results:
    """Run a whole study on this machine. The same call resumes an interrupted run.

    Args:
        study: The study's TOML file.
        out: The folder for its models and its report.
        data: Where the study's paths start.
        source: A bundle to start from, in place of training one.
        cache: Where the images' features are kept for runs with other settings: a folder, with
            True the user's cache folder, and with False only `out`.
        seed: Takes the place of the study's seed.
        device: "auto", "cpu", or a GPU such as "cuda".

    Returns:
        The figures from which the report is drawn.
    """
    if not is_path(study):
        raise InputError("Give the study as the path of a TOML file.")
    with tempfile.TemporaryDirectory() as scratch:
        if not (source is None or is_path(source)):  # The study runs in other processes.
            bundle, source = open_bundle(source), Path(scratch, "source.safetensors")
            bundle.save(source)
        given = {"study": study, "out": out, "data": data, "source": source}
        given["cache"] = default_cache() if cache is True else cache or None
        simulation = validate(Simulation, given | {"seed": seed, "device": device}, "the call")
        if launch.simulate(simulation):
            raise LocumError("The simulation failed, and has printed why on standard error.")
    return read_results(simulation.server.results)
