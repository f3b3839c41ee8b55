"""A running site follows its labels, its case mix and its images."""

import csv
import json
import os
import shutil
from collections import Counter
from contextlib import contextmanager
from functools import partial
from itertools import islice
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
import torch
from PIL import Image

from locum.client.adapt import judging, unlabelled
from locum.client.adapt.fitting import FitSettings
from locum.client.adapt.inputs import gather
from locum.client.adapt.kept_visit import visit_to
from locum.client.adapt.received import keep_received, keep_source
from locum.client.adapt.reconcile import LONGEST_WAIT, reconcile
from locum.client.adapt.stored_answers import adapted_on, model_outputs
from locum.client.console.routes import FILES, routes
from locum.client.daemon.follower import Follower
from locum.client.daemon.status import Reporter
from locum.client.data import image_folder
from locum.client.data.identity import file_digest
from locum.client.data.labels import read_site_labels
from locum.client.federation.policy import Policy
from locum.client.folder import SiteConfig, SiteFolder
from locum.client.monitor.survey import read_survey
from locum.client.store.adaptation import last_adaptation
from locum.client.store.models import ModelStore
from locum.common.data.images import read_image
from locum.common.method.encoder import Encoder
from locum.common.method.settings import SapSettings
from locum.common.model.loading import load_bundle
from locum.common.protocol.travelling import without_encoder
from locum.common.scoring.learned_from import image_mark
from locum.common.system.state_folders import exclusive
from locum.common.web.server import WebServer
from locum.export import Predictor
from tests.common.migrations.archive import unpack
from tests.support import locum

SETTINGS = FitSettings(sap=SapSettings(steps=4, min_guide_images=5))


class Site:
    """The synthetic site 'dim', with an empty label table."""

    def __init__(self, root, sites, model):
        self.images, self.table, self.model = root / "images", root / "labels.csv", model
        shutil.copytree(sites / "dim/images", self.images)
        with (sites / "dim/labels.csv").open(encoding="utf-8-sig") as file:
            labels = [row["label"] for row in csv.DictReader(file)]
        self.truth = dict(zip(sorted(p.name for p in self.images.iterdir()), labels, strict=True))
        self.tabulate({"0000.jpg": ""})
        self.folder = SiteFolder(root / "site")
        self.configure()
        self.store, self.reporter = ModelStore(self.folder), Reporter()
        self.follower = Follower(self.folder, self.reporter)

    def configure(self, **settings):
        usual = {"labels": self.table, "promote": "auto", "settle_seconds": 0, "scan_seconds": 1e-9}
        config = SiteConfig(name="dim", images=self.images, **{**usual, **settings})
        self.folder.write_settings(config, Policy.sharing(["all"]))
        self.folder = SiteFolder(self.folder.root)

    def tabulate(self, labels):
        rows = (f"{name},{label},P{name}\n" for name, label in labels.items())
        self.table.write_text("".join(["image,label,patient\n", *rows]))

    def receive(self):
        """As at the server's visit, with nothing kept of an earlier one."""
        self.folder.store.delete("visit")
        self.folder.store.delete("adaptation")
        keep_source(self.folder, self.model.manifest, without_encoder(self.model))
        keep_received(self.folder, self.model, SETTINGS)
        return reconcile(self.folder, list(image_folder.scan(self.folder)))

    def status(self):
        return json.loads(locum("site", "status", "--json", "--dir", self.folder.root).stdout)

    def follow(self):
        """One look, and then how the site stands."""
        assert self.follower.step()
        index = self.store.index()
        return SimpleNamespace(
            newest=index.version(index.newest),
            in_use=index.in_use,
            problem=self.reporter.activity.problem,
            learned=load_bundle(self.folder.adapted).manifest.learned_from,
        )


@pytest.fixture
def site(sites, bundle, tmp_path):
    return Site(tmp_path, sites, bundle)


@contextmanager
def console(folder, activity=None):
    with (
        WebServer(routes(folder, lambda: activity), FILES) as server,
        httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client,
    ):
        yield client


def forbidden(*_):
    raise AssertionError("The work was done again.")


def test_new_labels_and_a_case_mix_make_a_judged_model_from_the_cache(site, monkeypatch):
    site.configure(held_out_share=0.5)  # enough patients for a verdict
    site.receive()
    assert site.follow().newest.verdict is None
    monkeypatch.setattr(unlabelled, "visit", forbidden)
    monkeypatch.setattr("locum.client.adapt.stored_answers.read_image", forbidden)
    monkeypatch.setattr("locum.client.data.feature_cache.image_digest", forbidden)

    site.tabulate(site.truth)
    now, labels = site.follow(), read_site_labels(site.folder)
    assert (now.problem, now.newest.number, now.newest.against) == (None, 2, 1)
    assert sum(now.learned.labels.values()) == len(labels.teaching) < len(site.truth)
    assert site.store.comparison(2).gains["source"].verdict == "better"
    assert sum(read_survey(site.folder).held_out.values()) == len(labels.held_out)

    site.tabulate(dict(reversed(site.truth.items())))
    assert site.follow().newest.number == 2
    site.configure(case_mix={"even": 70, "ringed": 10, "speckled": 10, "irregular": 10})
    assert site.follow().learned.case_mix["even"] == 70


def test_a_kept_visit_gives_the_model_that_a_fresh_one_does(site):
    site.receive()
    site.tabulate(site.truth)
    site.follow()
    quick = load_bundle(site.folder.adapted).tensors()
    torch.testing.assert_close(site.receive().model.tensors(), quick, rtol=0, atol=0)
    assert len(site.store.index().versions) == 2


def test_held_out_labels_judge_a_model_and_never_teach_it(site):
    site.tabulate(site.truth)
    honest = site.receive().model.tensors()
    held = {label.path.name for label in read_site_labels(site.folder).held_out}
    copied = min(held)
    (site.images / "again.jpg").write_bytes((site.images / copied).read_bytes() + b"a tag")
    other = {"even": "ringed"}
    lies = {name: other.get(site.truth[name], "even") for name in held}
    site.tabulate({**site.truth, "again.jpg": lies[copied], **lies})
    assert "again.jpg" in {label.path.name for label in read_site_labels(site.folder).teaching}
    now = site.follow()
    torch.testing.assert_close(load_bundle(site.folder.adapted).tensors(), honest, rtol=0, atol=0)
    assert now.newest.objection


def test_no_table_changes_the_head_or_the_guides_that_travel(site):
    def leaving(labels):
        site.tabulate(labels)
        state = site.receive()
        return visit_to(site.folder, state.received, state.inputs).model.tensors(), state.inputs

    unlabelled, _ = leaving({"0000.jpg": ""})
    for labels, is_usable in [(site.truth, True), ({"0000.jpg": "evn"}, False)]:
        tensors, inputs = leaving(labels)
        torch.testing.assert_close(tensors, unlabelled, rtol=0, atol=0)
        assert (inputs.fault is None) == is_usable


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda site: site.tabulate({"0000.jpg": "even", "0001.jpg": "evn"}), "line 3: 'evn'"),
        (lambda site: site.table.unlink(), "labels.csv"),
        (lambda site: site.configure(case_mix={"evn": 1}), "case mix"),
    ],
)
def test_a_fault_is_named_and_leaves_the_model_until_it_is_mended(site, spoil, cause):
    site.receive()
    before = site.folder.model.read_bytes()
    spoil(site)
    assert cause in site.follow().problem
    assert cause in locum("site", "check", "--dir", site.folder.root, status=1).stdout
    assert (site.folder.model.read_bytes(), site.follow().newest.number) == (before, 1)
    assert read_survey(site.folder).days[0].images == len(site.truth)
    site.configure()
    site.tabulate({"0000.jpg": ""})
    assert (site.follow().problem, site.follow().newest.number) == (None, 1)


@pytest.mark.parametrize(
    ("row", "cause"), [("0000,ringed", "lines 2 and 3"), ("O001,even", "O001")]
)
def test_a_fault_in_the_held_out_table_is_shown_until_it_is_mended(site, tmp_path, row, cause):
    table, good = tmp_path / "eval.csv", "image,label\n0000,even\n"
    table.write_text(good)
    site.configure(eval_labels=table)
    site.receive()
    site.follower = Follower(site.folder, reporter := Reporter(site.folder.activity))

    def shown():
        assert site.follower.step()
        with console(site.folder, reporter.activity) as client, exclusive(site.folder.root):
            status = locum("site", "status", "--dir", site.folder.root).stdout
            return client.get("overview").json()["problem"] or "", status

    table.write_text(good + row)
    assert all(cause in text for text in shown())
    table.write_text(good)
    assert not any(cause in text for text in shown())


def test_a_held_out_label_that_the_model_lacks_is_named(site, tmp_path):
    table = tmp_path / "eval.csv"
    rows = (f"{name},{label.replace('even', 'evn')}" for name, label in site.truth.items())
    table.write_text("\n".join(["image,label", *islice(rows, 40)]))
    site.configure(eval_labels=table)
    site.receive()
    assert "'evn'" in " ".join(site.store.index().describe(1))


def test_an_open_console_follows_the_settings(site, tmp_path):
    site.configure(labels=None)
    site.receive()
    with console(SiteFolder(site.folder.root)) as client:
        assert client.get("overview").json()["in_use"] == 1
        site.tabulate(site.truth)
        site.configure(held_out_share=0.5)
        assert client.post("models", json={"action": "compare", "number": 1}).status_code == 204

        site.images = site.images.rename(tmp_path / "moved")
        site.configure(labels=None)
        site.follow()
        assert client.get("label").json()["to_teach"]


def test_a_first_model_waits_for_a_table_that_was_wrong_at_the_visit(site):
    site.tabulate({"0000.jpg": "Mrs Smith"})
    site.receive()
    assert site.follower.step()
    assert "Mrs Smith" in site.reporter.activity.problem
    assert (site.status()["newest_model"], list(site.folder.root.rglob("*.onnx"))) == (None, [])
    site.tabulate({"0000.jpg": ""})
    assert (site.follow().in_use, site.follow().problem) == (1, None)


def test_a_class_from_the_console_may_stand_in_the_table(site):
    site.configure(held_out_share=0)
    names = [name for name, label in site.truth.items() if label == "ringed"]
    site.folder.label_journal.label("A", names[0], file_digest(site.images / names[0]), "Halo")
    site.tabulate(dict.fromkeys(names[1:6], "halo"))
    assert site.receive().model.manifest.learned_from.labels == {"Halo": 6}
    site.tabulate({**dict.fromkeys(names[1:6], "halo"), names[9]: "ringed"})
    assert site.follow().newest.number == 2
    site.tabulate(dict.fromkeys(names[2:7], "halo"))
    assert site.follow().newest.number == 3


def test_a_rejection_ends_when_the_wrong_images_are_taken_away(site):
    site.receive()
    good = site.images.rename(site.images.with_name("good"))
    site.images.mkdir()
    for number in range(60):
        Image.new("RGB", (32, 32), (number % 4, number // 4 % 4, number // 16)).save(
            site.images / f"{number}.png"
        )
    site.configure(labels=None, readapt_after=50)
    assert site.follow().newest.number == 1
    assert site.status()["rejected"]
    shutil.rmtree(site.images)
    good.rename(site.images)
    site.configure(labels=None, readapt_after=1000)
    assert site.follow().newest.number == 1
    assert not site.status()["rejected"]


def test_stored_answers_are_those_of_the_onnx_file(site, monkeypatch):
    site.tabulate(site.truth)
    inputs = site.receive().inputs
    held = inputs.held_out.table
    model = Predictor(site.store.path(1))
    expected = np.concatenate(
        [
            model.run(read_image(path, model.manifest.form)[None]).probabilities
            for path in held.paths
        ]
    )
    assert model_outputs(site.folder, 1, held, inputs)[0] == pytest.approx(expected, abs=1e-3)

    site.folder.store.delete("model 1 answers")  # as after an upgrade
    assert model_outputs(site.folder, 1, held, inputs)[0] == pytest.approx(expected, abs=1e-6)
    model_outputs(site.folder, 1, inputs.scored.table, inputs)
    before = site.store.comparison(1)
    monkeypatch.setattr(ModelStore, "open", forbidden)
    encode = Encoder.forward  # Building one measures its output on a black picture.
    monkeypatch.setattr(Encoder, "forward", lambda e, x: forbidden() if x.any() else encode(e, x))
    assert judging.compare_stored(site.folder, 1).gains == before.gains


def test_the_survey_offers_no_held_out_skipped_or_labelled_image_to_teach(site):
    site.receive()
    site.follow()
    first, second, *_ = read_survey(site.folder).to_teach
    journal = site.folder.label_journal
    journal.label("A", first, file_digest(site.images / first), site.truth[first])
    journal.skip("A", second, file_digest(site.images / second))
    assert site.follow().learned.labels == {site.truth[first]: 1}
    survey = read_survey(site.folder)
    held = read_site_labels(site.folder, site.images.iterdir()).table.split("test").paths
    assert len(set(survey.to_teach) - {first, second}) == len(survey.to_teach) == 50
    assert {path.name for path in held} == set(survey.to_check)
    assert set(survey.to_check).isdisjoint(survey.to_teach)


def test_the_monitor_says_what_a_workstation_says_with_the_model_in_use(site):
    def assert_equals_the_workstation():
        site.follow()
        results = list(Predictor(site.folder.model).predict(sorted(site.images.iterdir())))
        [day] = read_survey(site.folder).days
        assert day.alerts == {"ringed": sum(bool(result.alerts) for result in results)}
        assert day.unfamiliar == sum(result.flag == "unfamiliar" for result in results)
        assert day.foreign == sum(result.foreign for result in results)
        assert day.predicted == Counter(r.prediction for r in results if not r.foreign)
        return day

    def add_blanks(shades):
        for shade in shades:
            Image.new("RGB", (32, 32), (shade, 90, 70)).save(site.images / f"blank-{shade}.png")

    site.configure(promote="manual")
    add_blanks([100, 110])
    site.receive()
    site.store.promote()
    add_blanks([120])  # which came after the model
    first = assert_equals_the_workstation()
    assert first.foreign >= 3
    site.configure(promote="manual", case_mix={"even": 1, "ringed": 99})
    assert assert_equals_the_workstation() == first
    assert site.store.promote() == 2
    assert assert_equals_the_workstation().predicted != first.predicted


def test_a_large_site_keeps_a_sample_in_memory_and_surveys_every_image(site, monkeypatch):
    monkeypatch.setattr("locum.client.data.site_images.IN_MEMORY", 100)
    site.receive()
    assert site.follow().newest.images == len(site.truth)
    files = sorted(site.images.iterdir())
    assert len(gather(site.folder, site.model, files).images.sample) == 80
    predicted = Counter(
        result.prediction
        for result in Predictor(site.folder.model).predict(files)
        if not result.foreign
    )
    assert read_survey(site.folder).days[0].predicted == predicted


def test_any_change_makes_a_model_but_a_few_new_images_wait_for_a_day(site, tmp_path):
    site.configure(labels=None, readapt_after=3)
    site.receive()
    away = {path: tmp_path / path.name for path in sorted(site.images.iterdir())[:4]}
    for path, there in away.items():
        path.rename(there)
    assert (site.follow().newest.number, site.follow().newest.images) == (2, 236)
    assert len(adapted_on(site.folder, 2)) == 236

    counts = []
    for path, there in away.items():
        there.rename(path)
        counts.append(site.follow().newest.images)
    assert counts == [236, 236, 239, 239]
    last = last_adaptation(site.folder)
    earlier = last.model_copy(update={"time": last.time - LONGEST_WAIT})
    site.folder.store.put("adaptation", earlier, site.folder.store.arrays("adaptation"))
    site.follower = Follower(site.folder, site.reporter)
    assert site.follow().newest.images == 240


def test_labels_that_change_no_answer_make_no_second_file(site):
    site.configure(held_out_share=0.5)
    site.receive()
    site.tabulate(dict.fromkeys(site.truth, ""))
    table = read_site_labels(site.folder).table
    taught, held = ([path.name for path in table.split(s).paths] for s in ("train", "test"))
    for count in range(1, 4):
        site.tabulate({name: site.truth[name] for name in held[:count]})
        assert site.follow().newest.number == 1
        assert site.store.comparison(1).images == count
    site.tabulate({taught[0]: "even"})
    assert site.follow().newest.number == 2
    site.tabulate({taught[0]: ""})
    assert site.follow().newest.number == 1
    assert len(list(site.folder.models.glob("*.onnx"))) == 2


def test_under_manual_promotion_only_a_person_changes_the_file_and_its_figure(site):
    site.configure(promote="manual", held_out_share=0.5)
    site.receive()
    assert (site.follow().in_use, site.folder.model.exists()) == (None, False)
    site.store.promote()
    first = site.folder.model.read_bytes()
    site.tabulate(site.truth)
    assert site.follow().newest.verdict
    site.store.repair()
    assert site.folder.model.read_bytes() == first
    assert Predictor(site.folder.model).manifest.validation is None

    site.store.promote(1)
    figure = Predictor(site.folder.model).manifest.validation
    assert figure.balanced_accuracy == site.store.comparison(1).candidate.balanced_accuracy.value


def test_under_auto_a_model_that_answers_otherwise_needs_held_out_evidence(site):
    site.configure(held_out_share=0)
    site.receive()
    first = site.folder.model.read_bytes()
    # One label of a class that the model lacks, on an image of the commonest.
    name = next(name for name, label in site.truth.items() if label == "even")
    site.folder.label_journal.label("A", name, file_digest(site.images / name), "Halo")
    site.configure(held_out_share=0, case_mix={"Halo": 60, "ringed": 40})
    now = site.follow()
    assert (now.in_use, now.newest.number, now.newest.agrees) == (1, 2, False)
    assert site.folder.model.read_bytes() == first

    site.folder.label_journal.undo("A")
    site.configure(held_out_share=0)
    site.tabulate({name: "even"})
    now, files = site.follow(), sorted(site.images.iterdir())
    old, new = (Predictor(site.store.path(n)).predict(files) for n in (1, 3))
    same = [a.prediction == b.prediction for a, b in zip(old, new, strict=True)]
    assert now.in_use == (3 if now.newest.agrees else 1)
    assert np.mean(same) >= 0.95 or not now.newest.agrees


def test_under_auto_a_model_that_is_shown_to_be_better_goes_into_use(site):
    site.configure(held_out_share=0.5, case_mix={"ringed": 60, "speckled": 40})
    site.receive()
    site.store.promote()
    site.configure(held_out_share=0.5)
    site.tabulate(site.truth)
    now = site.follow()
    assert (now.in_use, now.newest.is_no_worse, now.newest.agrees) == (2, True, False)
    assert site.store.rollback() == 1
    site.receive()
    assert (site.follow().newest.number, site.follow().in_use) == (2, 1)


def test_a_sites_files_are_private_whatever_the_umask(site, request):
    request.addfinalizer(partial(os.umask, os.umask(0o022)))
    site.tabulate(site.truth)
    site.receive()
    site.folder.label_journal.skip("A", "0000.jpg", "")
    site.follow()
    files = [path for path in site.folder.root.rglob("*") if path.is_file()]
    assert {"site.sqlite", "cache.sqlite", "model.onnx", "1.onnx"} <= {p.name for p in files}
    assert not [path for path in files if path.stat().st_mode & 0o077]


def test_a_folder_of_the_release_gets_a_survey_and_keeps_its_model(tmp_path):
    root = unpack("stored", tmp_path) / "mid-visits/warm"
    seen, folder = json.loads((root / "adapted.json").read_text())["images"], SiteFolder(root)
    store, before, reporter = ModelStore(folder), folder.model.read_bytes(), Reporter()
    in_use = store.index().in_use
    assert Follower(folder, reporter).step()
    assert (reporter.activity.problem, folder.model.read_bytes()) == (None, before)
    assert store.index().newest > in_use
    assert adapted_on(folder, in_use) == set(map(image_mark, seen))
    assert read_survey(folder).to_teach
