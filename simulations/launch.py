"""Running Flower and Ray in a child process that is cut off from outside and cleaned up after."""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from locum.common.errors import LocumError
from locum.common.files import check_writable
from locum.common.offline import offline_environment
from locum.common.processes import spawn, supervising
from locum.server.pretrained import locate_weights
from locum.simulations.simulation import Simulation


def simulate(simulation: Simulation) -> int:
    """Run a study, and return the exit status. The child has already told of a failure."""
    study = simulation.plan
    check_writable(simulation.server.results)
    if not (simulation.source or simulation.server.source.exists()):
        locate_weights(study)  # The one download happens here, where a proxy still applies.
    with _sandbox() as environment:
        command = [
            sys.executable,
            "-P",
            "-m",
            "locum.simulations.engine",
            simulation.model_dump_json(),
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
        return spawn(["flwr", *arguments], environment).wait()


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
