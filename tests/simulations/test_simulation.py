import json
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch

from locum.common.method.tail_training import norm
from locum.common.model.loading import load_bundle
from locum.common.report.page import render
from locum.common.system.offline import offline_environment
from locum.common.system.processes import free_port, spawn, supervising
from locum.export import Predictor
from locum.simulations.scoring import score_simulation
from locum.simulations.simulation import Simulation
from tests.support import LOCUM, ROOT, assert_same_bundle, locum, marked, start, wait_until

LAST_SITE = "sites/dim/adapted.safetensors"


def results_of(out):
    return json.loads((out / "results.json").read_text())


def test_rap_trains_the_tail_and_the_quantizer(simulated, bundle):
    federated = load_bundle(simulated / "federated.safetensors")
    torch.testing.assert_close(
        federated.extractor.encoder.state_dict(), bundle.extractor.encoder.state_dict()
    )
    before, after = bundle.extractor.tail.state_dict(), federated.extractor.tail.state_dict()
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == set(bundle.extractor.tail.trainable())
    assert norm(bundle.quantizer.state_dict()) == 0 < norm(federated.quantizer.state_dict())


def test_each_site_gets_a_model_that_scores_as_reported(simulated, study_sites):
    results = results_of(simulated)
    assert results["travel"]["order"] == ["warm", "cool", "dim"]
    for count, site in enumerate(results["sites"][1:], 1):
        model = simulated / "sites" / site["name"] / "model.onnx"
        assert list(Predictor(model).manifest.sites) == results["travel"]["order"][:count]
        scored = locum("evaluate", model, study_sites / site["name"], "--split", "test", "--json")
        reported = site["stages"]["after_sap"]["balanced_accuracy"]
        assert json.loads(scored.stdout)["balanced_accuracy"] == pytest.approx(reported, abs=0.01)
    matrix = results["travel"]["balanced_accuracy"]
    assert results["forgetting"]["warm"] == matrix[1]["warm"] - matrix[3]["warm"]


def test_a_simulation_scores_no_image_that_taught_the_model(simulated, study_sites, tmp_path):
    """The source's test split now holds its training images, but for 30. Warm's holds no other."""
    out, data = shutil.copytree(simulated, tmp_path / "out"), tmp_path / "data"
    shutil.copytree(study_sites, data)
    header, *rows = (data / "source/labels.csv").read_text().splitlines()
    taught = [row.replace(",train", ",test") for row in rows if row.endswith(",train")]
    fresh = [row for row in rows if row.endswith(",test")][:30]
    (data / "source/labels.csv").write_text("\n".join([header, *taught, *fresh]))
    (data / "warm/labels.csv").write_text("\n".join([header, *(f"../source/{r}" for r in taught)]))
    results = score_simulation(Simulation(study=data / "study.toml", out=out))
    assert [site.name for site in results.sites] == ["source", "cool", "dim"]
    assert results.sites[0].stages["after_sap"].images == 30
    assert render(results)


def test_the_report_stands_alone_and_keeps_names_as_text(simulated):
    page = (simulated / "report.html").read_text()
    assert "&lt;b&gt;tiny&lt;/b&gt;" in page
    assert "synthetic" in page
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert {link[:19] for link in links} == {"data:image/svg+xml;", "data:,"}  # an empty icon


@pytest.mark.slow
def test_ctrl_c_leaves_no_process_and_the_run_resumes_blind_to_labels(
    simulated, study_sites, source_bundle, tmp_path
):
    """Wrong labels on the sites' train and val images must change nothing."""
    shutil.copytree(study_sites, tmp_path / "data")
    for table in tmp_path.glob("data/[wcd]*/labels.csv"):
        table.write_text(re.sub(r",\w+,(train|val)", r",even,\1", table.read_text()))
    out, log = tmp_path / "out", tmp_path / "log"
    command = ["simulate", tmp_path / "data/study.toml", "--source", source_bundle, "--out", out]
    process = start(*command, log=log, mark=tmp_path)
    wait_until(lambda: "Round 1" in log.read_text())
    assert any("ray" in p.name() for p in marked(tmp_path))
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert not marked(tmp_path)

    printed = locum(*command).stderr
    assert "Resuming after" in printed
    assert "Round 1" not in printed
    assert_same_bundle(out / LAST_SITE, simulated / LAST_SITE)


@pytest.mark.slow
def test_a_failing_site_fails_the_run(study_sites, source_bundle, tmp_path):
    (tmp_path / "sites/cool/cache.sqlite").mkdir(parents=True)
    command = ["simulate", study_sites / "study.toml", "--source", source_bundle, "--out", tmp_path]
    assert "cool could not do its part" in locum(*command, status=1).stderr
    assert "feature cache" in (tmp_path / "sites/cool/site.log").read_text()
    assert "other settings" in locum(*command, "--seed", "1", status=2).stderr


@pytest.fixture
def ray_head():
    """On loopback, with every outside call switched off."""
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as scratch, supervising():
        port, log = free_port(), Path(scratch, "head.log")
        flags = ["--node-ip-address=127.0.0.1", f"--port={port}", f"--temp-dir={scratch}"]
        flags += ["--include-dashboard=false", "--disable-usage-stats", "--num-cpus=2"]
        environment = {**offline_environment(Path(scratch)), "PYTHONUNBUFFERED": "1"}
        spawn(["ray", "start", "--head", "--block", *flags], environment, log)
        wait_until(lambda: "Ray runtime started" in log.read_text())
        yield f"127.0.0.1:{port}", Path(scratch)


@pytest.mark.slow
def test_a_ray_cluster_gives_the_same_models(
    simulated, study_sites, source_bundle, ray_head, tmp_path
):
    address, scratch = ray_head
    flags = ["--source", source_bundle, "--out", "out", "--ray-address", address]
    locum("simulate", study_sites / "study.toml", *flags, cwd=tmp_path)
    assert_same_bundle(tmp_path / "out" / LAST_SITE, simulated / LAST_SITE)
    logs = (scratch / "session_latest/logs").glob("worker-*")
    assert any("ClientAppActor" in log.read_text() for log in logs)


def test_a_ray_head_that_is_not_there_is_named(study_sites, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        flags = ["--out", tmp_path, "--ray-address", f"127.0.0.1:{deaf.getsockname()[1]}"]
        done = locum("simulate", study_sites / "study.toml", *flags, status=2, process=False)
    assert "Ray head" in done.stderr


@pytest.mark.slow
def test_flwr_run_gives_the_same_models(simulated, study_sites, source_bundle, tmp_path):
    config = f"study='{study_sites}/study.toml' source='{source_bundle}' out='{tmp_path}'"
    locum(
        "flwr",
        "run",
        ROOT,
        "--stream",
        "--run-config",
        config,
        "--federation-config",
        "num-supernodes=3",
    )
    assert_same_bundle(tmp_path / LAST_SITE, simulated / LAST_SITE)


@pytest.mark.slow
def test_a_failed_run_fails_flwr_run(tmp_path):
    config = f"study='{tmp_path}/missing.toml' out='{tmp_path}'"
    done = locum("flwr", "run", ROOT, "--stream", "--run-config", config, status=1)
    assert "run has failed" in done.stderr


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_simulation_connects_to_loopback_alone(study_sites, source_bundle, tmp_path):
    """In a network namespace of its own, so that a failure reaches nobody."""
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,sendto",
        "-o",
        tmp_path / "trace",
    ]
    command = [
        LOCUM,
        "simulate",
        study_sites / "study.toml",
        "--source",
        source_bundle,
        "--out",
        tmp_path,
    ]
    script = 'ip link set lo up && exec "$@"'
    subprocess.run(["unshare", "-rn", "sh", "-c", script, "sh", *trace, *command], check=True)
    found = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text())
    assert {address.removeprefix("::ffff:") for address in found} - {"::1"} == {"127.0.0.1"}
