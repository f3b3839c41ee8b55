"""The server's patience, against a scripted Grid."""

import httpx
import pytest
from flwr.app import Message
from flwr.proto.node_pb2 import NodeInfo
from flwr.supercore.task_identity import TaskIdentity

from locum.common.config import write_stored
from locum.common.errors import LocumError
from locum.common.flower.envelope import seal, unseal
from locum.common.protocol.audit import AuditLog
from locum.common.protocol.enrolment import new_key, public_pem
from locum.common.protocol.messages import Hello, HelloRequest, SumReply
from locum.common.protocol.version import PROTOCOL
from locum.common.study import read_study
from locum.server.deploy.registry import Member, Registry
from locum.server.folder import Endpoint, ServerConfig, ServerFolder
from locum.server.study import fleet, roster
from locum.server.study.calls import Call, CallError
from tests.support import wait_until


class LossyGrid:
    """One node, which calls itself by another site's name and loses the messages at `lost`."""

    def __init__(self, audit, key, lost, protocol=PROTOCOL):
        self.audit, self.key, self.lost, self.protocol = audit, key, lost, protocol
        self.replies = []

    def get_nodes(self):
        return [NodeInfo(node_id=7, public_key=self.key.encode())]

    def push_messages(self, messages):
        [message] = messages
        hello = Hello(site="cool", sends_updates=True, protocol=self.protocol)
        is_greeting = isinstance(unseal(message.content, self.audit, "server"), HelloRequest)
        content = seal(hello if is_greeting else SumReply(), self.audit, "server")
        self.replies.append(
            [] if len(self.replies) in self.lost else [Message(content, reply_to=message)]
        )
        return [len(self.replies) - 1]

    def pull_messages(self, ids):
        return self.replies[ids[0]]


@pytest.fixture
def connect(sites, tmp_path, monkeypatch):
    for module in (fleet, roster):
        monkeypatch.setattr(module, "SUSPECT_LOSS_SECONDS", 1)
    monkeypatch.setattr(fleet, "_DOWNLOAD_SECONDS", 0)
    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
    folder, key = ServerFolder(tmp_path), public_pem(new_key().public_key())
    endpoint = Endpoint(hosts=["localhost"], port=1, listen="127.0.0.1")
    study = read_study(sites / "study.toml")
    write_stored(
        folder.config_file, ServerConfig(study=study, source_data=sites, endpoint=endpoint)
    )
    write_stored(
        folder.registry, Registry(sites={"warm": Member(state="admitted", public_key=key)})
    )
    return lambda **script: fleet.Fleet(
        LossyGrid(AuditLog(tmp_path / "node"), key, **script), folder
    )


def test_a_lost_greeting_and_a_lost_request_are_sent_again(connect):
    server = connect(lost={0, 2})
    replies = server.gather({"warm": SumReply()}, SumReply, lambda *_: None)
    assert replies == {"warm": SumReply()}


def test_a_site_is_known_by_its_key_and_not_by_what_it_says(connect):
    sites = connect(lost=()).roster
    wait_until(lambda: sites.refresh() or sites.connected)
    assert list(sites.connected) == ["warm"]


@pytest.mark.parametrize(
    ("protocol", "cure"),
    [
        (PROTOCOL - 1, "that hospital"),
        (PROTOCOL + 1, "this server"),
    ],
)
def test_a_site_of_another_protocol_is_not_used(connect, caplog, protocol, cure):
    sites = connect(lost=(), protocol=protocol).roster
    wait_until(lambda: sites.refresh() or cure in caplog.text)
    assert not sites.connected
    assert not sites.is_expected("warm")


class OneReply:
    """A SuperLink that holds a reply until it is pulled."""

    def __init__(self, tmp_path):
        TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
        self.held, self.audit = [], AuditLog(tmp_path / "audit.jsonl")
        self.call = Call(self, self.audit, 7, "warm", HelloRequest(), life=60)

    def push_messages(self, messages):
        [self.message] = messages
        return ["id"]

    def pull_messages(self, ids):
        if self.held and isinstance(self.held[0], Exception):
            raise self.held[0]
        return [self.held.pop()] if self.held else []

    def events(self):
        return [entry.event for entry in self.audit.entries()]


def test_a_reply_that_comes_too_late_is_fetched_and_not_read(tmp_path):
    link = OneReply(tmp_path)
    link.call.abandon()
    link.held.append(Message(link.message.content, reply_to=link.message))
    wait_until(lambda: not link.held, 60)
    assert link.events() == ["sent", "abandoned"]


@pytest.mark.parametrize(
    ("fault", "raised", "events"),
    [
        (httpx.ReadError("The SuperLink is gone"), LocumError, ["sent"]),
        (MemoryError(), LocumError, ["sent"]),
        (ValueError("Unexpected set of children"), CallError, ["sent", "rejected"]),
    ],
)
def test_a_site_is_blamed_only_for_its_own_fault(tmp_path, fault, raised, events):
    link = OneReply(tmp_path)
    link.held.append(fault)
    wait_until(lambda: link.call.done_at)
    with pytest.raises(raised):
        link.call.open(Hello, lambda _: None)
    assert link.events() == events
