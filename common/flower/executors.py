"""Running Locum's two installed apps on Flower's tasks. Nothing that a task names is loaded."""

import sys
import time
from collections.abc import Callable
from dataclasses import replace

import httpx
from flwr.app import Message
from flwr.common.constant import SubStatus
from flwr.common.serde import context_from_proto, run_from_proto
from flwr.proto.runtime_pb2 import PullTaskInputRequest
from flwr.serverapp import ServerApp
from flwr.supercore.constant import TaskType
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

from locum.common.flower.runtime import RuntimeApi, acquire

# When its loop fails, `flower-supernode` logs the error and lives on in its HTTP thread, deaf to
# the server. This is the same program, made to end so that it can be restarted.
SUPERNODE = (
    *(sys.executable, "-P", "-c"),
    "import os; from flwr.supernode.cli import flower_supernode; flower_supernode(); os._exit(3)",
)
NEVER_CONNECTED = 1  # Flower's own exit status, when the SuperLink turns a SuperNode away


def run_server_app(runtime: RuntimeApi, app: ServerApp, run_config: dict[str, str]) -> None:
    """Wait for the SuperLink's one run, and see it through."""
    with runtime.connect() as client:
        while (task := acquire(client, TaskType.SERVER_APP)) is None:
            time.sleep(0.2)
    with runtime.working_on(task.token) as client:
        given = client.PullTaskInput(PullTaskInputRequest())
        TaskIdentity.task_id, TaskIdentity.run_id = given.task_id, given.run.run_id
        TaskIdentity.node_id = given.context.node_id
        grid = HttpGrid(runtime.address, False, runtime.trusted, token=task.token)
        grid.set_run(run_from_proto(given.run))
        app(grid, replace(context_from_proto(given.context), run_config={**run_config}))


class ClientExecutor:
    """`respond` is given a message, and the app bundle that came with it."""

    def __init__(self, runtime: RuntimeApi, respond: Callable[[Message, bytes], Message]) -> None:
        self._runtime = runtime
        self._respond = respond
        self._client = runtime.connect()

    def serve_one(self) -> bool:
        """Answer the SuperNode's next message. False when there is none."""
        try:
            task = acquire(self._client, TaskType.CLIENT_APP)
        except httpx.TransportError:
            return False  # It is still starting, or has just ended.
        if task is None:
            return False
        with self._runtime.working_on(task.token) as client:
            message, context, _, fab = pull_task_input(client)
            push_message(client, self._respond(message, fab.content), context)
            push_task_output(client, context, SubStatus.COMPLETED, "")
        return True

    def close(self) -> None:
        self._client.close()
