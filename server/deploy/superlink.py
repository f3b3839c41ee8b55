"""Flower's SuperLink, on loopback, behind a secret that only the server's folder holds."""

import os
import sys
import time

from locum.common.errors import LocumError
from locum.common.flower import SECRET_FILE_VARIABLE
from locum.common.flower.control import ControlApi
from locum.common.flower.runtime import RuntimeApi
from locum.common.system.processes import free_port, spawn
from locum.server.deploy.certificates import TlsFiles
from locum.server.folder import ServerFolder

_START_SECONDS = 120


def superlink_runtime(folder: ServerFolder, port: int) -> RuntimeApi:
    return RuntimeApi(port, folder.run / "secret", TlsFiles(folder.run).ca)


class SuperLink:
    """It keeps its state in memory: the registry and the checkpoint are ours."""

    def __init__(self, folder: ServerFolder) -> None:
        self.runtime = superlink_runtime(folder, free_port()).with_new_secret()
        # Flower checks keys only over TLS, so the loopback hop has a certificate of its own.
        tls = TlsFiles(folder.run)
        tls.make_authority()
        tls.issue(["127.0.0.1"])
        self._log = folder.run / "superlink.log"
        command = [
            *(sys.executable, "-P", "-m", "locum.common.flower.superlink"),
            *self.runtime.flags,
            "--enable-supernode-auth",
            f"--ssl-ca-certfile={tls.ca}",
            f"--ssl-certfile={tls.server}",
            f"--ssl-keyfile={tls.server}",
        ]
        secret = self.runtime.secret_file
        settings = {"FLWR_LOG_LEVEL": "WARNING", SECRET_FILE_VARIABLE: str(secret)}
        self.process = spawn(command, {**os.environ, **settings}, self._log)
        self.control = ControlApi(self.runtime.address, tls.ca.read_bytes(), secret.read_text())

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self.control.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise LocumError(f"Flower's SuperLink did not start. See {self._log}.")
            time.sleep(0.2)
