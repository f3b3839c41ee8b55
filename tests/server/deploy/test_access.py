"""Who gets in at a real SuperLink: neither the other users of its machine, nor a copied site."""

import os
import shutil
import ssl
import time
from types import SimpleNamespace
from unittest import mock

import httpx
import pytest

from locum.client.daemon import link as linking
from locum.client.daemon.link import Link, LinkError
from locum.client.daemon.supernode import SuperNode
from locum.client.daemon.worker import Worker
from locum.client.folder import SiteFolder
from locum.common.system.offline import go_offline
from locum.common.system.processes import supervising
from locum.server.deploy.gateway import start_gateway
from locum.server.deploy.registry import read_registry
from locum.server.deploy.superlink import SuperLink
from locum.server.folder import ServerFolder
from tests.support import wait_until


@pytest.fixture
def superlink(study):
    folder = ServerFolder.open(study.root / "server")
    with mock.patch.dict(os.environ), supervising():
        go_offline(folder.run)
        superlink = SuperLink(folder)
        start_gateway(folder, superlink.runtime.address)
        superlink.wait_until_ready()
        superlink.control.allow_only(read_registry(folder).admitted)
        yield superlink


def test_every_route_of_the_superlink_refuses_a_caller_without_a_secret(superlink):
    secret = {"Authorization": f"Bearer {superlink.runtime.secret_file.read_text()}"}
    tls = ssl.create_default_context(cafile=superlink.runtime.certificate)
    with httpx.Client(base_url=f"https://{superlink.runtime.address}", verify=tls) as client:
        routes = client.get("/openapi.json", headers=secret).json()["paths"]
        assert "/v1/control/start-run" in routes
        for guess in ({}, {"Authorization": "Bearer guess"}):
            headers = {"content-type": "application/protobuf", **guess}
            statuses = {route: client.post(route, headers=headers).status_code for route in routes}
            assert statuses == dict.fromkeys(routes, 401)


def test_a_copy_is_turned_away_and_a_killed_site_is_not(superlink, study, monkeypatch):
    def stay():
        from flwr.proto.control_pb2 import ListNodesRequest

        nodes = superlink.control._client.ListNodes(ListNodesRequest()).nodes_info
        return [node.last_activated_at for node in nodes if node.status == "online"]

    original, copy = SiteFolder(study.root / "warm"), SiteFolder(study.root / "copy")
    link = Link(original)
    link.check_admission()
    node = SuperNode(original, link, Worker(original.log))
    before = wait_until(stay)
    shutil.copytree(original.root, copy.root)
    second = Link(copy)
    with pytest.raises(LinkError, match="in use"):
        second.check_admission()
    second.leave()
    # As when both check in the same moment, and the original's SuperNode is the quicker.
    second._node = link._node
    loser = SuperNode(copy, second, Worker(copy.log))
    loser.process.wait(120)
    loser.stop()
    second.leave()
    assert stay() == before

    node.process.kill()
    node.process.wait()
    Link(original).check_admission()
    assert not stay()

    with pytest.raises(LinkError, match="in use"):  # The original may only be reconnecting.
        second.check_admission()
    monkeypatch.setattr(linking, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 61))
    second.check_admission()

    superlink.control.allow_only([])
    with pytest.raises(LinkError, match="does not accept"):
        second.check_admission()
