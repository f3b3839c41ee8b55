"""Any number of simulated sites on a few of Flower's nodes.

Flower's engine asks every node for its messages ten times a second. With a node for each site, a
visit would cost more the more sites there are.
"""

from collections.abc import Iterable
from typing import NamedTuple

from flwr.app import Message
from flwr.serverapp import Grid

MOST_NODES = 16


class Node(NamedTuple):
    """What the server reads of one of Flower's."""

    node_id: int
    public_key: bytes = b""
    last_activated_at: str = ""


class SharedNodes:
    """The part of a Grid that the server uses. It shows a node for each site, numbered from 0."""

    def __init__(self, grid: Grid, sites: int) -> None:
        self._grid = grid
        self._sites = [Node(number) for number in range(sites)]
        self._nodes: list[int] = []

    def get_nodes(self) -> list[Node]:
        self._nodes = sorted(self._grid.get_node_ids())
        return self._sites if self._nodes else []

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        messages = list(messages)
        for message in messages:
            site = message.metadata.dst_node_id
            message.metadata.group_id = str(site)
            message.metadata.dst_node_id = self._nodes[site % len(self._nodes)]
        return self._grid.push_messages(messages)

    def pull_messages(self, ids: Iterable[str]) -> Iterable[Message]:
        return self._grid.pull_messages(ids)


def site_of(message: Message) -> int:
    """The number of the site that a message is for."""
    return int(message.metadata.group_id)
