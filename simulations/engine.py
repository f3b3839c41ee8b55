"""The process in which Flower's simulation engine runs. `launch` starts it."""

import logging
import os
import sys

from flwr.simulation import run_simulation

from locum.common.errors import report_failures
from locum.common.processes import exit_after
from locum.simulations.apps import build_client_app, build_server_app
from locum.simulations.simulation import Simulation

_OBJECT_STORE_BYTES = 2**30


def run(simulation: Simulation) -> int:
    logging.getLogger("flwr").handlers = [logging.FileHandler(simulation.log, encoding="utf-8")]
    cores = len(os.sched_getaffinity(0))
    # Sites work side by side only in RAP, and a worker makes good use of two cores.
    workers = max(1, min(len(simulation.plan.rap_sites), cores // 2))
    run_config = simulation.model_dump(mode="json", exclude_none=True)
    run_simulation(
        build_server_app(run_config),
        build_client_app(run_config),
        num_supernodes=len(simulation.plan.sites),
        backend_config={
            "client_resources": {"num_cpus": cores // workers, "num_gpus": 0},
            "init_args": {
                "address": "local",
                "num_cpus": cores // workers * workers,
                "object_store_memory": _OBJECT_STORE_BYTES,
                "log_to_driver": False,
            },
        },
    )
    return 0


if __name__ == "__main__":
    exit_after(lambda: report_failures(lambda: run(Simulation.model_validate_json(sys.argv[1]))))
