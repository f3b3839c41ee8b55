"""Taking tasks from Flower's Runtime API.

Flower's own executor installs and runs whatever app a task names. Locum takes the tasks itself,
and runs only its installed apps. These are Flower's internals, hence the pinned minor version.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import httpx
from flwr.proto.runtime_pb2 import (
    AcquireTaskRequest,
    AcquireTaskResponse,
    SendTaskHeartbeatRequest,
)
from flwr.supercore.constant import TaskType
from flwr.supercore.heartbeat import HeartbeatSender
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.protobuf.client import ProtobufClientInterceptor
from flwr.supercore.runtime import RuntimeHttpClient

from locum.common.system.files import write_file


@dataclass(frozen=True)
class RuntimeApi:
    """The Runtime API of a SuperLink or a SuperNode on loopback."""

    port: int
    secret_file: Path  # keeps other users of the machine from taking the tasks
    certificate: Path | None = None

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def trusted(self) -> bytes | None:
        return self.certificate.read_bytes() if self.certificate else None

    def with_new_secret(self) -> Self:
        write_file(self.secret_file, secrets.token_hex(32))
        return self

    @property
    def flags(self) -> list[str]:
        """For the Flower program that is to serve it."""
        return [
            "--isolation=process",
            "--host=127.0.0.1",
            f"--port={self.port}",
            f"--superexec-auth-secret-file={self.secret_file}",
        ]

    def connect(self) -> RuntimeHttpClient:
        methods = frozenset({"/flwr.proto.Runtime/AcquireTask"})
        secret = self.secret_file.read_bytes()
        return self._client(
            SuperExecAuthHttpInterceptor(master_secret=secret, protected_methods=methods)
        )

    @contextmanager
    def working_on(self, token: str) -> Iterator[RuntimeHttpClient]:
        """A client for one task, which heartbeats keep alive."""
        with self._client(RuntimeTokenHttpInterceptor(token=token)) as client:

            def beat() -> bool:
                try:
                    return client.SendTaskHeartbeat(SendTaskHeartbeatRequest()).success
                except httpx.HTTPError:
                    return False

            heartbeat = HeartbeatSender(beat)
            heartbeat.start()
            try:
                yield client
            finally:
                heartbeat.stop()

    def _client(self, interceptor: ProtobufClientInterceptor) -> RuntimeHttpClient:
        return RuntimeHttpClient.from_server_address(
            self.address, not self.certificate, self.trusted, [interceptor]
        )


def acquire(client: RuntimeHttpClient, kind: TaskType) -> AcquireTaskResponse | None:
    response = client.AcquireTask(AcquireTaskRequest(supported_task_types=[kind]))
    return response if response.token else None
