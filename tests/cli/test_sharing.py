"""Choosing the protections, as a hospital's engineer and a study file do."""

import json
import re

import pytest

from locum.client.data.labels import read_site_labels
from locum.client.folder import SiteFolder
from locum.common.data.opening import open_table
from locum.common.errors import InputError
from locum.common.protocol.noise import Budget
from locum.common.protocol.peers import read_peers
from locum.simulations.preparation import prepare
from locum.simulations.simulation import Simulation
from tests.support import locum


@pytest.fixture
def join(deployment, source_bundle, sites, tmp_path):
    deployment.init_server(source_bundle)

    def join(name, *flags, status=0):
        invitation, request = tmp_path / f"{name}.invite", tmp_path / f"{name}.request"
        deployment.server("invite", name, "--out", invitation)
        given = [invitation, "--images", sites / name, "--share", "all", "--request", request]
        done = deployment.site(name, "init", *given, *flags, status=status)
        if not status:
            deployment.server("admit", request)
        return done

    return join


def test_a_budget_needs_sound_numbers_and_patients(join, deployment, sites, tmp_path):
    assert "--epsilon" in join("warm", "--delta", 1e-7, status=2).stderr
    assert "epsilon" in join("warm", "--epsilon", 0, status=2).stderr
    table = ["--labels", sites / "warm/labels.csv"]
    assert "labels.csv" in join("warm", "--epsilon", 8, *table, status=2).stderr

    join("warm", "--epsilon", 8, "--secure")
    policy = SiteFolder(tmp_path / "warm").policy()
    assert (policy.secure, policy.budget) == (True, Budget(epsilon=8, delta=1e-6))
    assert policy.shared == ["statistics"]
    rows = [line.split() for line in deployment.site("warm", "preview").stdout.splitlines()]
    leaving = {row[1] for row in rows if row[2:3] == ["yes"] and row[3] != "always"}
    assert leaving == {"labels", "offers", "pinned", "is_repeated", "keys", "masked"}


def test_keys_are_pinned_only_with_the_lists_code(join, deployment, tmp_path):
    listed, pinned = tmp_path / "list.json", tmp_path / "warm/peers.json"
    deployment.server("peers", "--out", listed, status=2)
    assert not listed.exists()
    for name in ("warm", "cool"):
        join(name, "--secure")
    deployment.server("peers", "--out", listed)
    code = re.search(r"code is (\S+)", deployment.site("warm", "trust", listed).stdout)[1]
    assert code in deployment.site("cool", "trust", listed).stdout

    forged = json.loads(listed.read_text())
    forged["keys"]["cool"] = forged["keys"]["warm"]
    (tmp_path / "forged.json").write_text(json.dumps(forged))
    deployment.site("warm", "trust", tmp_path / "forged.json", "--code", code, status=2)
    own_code = read_peers(tmp_path / "forged.json").code  # Only its own key gives the list away.
    deployment.site("cool", "trust", tmp_path / "forged.json", "--code", own_code, status=2)
    assert not any(tmp_path.glob("*/peers.json"))
    assert re.search(
        "PROBLEM +policy.*site trust", deployment.site("warm", "check", status=1).stdout
    )
    deployment.site("warm", "trust", listed, "--code", code.lower())
    assert read_peers(pinned) == read_peers(listed)
    assert re.search("ok +policy", deployment.site("warm", "check", status=1).stdout)  # no server


def test_a_simulated_site_gets_training_labels_and_its_policy(sites, source_bundle, tmp_path):
    def prepared(site):
        study = tmp_path / "study.toml"
        study.write_text(f'source = {{ data = "source" }}\nsites = [{{ name = "warm", {site} }}]')
        simulation = Simulation(study=study, data=sites, source=source_bundle, out=tmp_path / "out")
        prepare(simulation)
        return simulation.site_folder(simulation.plan.sites[0])

    with pytest.raises(InputError, match="patient"):
        prepared("labels = 5, budget = { epsilon = 8 }")
    folder = prepared('labels = "all", secure = true')
    labels, train = read_site_labels(folder), open_table(sites / "warm").split("train")
    assert set(labels.teaching.paths) == set(train.paths)
    assert (len(labels.held_out), folder.policy().secure) == (0, True)


@pytest.mark.slow
def test_a_simulation_pools_with_both_protections(sites, source_bundle, tmp_path):
    rows = (sites / "dim/labels.csv").read_text().split()[1:]
    table = [f"{sites / 'dim'}/{row},{number}" for number, row in enumerate(rows)]
    (tmp_path / "dim.csv").write_text("\n".join(["image,label,split,patient", *table]))
    study = f"""
        source = {{ data = "source" }}
        rap = {{ rounds = 0 }}
        sap = {{ steps = 2 }}
        sites = [
            {{ name = "warm", labels = 20, secure = true }},
            {{ name = "cool", labels = 20 }},
            {{ name = "dim", data = '{tmp_path}/dim.csv', labels = "all", budget.epsilon = 8 }},
        ]
    """
    (tmp_path / "study.toml").write_text(study)
    given = ["--data", sites, "--source", source_bundle, "--out", tmp_path / "out"]
    locum("simulate", tmp_path / "study.toml", *given, timeout=900)
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert all("with_pool" in site["stages"] for site in results["sites"])
    history = results["history"]
    assert [(len(b["parts"]), b["secure"], b["state"]) for b in history["batches"]] == [
        (3, True, "pooled")
    ]
    assert [visit["rejected"] for visit in history["visits"]] == [False, False, None]
