"""A whole study with real processes. More faults are in test_faults.py."""

import http.client
import json
import re
import signal
import ssl

import pytest

from locum.common.protocol.audit import AuditLog
from locum.server.deploy.certificates import TlsFiles
from tests.deployment import MARKER, STALL_BEFORE_REPLYING, connect_proxy
from tests.support import assert_same_bundle, locum, marked, wait_until


def status_of(deployment, path):
    trusted = ssl.create_default_context(cafile=deployment.root / "warm/ca.pem")
    connection = http.client.HTTPSConnection("localhost", deployment.port, context=trusted)
    connection.request("POST", path, b"", {"content-type": "application/protobuf"})
    return connection.getresponse().status


def assert_only_fleet_routes_are_open(deployment):
    assert status_of(deployment, "/v1/fleet/pull-messages") == 401
    for path in (
        "/v1/control/register-node",
        "/v1/control/start-run",
        "/v1/fleet/register-node",
        "/v1/fleet/../control/list-nodes",
        "/v1/fleet/get-run/%2e%2e/%2e%2e/control/list-nodes",
        "/health",
    ):
        assert status_of(deployment, path) == 404


def audited(folder, event, peer="server", kinds=("hello", "round_reply", "visit_reply")):
    entries = [entry for entry in AuditLog(folder / "audit.jsonl").entries() if entry.kind in kinds]
    digests = [entry.digest for entry in entries if (entry.event, entry.peer) == (event, peer)]
    assert digests
    return digests


def enrol(deployment, name, *flags, **options):
    """With the study's floor for a guide, which a simulation's sites take too."""
    deployment.enrol(name, *flags, **options)
    policy = deployment.root / name / "policy.toml"
    policy.write_text(policy.read_text().replace("min_guide_images = 10", "min_guide_images = 5"))


def test_a_study_between_hospitals_survives_two_kills(deployment, source_bundle, request):
    root = deployment.root
    deployment.init_server(source_bundle)
    with connect_proxy(deployment.port) as (proxy, proxied), deployment.explaining():
        enrol(deployment, "warm", "--promote", "auto")
        deployment.start("server")
        # As behind a proxy that inspects TLS, only the extra CA vouches for what cool sees.
        extra = ["--extra-ca", root / "server/tls/ca.pem"]
        enrol(deployment, "cool", "--proxy", proxy, *extra, admit=False)
        TlsFiles(root / "other").make_authority()
        (root / "cool/ca.pem").write_bytes((root / "other/ca.pem").read_bytes())
        deployment.wait_for("server", "awaiting warm, cool")
        assert str(root / "server") in deployment.server("start", status=2).stderr
        assert_only_fleet_routes_are_open(deployment)
        refused = deployment.site("cool", "check", status=1).stdout
        assert refused.count("PROBLEM") == 1
        assert re.search("PROBLEM +key", refused)

        deployment.server("admit", root / "cool.request")
        deployment.start("warm")
        deployment.start("cool", STALL_BEFORE_REPLYING)
        deployment.wait_for("warm", "in round 2")
        deployment.stop("server", signal.SIGKILL)
        deployment.start("server")
        deployment.wait_for("cool", "stalled")
        deployment.stop("cool", signal.SIGKILL)
        deployment.start("cool")
        # Flower keeps a killed site out for a minute, in which the simulation can run.
        simulated = request.getfixturevalue("simulated")
        deployment.wait_for("server", "Visit 2: cool has adapted")
        enrol(deployment, "dim", "--share", "metrics")
        deployment.start("dim")
        deployment.wait_for("server", "Visit 3: dim has adapted")
        # Verdicts come while the study runs.
        wait_until(lambda: all(site["gain"] for site in deployment.status()["sites"]))
        assert set(proxied) == {f"CONNECT localhost:{deployment.port} HTTP/1.1"}

        deployment.server("revoke", "warm", "--yes")
        deployment.wait_for("warm", "does not accept this site's key")
        assert "dim" in deployment.server("finish").stdout
        assert deployment.running["server"].wait(60) == 0
        assert not marked(root / "server")
        for name in ("warm", "cool", "dim"):
            deployment.stop(name)

    for name in ("cool", "dim"):
        assert not (root / name / "model.onnx").exists()
        deployment.site(name, "promote")
    for name in ("warm", "cool", "dim"):
        adapted = f"{name}/adapted.safetensors"
        assert_same_bundle(root / adapted, simulated / "sites" / adapted)
        locum("predict", root / name / "model.onnx", deployment.data / name / "images/0000.jpg")

    results, simulation = (
        json.loads((d / "results.json").read_text()) for d in (root / "server", simulated)
    )
    assert [site["name"] for site in results["sites"]] == ["cool", "dim"]
    reported, expected = (r["sites"][-1]["stages"]["after_sap"] for r in (results, simulation))
    common = {
        name: expected["sensitivity"][name] for name, n in expected["counts"].items() if n >= 10
    }
    assert reported["sensitivity"] == pytest.approx(common)
    assert reported["balanced_accuracy"] == pytest.approx(sum(common.values()) / len(common))
    assert [visit["accepted"] for visit in results["history"]["visits"]] == [True, True, False]
    checkpoint = (root / "server/checkpoint.safetensors").read_bytes()
    assert [f"sites/{n}/means".encode() in checkpoint for n in ("warm", "cool", "dim")] == [0, 1, 0]

    assert MARKER in (root / "cool/site.log").read_text()
    for path in [root / "server.out", *(root / "server").rglob("*")]:
        assert path.is_dir() or MARKER.encode() not in path.read_bytes(), path
    assert not any(path.stat().st_mode & 0o077 for path in [root / "cool", *root.glob("cool/**/*")])

    assert [r["sites"] for r in results["history"]["rounds"]] == [["warm", "cool"]] * 3
    deployment.site("cool", "audit")
    visits = audited(root / "dim", "sent", kinds=["visit_reply"])
    assert visits == audited(root / "server", "received", "dim", ["visit_reply"])
    # A greeting, or what cool sent to the server that was killed, may never have been read.
    for name in ("cool", "dim"):
        assert {*audited(root / name, "sent")} >= {*audited(root / "server", "received", name)}
