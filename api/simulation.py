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
    """Run a study's TOML file, and write its models and its report to the folder `out`.

    `data` is where the study's paths start. `source` is a bundle to start from, in place of
    training one. The same call resumes an interrupted run.

    The images' features are kept for runs with other settings: in the folder `cache`, by default
    in the user's cache folder, and with False only in `out`.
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
