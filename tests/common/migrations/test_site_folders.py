"""A site's folder of an earlier release opens whole, also after a kill at any step."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from safetensors.numpy import load_file

from locum.client.adapt.received import recall_received
from locum.client.data.identity import file_digest
from locum.client.data.image_folder import scan
from locum.client.data.labels import read_site_labels
from locum.client.federation.summand import Summand
from locum.client.folder import SiteFolder
from locum.client.monitor.survey import read_survey
from locum.client.store.ledger import read_ledger
from locum.client.store.models import Judgement, ModelStore
from locum.common.errors import InputError
from locum.common.migrations import site_folder
from locum.common.scoring.validation import Validation
from locum.common.system.state_folders import exclusive
from locum.export import Predictor
from tests.common.migrations.archive import RELEASES, assert_answers, expected, from_release, unpack

SITES = expected("0.2.0")["sites"]


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return unpack("stored", tmp_path_factory.mktemp("archive"), "0.2.0")


@pytest.fixture
def copy(archive, tmp_path):
    """Gives a fresh copy of a site's folder, as 0.2.0 left it."""
    numbers = count()
    return lambda site: shutil.copytree(archive / site, tmp_path / str(next(numbers)))


def contents(root):
    """Every file's bytes, and the store's rows."""
    files = (path for path in root.rglob("*") if path.is_file())
    found = {
        str(path.relative_to(root)): path.read_bytes()
        for path in files
        if not path.name.endswith(("lock", ".part"))
    }
    if found.pop("site.sqlite", None):
        with closing(sqlite3.connect(root / "site.sqlite")) as database:
            found["site.sqlite"] = sorted(database.iterdump())
    return found


@pytest.mark.parametrize("site", SITES)
def test_the_same_images_teach_and_the_same_are_held_out(copy, site):
    folder, then = SiteFolder.open(copy(site)), SITES[site]
    labels = read_site_labels(folder, folder.config.images.iterdir())
    teaching, held_out = (
        {r.path.name: r.label for r in t} for t in (labels.teaching, labels.held_out)
    )
    apart = {path.name for path in labels.table.split("test").paths}
    # 0.2.0 took these two patients of dim for four, and put each on both sides.
    torn = {f"{number:04}.dcm" for number in (6, 7, 12, 13)}
    for now, key in ((teaching, "teaching"), (held_out, "held_out")):
        assert {n: now[n] for n in now.keys() - torn} == {
            n: then[key][n] for n in then[key].keys() - torn
        }
    assert apart == set(then["held_out_images"]) - torn
    assert sorted(path.name for path in labels.skipped) == then["skipped"]
    assert sorted(path.name for path in scan(folder)) == then["adapts_on"]


@pytest.mark.parametrize("site", [site for site in SITES if SITES[site]["console"]])
def test_the_consoles_labels_stand_and_can_be_undone(copy, site):
    journal = SiteFolder(copy(site)).label_journal
    then = [(e["who"], e["image"], e["content"], e["label"]) for e in SITES[site]["console"]]
    assert [entry[:4] for entry in journal.standing()] == then
    own = [entry for entry in then if entry[0] == "first user"]
    assert journal.given_by("first user") == len(own)
    assert [journal.undo("first user")[:4] for _ in own] == own[::-1]
    assert [entry[:4] for entry in journal.standing()] == [e for e in then if e not in own]


@pytest.mark.parametrize("site", [site for site in SITES if SITES[site]["ledger"]])
def test_the_ledger_the_sums_and_the_arrivals_are_kept(archive, copy, site):
    folder, old, [then] = SiteFolder(copy(site)), archive / site, SITES[site]["ledger"]
    [entry] = read_ledger(folder.store).contributions
    [written] = json.loads((old / "ledger.json").read_text())["contributions"]
    assert entry.patients == {name.split()[1] for name in then["patients"]}
    assert (entry.id, entry.images) == (then["id"], set(written["images"]))
    assert entry.summed_with == written["summed_with"] != {}

    words = load_file(old / f"sums/{entry.id}.safetensors")["statistics"]
    model = recall_received(folder).model
    sums = model.guides.counts.numel() + model.guides.means.numel()  # The moments followed them.
    np.testing.assert_equal(Summand.contributed(folder, entry, model).words, words[:sums])
    assert recall_received(folder).own_part

    kept, arrivals = folder.store.arrays("survey"), np.load(old / "arrivals.npz")
    np.testing.assert_equal(kept, {"images": arrivals["images"], "arrivals": arrivals["times"]})
    assert (
        list(read_survey(folder).to_teach)
        == json.loads((old / "survey.json").read_text())["to_teach"]
    )


def test_a_site_recalls_the_sites_of_its_last_round_and_the_class_that_left(copy):
    assert read_ledger(SiteFolder(copy("mid-rap/faded")).store).update_sums == (
        ("cool", "faded", "warm"),
    )
    closed = {
        s: read_ledger(SiteFolder(copy(s)).store).closed_classes for s in SITES if "visits" in s
    }
    assert {site: names for site, names in closed.items() if names} == {
        "mid-visits/warm": ("speckled",)
    }


@pytest.mark.parametrize("site", [site for site in SITES if SITES[site]["models"]])
def test_the_models_are_kept_and_can_be_rolled_back(copy, site):
    folder, then = SiteFolder(copy(site)), SITES[site]
    store = ModelStore(folder)
    assert store.index().used == then["used"]
    assert {
        str(v.number): {"sha256": file_digest(store.path(v.number)), "warning": v.warning}
        for v in store.index().versions
    } == then["models"]
    store.repair()
    assert file_digest(folder.model) == then["models"][str(then["used"][-1])]["sha256"]
    for number in reversed(then["used"][:-1]):
        assert store.rollback() == number
        assert folder.model.read_bytes() == store.path(number).read_bytes()
    assert store.promote() == len(then["models"])


@from_release(*RELEASES)
def test_every_folder_gets_a_store_and_settings_that_an_earlier_locum_refuses(stored, run):
    for settings in stored.glob("mid-*/*/site.toml"):
        before = settings.read_text()
        status = json.loads(run(f"site status --json --dir {settings.parent}"))
        assert bool(status["model_in_use"]) == settings.with_name("model.onnx").exists()
        config = SiteFolder(settings.parent).config
        assert (config.format_version, config.split_rule) == (2, "hashed")
        assert set(before.splitlines()) - set(settings.read_text().splitlines()) == {
            "format_version = 1"
        }
        settings.with_name("site.sqlite").unlink()
        run(f"site status --dir {settings.parent}", status=2)


class Killed(BaseException):
    pass


def test_a_kill_at_any_step_loses_nothing(copy, monkeypatch):
    """From the fatal step on, nothing reaches the disk, not even the cleaning up."""
    whole = contents(SiteFolder(copy("mid-visits/cool")).root)
    for fatal in count():
        root, steps = copy("mid-visits/cool"), count()

        def mortal(act, steps=steps, fatal=fatal):
            def step(*arguments, **options):
                if next(steps) >= fatal:
                    raise Killed
                return act(*arguments, **options)

            return step

        with monkeypatch.context() as patch:
            for name in ("touch", "write_bytes", "replace", "unlink"):
                patch.setattr(Path, name, mortal(getattr(Path, name)))
            for name in ("fsync", "unlink", "rmdir"):
                patch.setattr(os, name, mortal(getattr(os, name)))
            try:
                SiteFolder(root)
                break
            except Killed:
                pass
        # An earlier Locum could still run, but only on a folder that has lost nothing.
        if "format_version = 1" in (root / "site.toml").read_text():
            assert not (root / "site.sqlite").exists()
        assert contents(SiteFolder(root).root) == whole, fatal
        shutil.rmtree(root)
    assert fatal > 30


@pytest.mark.parametrize("hold", [exclusive, lambda root: FileLock(root / "adapting.lock")])
def test_a_folder_is_not_migrated_from_under_an_earlier_locum(copy, monkeypatch, hold):
    monkeypatch.setattr(site_folder, "_WAIT_SECONDS", 0)
    root = copy("mid-visits/warm")
    before = contents(root)
    with hold(root), pytest.raises(InputError, match=str(root)):
        SiteFolder(root)
    assert contents(root) == before


def test_a_label_that_an_earlier_console_saves_meanwhile_is_kept(copy, monkeypatch):
    root, raise_version = copy("mid-visits/warm"), site_folder._raise_version
    late = SITES["mid-visits/warm"]["console"][-1] | {"who": "a latecomer"}

    def save_first(settings):
        with (root / "labels.jsonl").open("a") as journal:
            journal.write(json.dumps(late) + '\n{"half a line')
        raise_version(settings)

    monkeypatch.setattr(site_folder, "_raise_version", save_first)
    assert SiteFolder(root).label_journal.standing()[-1].who == late["who"]


@pytest.mark.parametrize(
    "name", ["ledger.json", "labels.jsonl", "models/index.json", "sums/last-round.json"]
)
@pytest.mark.parametrize("content", ["{\n", '{"format_version": 1}\n'])
def test_a_damaged_file_stops_the_migration_with_nothing_changed(copy, name, content):
    root = copy("mid-visits/warm")
    (root / name).write_text(content)
    before = contents(root)
    with pytest.raises(InputError, match=str(root)):
        SiteFolder(root)
    assert contents(root).items() >= before.items()
    assert not (root / "site.sqlite").exists()


@from_release(*RELEASES)
def test_an_earlier_model_takes_up_a_new_figure_and_answers_as_it_did(stored, release):
    folder, in_use = SiteFolder(stored / "mid-visits/warm"), "mid-visits/warm/model.onnx"
    store, counts = ModelStore(folder), {"even": 10, "ringed": 10}
    number = store.index().in_use
    found = dict.fromkeys(counts, 70)
    figure = Validation(date="2026-01-01", balanced_accuracy=70, counts=counts, sensitivity=found)
    store.note(number, store.manifest(number).described(validation=figure), Judgement(), None)
    assert Predictor(in_use).manifest.validation is None
    store.promote(number)
    assert Predictor(in_use).manifest.validation == figure
    assert_answers(in_use, expected(release)["answers"][in_use])
