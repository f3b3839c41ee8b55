"""Flower's simulation engine, in this process.

Flower deprecates `run_simulation` for `flwr run`, under which the same apps also work. But that
command takes twice as long to start, and cannot pass Ray this machine's address.
The deprecated function lasts as long as the minor version that is pinned.
"""

import os
import secrets
from typing import Any

from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.simulation import run_simulation

from locum.common.errors import LocumError

_CRASHED = "Simulation Runtime crashed."  # Flower has no type of error for it.


def run_apps(
    server: ServerApp, client: ClientApp, nodes: int, cores_each: int, ray: dict[str, Any]
) -> None:
    """`ray` holds the arguments of `ray.init`."""
    if ray["address"] == "local":
        # Without a token, any user of the machine could have Ray run code under our name.
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    config: dict[str, Any] = {
        "client_resources": {"num_cpus": cores_each, "num_gpus": 0},
        "init_args": {**ray, "log_to_driver": False},
    }
    try:
        run_simulation(server, client, num_supernodes=nodes, backend_config=config)
    except RuntimeError as error:
        crash = error.__cause__
        if not (crash and str(crash) == _CRASHED):
            raise
        raise LocumError(
            f"Ray, which runs the simulated sites, has failed: {crash.__cause__} On a busy "
            "machine it may not start in time. The same command resumes the simulation."
        ) from error


def joining_cluster(head: str, own_address: str) -> dict[str, Any]:
    """Without this private argument, Ray finds its own address by a route to an outside host."""
    return {"address": head, "_node_ip_address": own_address}
