"""A deployment's two Flower apps in one process."""

import json
from pathlib import Path

from flwr.app import Context, RecordDict
from flwr.proto.node_pb2 import NodeInfo
from flwr.supercore.task_identity import TaskIdentity

from locum.client.app import app as client_app
from locum.server.app import app as server_app


class StoppedError(BaseException):
    """Ends the server where it stands, past every handler, as a kill would."""


class LocalGrid:
    """Each admitted site whose folder is beside the server's answers at once.

    `watch` is called before each look at the sites, and may stop or finish the study.
    """

    def __init__(self, server: Path, watch):
        members = json.loads((server / "sites.json").read_text())["sites"]
        self.server, self.watch, self.replies = server, watch, []
        self.nodes = {
            node: (server.with_name(name), member["public_key"])
            for node, (name, member) in enumerate(members.items(), 10)
            if member["state"] == "admitted"
        }

    def run(self):
        TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
        server_app(self, Context(1, 1, {}, RecordDict(), {"dir": str(self.server)}))

    def get_nodes(self):
        self.watch()
        return [NodeInfo(node_id=n, public_key=key.encode()) for n, (_, key) in self.nodes.items()]

    def push_messages(self, messages):
        first = len(self.replies)
        for message in messages:
            node = message.metadata.dst_node_id
            context = Context(1, node, {"dir": str(self.nodes[node][0])}, RecordDict(), {})
            self.replies.append(client_app(message, context))
        return range(first, len(self.replies))

    def pull_messages(self, ids):
        return [self.replies[number] for number in ids]
