"""The edge client's loop, step by step, with a link that is scripted."""

import errno
import json
import os
from types import SimpleNamespace
from unittest import mock

import httpx
import pytest

from locum.client.daemon import edge, follower
from locum.client.daemon.link import LinkError
from locum.client.daemon.status import Activity, Reporter, site_status
from locum.client.folder import SiteFolder
from locum.common.protocol.version import PROTOCOL, PROTOCOL_HEADER
from locum.common.system.progress import logging_to
from locum.common.system.state_folders import exclusive


class ScriptedLink:
    address, protocol, refusal = "server.test:8443", PROTOCOL, None

    def server_headers(self):
        return httpx.Headers({PROTOCOL_HEADER: str(self.protocol)})

    def check_admission(self):
        if self.refusal:
            raise LinkError(self.refusal)


@pytest.fixture
def site(stored, run, monkeypatch):
    """`after(seconds)` takes one step that much later, and gives `site status`."""
    folder, link, now = SiteFolder(stored / "mid-visits/warm"), ScriptedLink(), [0.0]
    idle = SimpleNamespace(process=SimpleNamespace(poll=lambda: None), serve_one=lambda: False)
    idle.stop = lambda: None
    monkeypatch.setattr(edge, "SuperNode", lambda *_: idle)
    clock = SimpleNamespace(monotonic=lambda: now[0], sleep=lambda _: 0)
    for module in (edge, follower):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(edge.Worker, "call", lambda _, function: function())
    monkeypatch.setattr(follower, "bring_up_to_date", lambda *_: None)
    with exclusive(folder.root):
        client = edge._Edge(folder, link)

        def after(seconds):
            now[0] += seconds
            with logging_to(folder.log):
                client.step()
            return json.loads(run("site status --dir mid-visits/warm --json"))

        yield SimpleNamespace(after=after, link=link, folder=folder)


def test_status_forgets_a_refusal_once_the_site_is_admitted(site):
    refusal = site.link.refusal = "The key is unknown."
    assert site.after(0)["connection"] == site.link.refusal
    site.link.refusal = None
    status = site.after(60)
    assert site.link.address in status["connection"]
    assert refusal not in str(status)
    assert refusal in site.folder.log.read_text()


@pytest.mark.parametrize(
    ("protocol", "cure"),
    [(PROTOCOL + 1, "at this site"), (PROTOCOL - 1, "coordinator")],
)
def test_a_site_is_told_which_side_to_upgrade(site, protocol, cure):
    site.link.protocol = protocol
    assert cure in site.after(0)["connection"]
    site.link.protocol = PROTOCOL
    assert site.link.address in site.after(60)["connection"]


def test_a_supernode_is_replaced_only_after_many_messages(site, monkeypatch):
    nodes, waiting = [], iter([True, False, True, True, False])

    def start(*_):
        process = SimpleNamespace(poll=lambda: None)
        nodes.append(mock.Mock(process=process, serve_one=lambda: next(waiting, False)))
        return nodes[-1]

    monkeypatch.setattr(edge, "SuperNode", start)
    monkeypatch.setattr(edge, "_MESSAGES_PER_NODE", 2)
    stopped = [site.after(60) and nodes[0].stop.called for _ in range(6)]
    assert (stopped, len(nodes)) == ([False] * 4 + [True] * 2, 2)


def test_an_adaptation_that_found_the_disk_full_is_tried_again(site, monkeypatch):
    attempts = []

    def adapt(folder, images):
        attempts.append(len(images))
        if len(attempts) < 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(follower, "bring_up_to_date", adapt)
    seen = [("No space" in str(site.after(30)["problem"]), len(attempts)) for _ in range(6)]
    assert seen == [(True, 1), (True, 2), (True, 2), (False, 3), (False, 3), (False, 3)]


def full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_status_names_a_full_disk_until_there_is_room(site, monkeypatch):
    assert site.after(0)["problem"] is None
    with monkeypatch.context() as disk:
        disk.setattr("os.fsync", full)
        assert "No space" in site.after(60)["problem"]
    assert site.after(60)["problem"] is None


def test_a_client_that_starts_on_a_full_disk_waits_for_room(stored, monkeypatch):
    folder, fsync, seen = SiteFolder(stored / "mid-visits/warm"), os.fsync, []
    Reporter(folder.activity).tell("connection", "as the last run left it")

    def make_room(_):
        seen.append(site_status(folder))
        monkeypatch.setattr("os.fsync", fsync)

    monkeypatch.setattr("os.fsync", full)
    monkeypatch.setattr(edge, "time", SimpleNamespace(sleep=make_room))
    monkeypatch.setattr(edge, "Link", mock.Mock(side_effect=LinkError("It came this far.")))
    with pytest.raises(LinkError):
        edge.run(folder)
    [status] = seen
    assert (status.running, status.connection) == (True, Activity().connection)
    assert "No space" in status.problem
