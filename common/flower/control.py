"""The SuperLink's Control API.

Flower's public way to it is the `flwr` command, which takes seconds to start. The server checks
its list of keys twice a second.
"""

import hashlib
from collections.abc import Collection

import httpx
from flwr.proto.control_pb2 import (
    ListNodesRequest,
    RegisterNodeRequest,
    StartRunRequest,
    UnregisterNodeRequest,
)
from flwr.proto.fab_pb2 import Fab
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.protobuf.client import ProtobufCall, ProtobufRequestContext


class _Bearer:
    def __init__(self, secret: str) -> None:
        self._secret = secret

    def intercept(self, context: ProtobufRequestContext, call_next: ProtobufCall) -> httpx.Response:
        context.request.headers["Authorization"] = f"Bearer {self._secret}"
        return call_next(context)


class ControlApi:
    def __init__(self, address: str, trusted: bytes, secret: str) -> None:
        self._client = ControlHttpClient.from_server_address(
            address, False, trusted, [_Bearer(secret)]
        )

    def is_ready(self) -> bool:
        try:
            self._client.ListNodes(ListNodesRequest())
        except httpx.TransportError:
            return False
        return True

    def allow_only(self, keys: Collection[bytes]) -> None:
        """Register these keys, and unregister any other, which also cuts a connected node off."""
        nodes = self._client.ListNodes(ListNodesRequest()).nodes_info
        for node in nodes:
            if node.public_key not in keys and node.status != "unregistered":
                self._client.UnregisterNode(UnregisterNodeRequest(node_id=node.node_id))
        for key in set(keys) - {node.public_key for node in nodes}:
            self._client.RegisterNode(RegisterNodeRequest(public_key=key))

    def start_run(self, app_bundle: bytes) -> None:
        fab = Fab(hash_str=hashlib.sha256(app_bundle).hexdigest(), content=app_bundle)
        self._client.StartRun(StartRunRequest(fab=fab))
