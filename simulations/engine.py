"""The process in which Flower's simulation engine runs. `launch` starts it."""

import logging
import os
import sys
from typing import Any

from locum.common.errors import report_failures
from locum.common.flower.shared_nodes import MOST_NODES
from locum.common.flower.simulation import joining_cluster, run_apps
from locum.common.system.processes import exit_after
from locum.simulations.apps import build_client_app, build_server_app
from locum.simulations.simulation import Simulation

_OBJECT_STORE_BYTES = 2**30
_CORES_PER_WORKER = 2


def run(simulation: Simulation, *cluster: str) -> int:
    """`cluster` is a Ray head's address and this machine's. With none, Ray starts here."""
    logging.getLogger("flwr").handlers = [logging.FileHandler(simulation.log, encoding="utf-8")]
    init: dict[str, Any]
    if cluster:
        cores, init = _CORES_PER_WORKER, joining_cluster(*cluster)
    else:
        here = len(os.sched_getaffinity(0))
        # Sites work side by side only in RAP.
        workers = max(1, min(len(simulation.plan.rap_sites), here // _CORES_PER_WORKER))
        cores = here // workers
        init = {
            "address": "local",
            "num_cpus": cores * workers,
            "object_store_memory": _OBJECT_STORE_BYTES,
        }
    run_config = simulation.model_dump(mode="json", exclude_none=True)
    apps = build_server_app(run_config), build_client_app(run_config)
    run_apps(*apps, min(len(simulation.plan.sites), MOST_NODES), cores, init)
    return 0


if __name__ == "__main__":
    given = Simulation.model_validate_json(sys.argv[1])
    exit_after(lambda: report_failures(lambda: run(given, *sys.argv[2:])))
