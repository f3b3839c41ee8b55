"""Deployments in which something goes wrong, with real processes."""

import json
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from locum.common.model.loading import load_shared
from tests.deployment import MARKER, STALL_BEFORE_REPLYING
from tests.support import assert_same_bundle, marked, wait_until

pytestmark = pytest.mark.slow

CORRUPT_UPDATES = """
from locum.client.federation import answers
def corrupt(*arguments, take_round=answers.take_round):
    reply = take_round(*arguments)
    words = reply.updates["updates"]
    return reply.model_copy(update={})
answers.take_round = corrupt
"""
BAD_UPDATES = {
    "wrong shape": "dict(updates={'updates': words[1:]})",
    "outsize norm": "dict(updates={'updates': words + 2**54})",
    "another round": "dict(round=0)",
}
SCRAMBLE_THE_HEAD = """
from locum.client.federation import answers
def scramble(*arguments, take_visit=answers.take_visit):
    reply = take_visit(*arguments)
    if reply.head:
        reply.head["classifier.weight"] *= -1
    return reply
answers.take_visit = scramble
"""


def study_with(deployment, *changes):
    text = (deployment.data / "study.toml").read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (deployment.root / "study.toml").write_text(text)
    return deployment.root / "study.toml"


def test_killing_the_server_its_superlink_and_a_site_loses_nothing(
    deployment, source_bundle, simulated
):
    root = deployment.root
    deployment.init_server(source_bundle)
    for name in ("warm", "cool", "dim"):
        deployment.enrol(name)
        deployment.start(name, STALL_BEFORE_REPLYING if name == "cool" else "")
    deployment.start("server")

    deployment.wait_for("warm", "in round 2")
    deployment.stop("server", signal.SIGKILL)
    deployment.start("server")
    deployment.wait_for("warm", "in round 3")
    [superlink] = [p for p in marked(root / "server") if "flower.superlink" in str(p.cmdline())]
    superlink.kill()
    deployment.wait_for("cool", "stalled")
    deployment.stop("cool", signal.SIGKILL)
    deployment.start("cool")
    deployment.wait_for("server", "Visit 3: dim has adapted")
    deployment.server("finish")

    history = json.loads((root / "server/results.json").read_text())["history"]
    assert [(r["round"], r["sites"]) for r in history["rounds"]] == [
        (n, ["warm", "cool"]) for n in (1, 2, 3)
    ]
    assert [visit["site"] for visit in history["visits"]] == ["warm", "cool", "dim"]
    assert len(list(root.glob("cool/models/*.onnx"))) == 2  # before the rounds, and after them
    assert_same_bundle(
        root / "dim/adapted.safetensors", simulated / "sites/dim/adapted.safetensors"
    )


def test_bad_replies_are_rejected_and_an_absent_site_is_come_back_to(deployment, source_bundle):
    limits = ("head_tolerance = 0.2", "head_tolerance = 0.2, quorum = 1, patience = 10")
    deployment.init_server(
        source_bundle, study_with(deployment, limits, ("rounds = 3", "rounds = 1"))
    )
    for name in ("warm", "cool", "dim"):
        deployment.enrol(name)
    for name in ("server", "cool", "dim"):
        deployment.start(name)
    for cause, change in BAD_UPDATES.items():
        deployment.start("warm", CORRUPT_UPDATES.replace("{}", change))
        deployment.wait_for("server", cause)
        deployment.stop("warm")
        assert deployment.status()["rounds_done"] == 0
    assert deployment.server("audit").stdout.count("rejected") >= len(BAD_UPDATES)

    deployment.server("revoke", "cool", "--yes")
    deployment.stop("dim")
    deployment.start("warm", SCRAMBLE_THE_HEAD)
    deployment.wait_for("server", "The update from warm scores")
    visits = len(deployment.status()["visited"])
    deployment.start("dim")
    deployment.wait_for("server", f"Visit {visits + 1}: dim has adapted")
    deployment.server("export", "--out", deployment.root / "b")
    assert load_shared(deployment.root / "b").manifest.sites[-1:] == ("dim",)


def test_a_round_goes_on_without_a_late_site(deployment, source_bundle):
    limits = ("head_tolerance = 0.2", "head_tolerance = 0.2, reply_timeout = 20")
    deployment.init_server(
        source_bundle, study_with(deployment, limits, ("rounds = 3", "rounds = 1"))
    )
    for name in ("warm", "cool"):
        deployment.enrol(name)
    deployment.start("server")
    deployment.start("warm", CORRUPT_UPDATES.replace("{}", "__import__('time').sleep(600)"))
    deployment.start("cool")
    deployment.wait_for("server", "Visit 1: cool has adapted")
    assert [site["rounds"] for site in deployment.status()["sites"]] == [0, 1, 0]
    assert "warm" in deployment.status()["errors"][0]


def test_a_changed_app_bundle_is_refused(deployment, source_bundle):
    deployment.init_server(source_bundle)
    deployment.enrol("warm")
    change = (
        "from locum.common.protocol import version as p; p._APP = p._APP.replace('client.app', 'x')"
    )
    deployment.start("server", change)
    deployment.start("warm")
    deployment.wait_for("server", "foreign_code")
    assert "app_bundle" in deployment.site("warm", "audit").stdout


def cached_features(cache):
    with closing(sqlite3.connect(cache, timeout=60)) as database:
        return {value for (value,) in database.execute("SELECT value FROM outputs")}


def test_a_site_follows_its_image_folder(deployment, source_bundle, sites):
    root = deployment.root
    alone = ('{ name = "warm" }, { name = "cool" }, ', "")
    deployment.init_server(source_bundle, study_with(deployment, alone))
    deployment.enrol("dim", "--share", "nothing")
    deployment.configure("dim", "scan_seconds = 30.0", "scan_seconds = 1")
    deployment.start("server")
    deployment.start("dim")
    wait_until(lambda: deployment.site_status("dim")["newest_model"])
    assert not (root / "dim/model.onnx").exists()
    deployment.site("dim", "promote")
    first, own = (root / "dim/model.onnx").read_bytes(), cached_features(root / "dim/cache.sqlite")
    deployment.stop("server")

    (root / "images-dim").rename(root / "unmounted")
    deployment.wait_for("dim", "Paused")
    shutil.copytree(sites / "cool/images", root / "unmounted/new")
    (root / "unmounted").rename(root / "images-dim")
    wait_until(lambda: deployment.site_status("dim")["newest_model"] == 2)
    assert (root / "dim/model.onnx").read_bytes() == first
    deployment.site("dim", "promote")
    assert (root / "dim/model.onnx").read_bytes() != first
    deployment.site("dim", "rollback")
    assert (root / "dim/model.onnx").read_bytes() == first

    added = cached_features(root / "dim/cache.sqlite") - own
    assert len(added) == 240
    shutil.rmtree(root / "images-dim/new")
    wait_until(lambda: cached_features(root / "dim/cache.sqlite") == own)
    left = (root / "dim/cache.sqlite").read_bytes()
    assert not any(features in left for features in added)
    assert MARKER not in deployment.output("server")
