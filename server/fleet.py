"""The sites, as the server reaches them through Flower's Grid."""

from collections.abc import Iterable

from flwr.app import Message
from flwr.serverapp import Grid

from locum.common.envelope import seal, unseal
from locum.common.errors import LocumError
from locum.common.messages import C, Content, Hello, HelloRequest, MessageError, Refusal

REPLY_TIMEOUT = 12 * 3600


class Fleet:
    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self._sites: dict[int, str] = {}

    def present(self) -> dict[str, int]:
        """The connected sites' nodes, by name."""
        nodes = set(self.grid.get_node_ids())
        greetings = [self.message(node, HelloRequest()) for node in nodes - self._sites.keys()]
        for reply in self.grid.send_and_receive(greetings, timeout=REPLY_TIMEOUT):
            self._sites[reply.metadata.src_node_id] = self._open("a site", reply, Hello).site
        return {self._sites[node]: node for node in nodes}

    def message(self, node: int, content: Content) -> Message:
        kind = "query" if isinstance(content, HelloRequest) else "train"
        return Message(seal(content), dst_node_id=node, message_type=kind)

    def read(self, replies: Iterable[Message], kind: type[C]) -> dict[str, C]:
        sites = ((self._sites[reply.metadata.src_node_id], reply) for reply in replies)
        return {site: self._open(site, reply, kind) for site, reply in sites}

    def _open(self, site: str, reply: Message, kind: type[C]) -> C:
        if reply.has_error():
            raise LocumError(f"{site} stopped with Flower's error code {reply.error.code}.")
        content = unseal(reply.content)
        if isinstance(content, Refusal):
            raise LocumError(f"{site} could not do its part ({content.problem}). See its site.log.")
        if not isinstance(content, kind):
            raise MessageError("the message is not of the kind that was asked for")
        return content
