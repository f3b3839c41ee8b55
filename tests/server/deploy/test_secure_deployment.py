"""Secure sums, a budget and late labels between real processes, some of which are killed."""

import re
import signal

import pytest

from locum.client.folder import SiteFolder
from locum.client.store.ledger import read_ledger
from locum.common.model.loading import load_bundle, load_shared
from tests.deployment import MARKER

pytestmark = pytest.mark.slow

STUDY = """
source = { data = "source" }
sites = [{ name = "warm" }, { name = "cool" }, { name = "dim" }, { name = "shy", rap = false }]
rap = { rounds = 1, local_steps = 1, source_steps = 0 }
sap = { steps = 2 }
federation = { pool_tolerance = 0.5, patience = 900 }
"""
# The site takes a step, and holds its reply back for as long as a file of that name exists.
HOLD = """
import sys, time
from locum.client.federation import answers
def hold(folder, request, policy, take_step=answers.take_step):
    reply = take_step(folder, request, policy)
    name = ("round-" if "updates" in request.sums else "labels-") + request.step
    if (path := folder.root.with_name(name)).exists():
        print("holding", name, file=sys.stderr, flush=True)
        while path.exists():
            time.sleep(0.2)
    return reply
answers.take_step = hold
"""
KILLS = {"round-mask": "cool", "round-reveal": "server", "labels-reveal": "cool"}
NAMES = ("warm", "cool", "dim", "shy")


def test_a_private_study_goes_through_kills(deployment, source_bundle, sites):
    root, tables = deployment.root, {}
    deployment.data = root / "data"
    deployment.data.mkdir()
    for name in ("source", *NAMES):
        (deployment.data / name).symlink_to(sites / name.replace("shy", "warm"))
    (root / "study.toml").write_text(STUDY)
    deployment.init_server(source_bundle, root / "study.toml")

    def label(name, count):
        (root / f"{name}-labels.csv").write_text("\n".join(tables[name][: count + 1]))

    for name in NAMES:
        rows = [
            row.split(",") for row in (deployment.data / name / "labels.csv").read_text().split()
        ]
        kept = enumerate(row for row in rows[1:] if row[2] != "val")
        tables[name] = ["image,label,patient"]
        tables[name] += [
            f"{MARKER}-{n},{row[1]},{MARKER}{n}" for n, row in kept if row[2] == "train"
        ]
        label(name, 40)
        flags = ["--labels", root / f"{name}-labels.csv", "--secure"]
        deployment.enrol(name, *flags, *(["--epsilon", 8] if name == "shy" else []))
    deployment.server("peers", "--out", root / "peers.json")
    for name in NAMES:
        shown = deployment.site(name, "trust", root / "peers.json").stdout
        deployment.site(
            name, "trust", root / "peers.json", "--code", re.search(r"is (\S+)", shown)[1]
        )

    for step in KILLS:
        (root / step).touch()
    for name in ("server", *NAMES):
        deployment.start(name, HOLD if name == "cool" else "")

    def kill_at(step):
        victim = KILLS[step]
        deployment.wait_for("cool", f"holding {step}", seconds=900)
        deployment.stop(victim, signal.SIGKILL)
        (root / step).unlink()
        deployment.start(victim, HOLD if victim == "cool" else "")

    kill_at("round-mask")
    kill_at("round-reveal")
    deployment.wait_for("server", "Visit 4:", seconds=900)
    learned = load_bundle(root / "warm/adapted.safetensors").manifest.learned_from
    assert learned.pool_sites == 3

    for name in NAMES[:3]:
        label(name, 80)
    kill_at("labels-reveal")
    deployment.wait_for("server", "Batch 2 of the pool, from", seconds=900)
    status = deployment.status()
    assert [(r["sites"], r["secure"]) for r in status["rounds"]] == [(list(NAMES[:3]), True)]
    batches = [
        (set(batch["parts"]), batch["secure"], batch["state"]) for batch in status["batches"]
    ]
    assert batches == [(set(NAMES), True, "pooled"), (set(NAMES[:3]), True, "pooled")]
    deployment.wait_for("server", "Version 3: warm has adapted", seconds=900)
    assert deployment.output("server").count("warm has disconnected") == 0  # not for its news

    ledgers = [read_ledger(SiteFolder(root / name).store) for name in NAMES]
    assert [len(ledger.contributions) for ledger in ledgers] == [2, 2, 2, 1]
    assert [ledger.spent and ledger.spent.epsilon for ledger in ledgers] == [None, None, None, 8]
    exact = sum(len(c.images) for ledger in ledgers[:3] for c in ledger.contributions)
    assert exact <= load_shared(root / "warm/received.safetensors").pool.counts.sum() < exact + 50
    for path in [root / "server.out", *(root / "server").rglob("*")]:
        assert path.is_dir() or MARKER.lower().encode() not in path.read_bytes().lower(), path
