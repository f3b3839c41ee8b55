"""A site's own rules: what leaves, what is held out, and whom it answers."""

import os
import threading
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import httpx
import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

from locum.client.daemon import checks
from locum.client.daemon.link import proxy_for
from locum.client.data import image_folder
from locum.client.data.holdout import Holdout, Listed, read_holdout
from locum.client.federation.policy import KINDS, Policy
from locum.client.folder import Connection, SiteConfig, SiteFolder
from locum.client.store.models import ModelStore
from locum.common.data.images import read_image
from locum.common.data.opening import open_table
from locum.common.errors import InputError, LocumError
from locum.common.model.loading import load_shared
from locum.common.model.network import BundleRunner
from locum.common.protocol.messages import Refusal
from locum.export import Predictor
from locum.server.study.visits import visit_request
from tests.federation import Federation


@pytest.fixture
def federation(sites, source_bundle, tmp_path):
    return Federation(tmp_path, sites, source_bundle, sap={"steps": 4, "min_guide_images": 5})


def reconfigure(federation, policy, **changes):
    folder = federation.sites["warm"]
    folder.write_settings(folder.config.model_copy(update=changes), policy)
    federation.sites["warm"] = SiteFolder(folder.root)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_shared_apart(federation, kind):
    reconfigure(federation, Policy.sharing([kind]))
    update = federation.update("warm")
    if kind == "updates":
        assert update.updates
        assert not update.losses
    else:
        assert update == Refusal(problem="not_shared")
    visit = federation.ask("warm", visit_request(federation.coordinator))
    sent = {"head": visit.head, "guides": visit.guides, "metrics": visit.losses}
    assert [name for name, content in sent.items() if content] == [kind] * (kind in sent)
    assert ModelStore(federation.sites["warm"]).index().newest == 1


def test_the_policys_floor_for_guides_overrules_the_servers(federation, sites):
    # Only images that lie near the source's are summarised.
    reconfigure(federation, Policy(guides=True, min_guide_images=5), images=sites / "source")
    request = visit_request(federation.coordinator)
    counts = federation.ask("warm", request).guides["counts"]
    floor = int(counts.max())
    reconfigure(federation, Policy(updates=True, guides=True, min_guide_images=floor))
    assert (counts > 0).sum() > 1
    assert federation.ask("warm", request).guides["counts"].sum() == floor


def test_a_guide_needs_patients_and_not_only_images(federation, sites, tmp_path):
    table, rows = tmp_path / "patients.csv", open_table(sites / "source").rows
    request = visit_request(federation.coordinator)
    for patients, has_guides in ((400, True), (4, False)):
        lines = (f"{row.path},,P{number % patients},train" for number, row in enumerate(rows[1:]))
        first = f"{rows[0].path},{rows[0].label},P0,train"
        table.write_text("\n".join(["image,label,patient,split", first, *lines]))
        policy = Policy(guides=True, min_guide_images=5)
        reconfigure(federation, policy, images=sites / "source", labels=table)
        guides = federation.ask("warm", request).guides
        assert [bool(guides[name].any()) for name in ("counts", "means")] == [has_guides] * 2


def test_figures_follow_the_held_out_patients_ten_at_a_time(federation, sites, tmp_path):
    """Or the difference between two would be one patient's label and result."""
    rows = [row for row in open_table(sites / "warm") if row.label == "even"]
    reconfigure(federation, Policy(metrics=True), eval_labels=tmp_path / "eval.csv")
    for images, each, reported in ((27, 3, 0), (12, 1, 12), (21, 1, 12), (22, 1, 22)):
        lines = (f"{row.path},even,P{n // each}" for n, row in enumerate(rows[:images]))
        (tmp_path / "eval.csv").write_text("\n".join(["image,label,patient", *lines]))
        federation.ask("warm", visit_request(federation.coordinator))
        stages = federation.hello("warm").stages
        assert (stages["after_sap"].images if stages else 0) == reported


def test_a_version_that_harms_the_held_out_patients_is_declined(
    study_sites, source_bundle, tmp_path
):
    federation = Federation(tmp_path, study_sites, source_bundle, sap={"steps": 4})
    coordinator, table = federation.coordinator, tmp_path / "eval.csv"
    held = open_table(study_sites / "warm").at(range(120))
    table.write_text("\n".join(["image,label", *(f"{row.path},{row.label}" for row in held)]))
    reconfigure(federation, Policy.sharing(["all"]), eval_labels=table)
    federation.visit("warm")
    assert federation.round().accepted
    sound, folder = visit_request(coordinator), federation.sites["warm"]
    # A new tail, under which every class has its neighbour's name.
    rolled = {"linear/weights": 1, "linear/bias": 0, "guides/means": 0, "head/classifier.weight": 0}
    wrong = {name: sound.bundle[name].roll(1, axis) for name, axis in rolled.items()}
    reply = federation.ask("warm", sound.model_copy(update={"bundle": sound.bundle | wrong}))
    assert (reply.adaptation, reply.head) == ("version declined", {})
    assert federation.hello("warm").adaptation == "version declined"
    assert load_shared(folder.received).manifest.rap_rounds == 0
    assert len(ModelStore(folder).index().versions) == 1

    assert federation.ask("warm", sound).adaptation == "adapted"
    assert load_shared(folder.received).manifest.rap_rounds == 1


def test_shared_figures_leave_out_small_and_foreign_classes(federation, tmp_path):
    labels = ["even"] * 12 + ["ringed"] * 3 + ["see Mrs Smith"] * 11
    rows = [f"{number:04},{label}" for number, label in enumerate(labels)]
    (tmp_path / "eval.csv").write_text("\n".join(["image,label", *rows]))
    reconfigure(federation, Policy(metrics=True), eval_labels=tmp_path / "eval.csv")
    federation.ask("warm", visit_request(federation.coordinator))
    stages = federation.hello("warm").stages
    federation.sites["warm"].extractor.unlink()
    assert federation.hello("warm").stages == stages
    assert [(m.images, m.counts) for m in stages.values()] == [(12, {"even": 12})] * 4
    store = ModelStore(federation.sites["warm"])
    assert store.index().version(1).images == 240 - len(labels)
    assert store.comparison(1).images == len(labels)
    assert all(name in store.index().version(1).sent for name in labels)


def test_a_site_and_its_coordinator_see_one_gain_over_the_source_itself(
    study_sites, source_bundle, source_model, tmp_path
):
    federation = Federation(tmp_path, study_sites, source_bundle, sap={"steps": 4})
    coordinator, table = federation.coordinator, tmp_path / "eval.csv"
    held = open_table(study_sites / "dim").at(range(200))
    table.write_text("\n".join(["image,label", *(f"{row.path},{row.label}" for row in held)]))
    folder = federation.sites["dim"]
    config = folder.config.model_copy(update={"eval_labels": table})
    folder.write_settings(config, Policy(metrics=True, min_scored_images=1))
    federation.sites["dim"] = folder = SiteFolder(folder.root)
    # The model that arrives is no longer the source.
    visit = visit_request(coordinator)
    other = {"linear/weights": visit.bundle["linear/weights"].roll(1, 1)}
    federation.ask("dim", visit.model_copy(update={"bundle": visit.bundle | other}))
    at_site = ModelStore(folder).comparison(1)

    reply = federation.hello("dim")
    assert reply.gain == at_site.gains["source"]
    assert reply.gain.patients == len(held)
    assert reply.gain.difference.points in ModelStore(folder).index().version(1).sent
    model = Predictor(source_model)
    pixels = np.stack([read_image(path, model.manifest.form) for path in held.paths])
    chosen = model.manifest.calibration.decide(model.run(pixels)[0])
    guesses = np.array(model.classes)[chosen]
    source = reply.stages["source_only"].balanced_accuracy
    assert source == pytest.approx(100 * balanced_accuracy_score(held.labels, guesses))
    arrived = BundleRunner(load_shared(folder.received)).run(pixels)[0]
    assert (model.manifest.calibration.decide(arrived) != chosen).mean() > 0.2


def test_a_held_out_patients_other_images_and_copies_are_held_out_too(tmp_path):
    for name, content in {"a": "1", "b": "2", "c": "3", "d": "4", "copy-of-a": "1"}.items():
        (tmp_path / f"{name}.jpg").write_text(content)
    rows = [
        "image,label,patient,split",
        "a,x,P1,test",
        "b,x,P1,train",
        "c,x,P2,train",
        "d,,P3,test",
    ]
    (tmp_path / "eval.csv").write_text("\n".join(rows))
    holdout = read_holdout(SiteConfig(name="a", images=tmp_path, eval_labels=tmp_path / "eval.csv"))
    assert [row.path.name for row in holdout.rows if row.label] == ["a.jpg"]
    assert holdout.remove_from(sorted(tmp_path.glob("*.jpg"))) == [tmp_path / "c.jpg"]


def test_while_the_held_out_table_is_faulty_its_last_reading_holds(federation, tmp_path, caplog):
    table = tmp_path / "eval.csv"
    reconfigure(federation, Policy(), eval_labels=table)
    folder, request = federation.sites["warm"], visit_request(federation.coordinator)
    assert federation.ask("warm", request) == Refusal(problem="images_unavailable")
    assert str(table) in caplog.text

    table.write_text("image,label\n0000,even\n0001,ringed\n")
    assert len(image_folder.scan(folder)) == 238
    table.write_text("image,label\n0000,even\n0000.jpg,ringed\n")
    assert federation.ask("warm", request).adaptation == "adapted"
    assert ModelStore(folder).index().versions[0].images == 238
    assert caplog.text.count("lines 2 and 3") == 1
    with pytest.raises(InputError, match="lines 2 and 3"):
        checks._labels(folder)


def test_a_held_out_file_may_have_any_name(folder, tmp_path):
    odd = tmp_path / os.fsdecode(b"100%25 \xe4.jpg")
    holdout = Holdout(rows=[Listed(path=odd, label="x", patient="a")])
    folder.store.put("held out", holdout)
    assert folder.store.get("held out", Holdout) == holdout


def test_a_file_that_is_still_being_copied_waits(tmp_path):
    folder = SiteFolder(tmp_path / "site")
    folder.write_settings(SiteConfig(name="a", images=tmp_path, settle_seconds=0.5), Policy())
    (tmp_path / "whole.jpg").write_text("whole")
    copying = threading.Event()

    def copy():
        with (tmp_path / "half.jpg").open("wb", buffering=0) as file:
            while not copying.wait(0.01):
                file.write(b"more")

    (tmp_path / "half.jpg").touch()
    threading.Thread(target=copy).start()
    try:
        found = image_folder.scan(folder)
    finally:
        copying.set()
    assert list(found) == [tmp_path / "whole.jpg"]


def test_a_vanished_folder_is_reported_as_a_code(federation, tmp_path):
    reconfigure(federation, Policy(), images=tmp_path / "gone")
    reply = federation.ask("warm", visit_request(federation.coordinator))
    assert reply == Refusal(problem="images_unavailable")


def test_loopback_bypasses_the_environments_proxy(monkeypatch):
    monkeypatch.setenv("https_proxy", "http://proxy.test:3128")
    monkeypatch.setenv("no_proxy", "inside.test")
    found = [proxy_for(Connection(host=h, port=1)) for h in ("a.test", "inside.test", "127.0.0.1")]
    assert found == ["http://proxy.test:3128", None, None]


def test_check_names_a_wrong_clock_and_another_protocol():
    earlier = format_datetime(datetime.now(UTC) - timedelta(minutes=1), usegmt=True)
    with pytest.raises(LocumError, match="ahead of"):
        checks._clock(httpx.Headers({"Date": earlier}))
    with pytest.raises(LocumError, match="protocol 99"):
        checks._versions(httpx.Headers({"Locum-Protocol": "99"}))
