"""A study that a release began is finished by today's code, and its settings still hold."""

import hashlib
import json
import re

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from locum.client.adapt.received import recall_received
from locum.client.folder import SiteFolder
from locum.client.store.ledger import read_ledger
from locum.common.errors import InputError
from locum.export import Predictor
from locum.server.folder import ServerFolder
from locum.server.study.checkpoint import Checkpoint
from locum.simulations.preparation import prepare
from locum.simulations.simulation import Simulation
from tests.common.migrations.archive import (
    EXPECTED,
    RELEASES,
    assert_answers,
    expected,
    from_release,
)
from tests.common.migrations.grid import LocalGrid

SITES = ["warm", "cool", "dim"]
LOOKS = 200  # at the sites, a quarter of a second apart, before a study is taken to be stuck


def assert_has_a_model(run, site):
    """A first model waits for a person. One that was in use stays."""
    run(f"site audit --dir {site}")
    if not json.loads(run(f"site status --dir {site} --json"))["model_in_use"]:
        run(f"site promote --dir {site}")
    [result] = Predictor(f"{site}/model.onnx").predict(["probes/even-source.png"])
    assert result.error is None


@pytest.mark.parametrize(("study", "rounds"), [("mid-rap", 2), ("mid-visits", 1)])
def test_a_study_is_finished(stored, run, study, rounds):
    server, looks = f"--dir {study}/server", iter(range(LOOKS))
    audit = (stored / study / "server/audit.jsonl").read_bytes()

    def finish_after_the_visits():
        assert next(looks, None) is not None, "the study is stuck"
        if "dim" in json.loads(run(f"server status {server} --json"))["visited"]:
            run(f"server finish --no-wait {server}")

    LocalGrid(stored / study / "server", finish_after_the_visits).run()

    status = json.loads(run(f"server status {server} --json"))
    assert (status["finished"], status["rounds_done"]) == (True, rounds)
    assert [site["rounds"] for site in status["sites"]] == [rounds, rounds, 0]
    assert status["visited"][:3] == SITES
    assert "dim" in run(f"server finish {server}")
    assert (stored / study / "server/audit.jsonl").read_bytes().startswith(audit)
    run(f"server audit {server}")
    for site in SITES:
        assert_has_a_model(run, f"{study}/{site}")
    if study == "mid-visits":
        # The class that warm offered has travelled, and the model that it had in use has stayed.
        assert "speckled" in Predictor("mid-visits/cool/model.onnx").classes
        in_use = "mid-visits/warm/model.onnx"
        assert_answers(in_use, EXPECTED["answers"][in_use])


@from_release("0.2.0")
@pytest.mark.parametrize(("study", "rounds"), [("mid-rap", 2), ("mid-visits", 1)])
def test_a_study_with_a_pool_is_finished(stored, release, run, study, rounds):
    server, looks = ServerFolder(stored / study / "server"), iter(range(LOOKS))
    sites, batches = ["warm", "cool", "dim", "faded"], server.history().batches
    assert server.config.study.federation.secure is True
    # 0.2.0 counted images, and took dim's noise for cover. These few patients would now wait.
    for policy in (stored / study).glob("*/policy.toml"):
        policy.write_text(policy.read_text().replace("guide_images = 10", "guide_images = 5"))
    if study == "mid-visits":  # Only two sites without a budget have new ones.
        settings = server.config_file.read_text()
        server.config_file.write_text(settings.replace('"secure": true', '"secure": false'))

    def finish_after_the_visits():
        assert next(looks, None) is not None, "the study is stuck"
        history = server.history()
        if set(history.journey) == set(sites) and len(history.batches) > len(batches):
            run(f"server finish --no-wait --dir {server.root}")

    LocalGrid(server.root, finish_after_the_visits).run()

    history = server.history()
    assert (server.is_finished, len(history.training_rounds)) == (True, rounds)
    assert all(record.secure for record in history.training_rounds)
    assert history.batches[: len(batches)] == batches
    # Warm's new class is not among them: its mean has left before.
    [later] = history.batches[len(batches) :]
    assert (later.state, later.secure, later.new_classes) == ("pooled", study == "mid-rap", ())
    assert "cool" in [site["name"] for site in json.loads(server.results.read_text())["sites"]]
    run(f"server audit --dir {server.root}")
    for site in sites:
        assert_has_a_model(run, f"{study}/{site}")
    if study == "mid-visits":
        # The approved class has travelled, and a model that a person chose has stayed in use.
        assert "speckled" in history.manifest.classes
        in_use = "mid-visits/warm/model.onnx"
        assert_answers(in_use, expected(release)["answers"][in_use])
        # Its mean is in the pool, and at its own site it counts once.
        received = recall_received(SiteFolder(stored / study / "warm"))
        given, others = received.model.pool, received.model.pool - received.own_part
        place = given.classes.index("speckled")
        assert (given.counts[place] > 0, others.counts[place]) == (True, 0)
        # 0.2.0 took a patient's `group` and Patient ID for two people.
        before, after = read_ledger(SiteFolder(stored / study / "dim").store).contributions
        then = expected(release)["sites"]["mid-visits/dim"]["ledger"][0]["patients"]
        assert before.patients == {name.split()[1] for name in then}
        assert after.patients
        assert after.patients.isdisjoint(before.patients)


def as_a_simulation(stored):
    """The marker of its inputs covers absolute paths, so it is made here, by 0.1.0's formula."""
    out, inputs = stored / "mid-rap/server", []
    for name in ("data/source", *SITES):
        if name in SITES:
            (stored / name).symlink_to(stored / "data" / name)
        folder = (stored / name).resolve()
        table = folder / "labels.csv"
        # A simulated site adapts to its train split alone, which has to be larger for that.
        table.write_text(table.read_text().replace(",val", ",train", 4))
        samples = [
            f"Sample(path={folder / image!r}, label={label!r}, "
            f"group='image {image[7:-4]}', split={split!r})"
            for row in table.read_text().split()[1:]
            for image, label, split in [row.split(",")]
            if name in SITES or label != "speckled"
        ]
        inputs.append(f"({', '.join(samples)})")
    config = re.sub(r'\n *|(?<=":) ', "", (out / "server.json").read_text())
    study = config.partition('"study":')[2].partition(',"source_data"')[0]
    study = study.replace('"name":"study",', "").replace('"score_on":"test",', "")
    digest = hashlib.sha256(f"{study}[{', '.join(inputs)}]".encode())
    (out / "inputs.sha256").write_text(digest.hexdigest())
    # As its user has to, take the settings that no longer exist out of the study file.
    removed = r', (adapter = "never"|max_distance = 100|margin = 0)|\n(increment|site_bias) = .*'
    (stored / "study.toml").write_text(re.sub(removed, "", (stored / "study.toml").read_text()))
    return {"study": stored / "study.toml", "out": out}


def test_a_simulation_is_taken_up_again_with_the_same_inputs_alone(stored):
    given = as_a_simulation(stored)
    checkpoint = (given["out"] / "checkpoint.safetensors").read_bytes()
    for name, old, new in [
        ("study.toml", "rounds = 2", "rounds = 3"),
        ("data/dim/labels.csv", "even", "ringed"),
    ]:
        text = (stored / name).read_text()
        (stored / name).write_text(text.replace(old, new, 1))
        with pytest.raises(InputError, match="settings or data"):
            prepare(Simulation(**given))
        (stored / name).write_text(text)
    for _ in range(2):
        prepare(Simulation(**given))
    assert (given["out"] / "checkpoint.safetensors").read_bytes() == checkpoint

    given["study"].write_text(given["study"].read_text().replace("rounds = 2, ", ""))
    with pytest.raises(InputError, match="settings or data"):
        prepare(Simulation(**given))


@from_release(*RELEASES)
def test_the_results_of_a_finished_study_are_shown_again(stored, run):
    results = (stored / "results.json").rename(stored / "mid-visits/server/results.json")
    (results.parent / "finished").touch()
    shown, sites = (
        run("server finish --dir mid-visits/server"),
        json.loads(results.read_text())["sites"],
    )
    assert sites
    assert all(site["name"] in shown for site in sites)


@pytest.mark.parametrize(
    ("site", "shares"),
    [
        ("warm", ["updates", "head", "guides", "classes", "metrics"]),  # made with `--share all`
        ("cool", ["updates", "head"]),
        ("dim", ["metrics"]),
    ],
)
def test_a_policy_lets_no_more_leave_than_it_did(stored, run, site, shares):
    assert json.loads(run(f"site status --dir mid-rap/{site} --json"))["shares"] == shares


@from_release(*RELEASES)
def test_the_server_s_model_is_exported_with_its_approved_class(stored, run):
    run("server export --out current.safetensors --dir mid-visits/server")
    run("export current.safetensors --out current.onnx")
    assert Predictor("current.onnx").classes == ("even", "irregular", "ringed", "speckled")


def test_a_class_that_a_checkpoint_inherited_from_its_source_stays(stored):
    """0.1.0 kept such a class as the offer of a site with this name."""
    folder, source = ServerFolder(stored / "mid-visits/server"), "(the source bundle)"
    path = folder.checkpoint
    means = Checkpoint.load(folder).approving(["speckled"]).bundle.pooled_classes()
    with safe_open(path, "pt") as file:
        history = json.loads(file.metadata()["locum"])
    history["offers"] = {source: history["offers"]["warm"]}
    tensors = {k.replace("offers/warm", f"offers/{source}"): v for k, v in load_file(path).items()}
    save_file(tensors, path.with_stem("old"), {"locum": json.dumps(history)})
    path.with_stem("old").replace(path)

    Checkpoint.load(folder).save(folder)
    state = Checkpoint.load(folder)
    assert not state.history.offers
    kept = state.approving(["speckled"]).without({"warm"}).bundle.pooled_classes()
    assert kept
    torch.testing.assert_close(kept, means, atol=1e-4, rtol=1e-4)
