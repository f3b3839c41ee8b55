"""The built-in study on synthetic sites."""

import logging
from pathlib import Path

from locum.common.files import check_writable
from locum.simulations.simulation import Simulation
from locum.simulations.synthetic import write_sites

log = logging.getLogger(__name__)

STUDY = Path(__file__).with_name("studies") / "demo.toml"


def prepare_demo(out: Path, seed: int, device: str) -> Simulation:
    """Draw the images, unless `out` already holds a run that was made from them."""
    simulation = Simulation(study=STUDY, data=out / "data", out=out, seed=seed, device=device)
    check_writable(simulation.server.results)
    if not simulation.server.source.exists():
        log.info("Drawing synthetic images in %s", out / "data")
        write_sites(out / "data", seed)
    return simulation
