"""Running Flower and Ray in a child process that is cut off from outside and cleaned up after."""

import json
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from locum.common.data.outputs import check_outside_state
from locum.common.errors import InputError, LocumError
from locum.common.system.files import check_writable
from locum.common.system.offline import offline_environment
from locum.common.system.processes import spawn, supervising
from locum.server.training.pretrained import locate_weights
from locum.simulations.simulation import Simulation


def simulate(simulation: Simulation, ray_address: str | None = None) -> int:
    """Run a study, and return the exit status. The child has already told of a failure."""
    study = simulation.plan
    check_outside_state(simulation.out, resumes=True)
    check_writable(simulation.server.results)
    cluster = [ray_address, _own_address(ray_address)] if ray_address else []
    if not (simulation.source or simulation.server.source.exists()):
        locate_weights(study)  # The one download happens here, where a proxy still applies.
    with _sandbox() as environment:
        command = [
            sys.executable,
            "-P",
            "-m",
            "locum.simulations.engine",
            simulation.absolute().model_dump_json(),
            *cluster,
        ]
        status = spawn(command, environment).wait()
    if status < 0:
        raise LocumError(
            f"The simulation was killed by signal {-status}, perhaps for want of memory. "
            "The same command resumes it."
        )
    return status


def run_flwr(arguments: Sequence[str]) -> int:
    """Run Flower's own command line. The SuperLink that it starts ends with it."""
    with _sandbox() as environment:
        status = spawn(["flwr", *arguments], environment).wait()
        if status == 0 and list(arguments[:1]) == ["run"]:
            _check_run(environment)
    return status


def _check_run(environment: dict[str, str]) -> None:
    """`flwr run` exits with 0 whatever becomes of the run, so its SuperLink is asked."""
    command = ["flwr", "list", "--format", "json"]
    listing = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    runs = json.loads(listing.stdout).get("runs", []) if listing.returncode == 0 else []
    for state in (run["status"] for run in runs):
        if not state.startswith("finished"):
            raise LocumError("The run ends with this command, so it is unfinished. Add --stream.")
        if state != "finished:completed":
            raise LocumError(f"Flower's run has failed ({state}). Its output above says why.")


def _own_address(ray_address: str) -> str:
    """This machine's address as the cluster sees it. Ray's own look-up asks an outside host."""
    try:
        head = urlsplit(f"//{ray_address}")
        if not (head.hostname and head.port):
            raise ValueError("it is not HOST:PORT")
        with socket.create_connection((head.hostname, head.port), timeout=10) as connection:
            return connection.getsockname()[0]
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Ray head at '{ray_address}': {error}.") from error


@contextmanager
def _sandbox() -> Iterator[dict[str, str]]:
    # Not under TMPDIR: the paths of Ray's sockets must stay within 107 bytes.
    with tempfile.TemporaryDirectory(prefix="locum", dir="/tmp") as scratch, supervising():
        yield {
            **offline_environment(Path(scratch)),
            "RAY_TMPDIR": scratch,
            # Sites share the GPU through --device, so Ray must not hide it from them.
            "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
        }
