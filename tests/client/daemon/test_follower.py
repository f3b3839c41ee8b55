"""A running site follows its labels, its case mix and its images."""

import json
import os
import shutil
from functools import partial
from itertools import islice

import pytest
import torch
from PIL import Image

from locum.client.adapt import unlabelled
from locum.client.adapt.kept_visit import visit_to
from locum.client.adapt.reconcile import LONGEST_WAIT
from locum.client.adapt.stored_answers import adapted_on
from locum.client.daemon.follower import Follower
from locum.client.daemon.status import Reporter
from locum.client.data.identity import file_digest
from locum.client.data.labels import read_site_labels
from locum.client.folder import SiteFolder
from locum.client.monitor.survey import read_survey
from locum.client.store.adaptation import last_adaptation
from locum.client.store.models import ModelStore
from locum.common.model.loading import load_bundle
from locum.common.scoring.learned_from import image_mark
from locum.common.system.state_folders import exclusive
from tests.client.running_site import Site, console, forbidden
from tests.common.migrations.archive import unpack
from tests.support import locum


@pytest.fixture
def site(sites, bundle, tmp_path):
    return Site(tmp_path, sites, bundle)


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
