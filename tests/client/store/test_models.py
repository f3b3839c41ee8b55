import json

import pytest

from locum.client.daemon.checks import check_site
from locum.client.daemon.status import site_status
from locum.client.federation.policy import Policy
from locum.client.folder import SiteConfig, SiteFolder
from locum.client.store.models import KEPT, Findings, ModelStore
from locum.common.errors import InputError, LocumError
from tests.export import colours
from tests.support import locum

WORSE = Findings(verdict="worse", objection="it is measurably worse", sentences=("Worse.",))


@pytest.fixture
def folder(tmp_path):
    folder = SiteFolder(tmp_path)
    folder.write_settings(SiteConfig(name="a", images=tmp_path, promote="auto"), Policy())
    return folder


def add(folder, name, findings=None):
    def write(path):
        path.write_bytes(colours.model(intended_use=name))
        path.with_suffix(".card.md").write_text(name)

    return ModelStore(folder).add(write, name, 20, findings)


def cut(path):
    path.write_bytes(path.read_bytes()[:200])


def test_only_a_person_promotes_a_worse_model_and_an_unchecked_one_says_so(folder):
    assert add(folder, "first").in_use == 1
    assert add(folder, "second", WORSE).in_use == 1
    in_use, newest = site_status(folder).models
    assert in_use[1].startswith("Unchecked")
    assert newest == ["Model 2 is held back, because it is measurably worse.", "Worse."]

    ModelStore(folder).promote()
    assert site_status(folder).models[0][0] == "Model 2 is in use, although it is measurably worse."
    assert (folder.root / "model.card.md").read_text() == "second"
    assert add(folder, "third").in_use == 3


def test_promoting_a_model_repeats_what_speaks_against_it(folder):
    add(folder, "first")
    add(folder, "second", Findings(caution="its 2 labels include no mel"))
    printed = locum("site", "promote", "--dir", folder.root).stdout
    assert "Model 2 is in use, although its 2 labels include no mel." in printed
    assert "Model 1 is in use." in locum("site", "rollback", "--dir", folder.root).stdout


def test_a_first_model_whose_adaptation_was_rejected_does_not_go_live(folder):
    index = add(folder, "first", Findings(rejected="the pictures are of another kind"))
    assert not folder.model.exists()
    assert "rejected" in index.describe(1)[0]
    assert "of another kind" in index.describe(1)[1]


@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_damaged_stored_model_never_replaces_the_good_one(folder, has_checksums):
    for name in ("first", "second", "third"):
        add(folder, name, WORSE if name == "third" else None)
    if not has_checksums:
        index = json.loads((folder.models / "index.json").read_text())
        for version in index["versions"]:
            del version["sha256"]
        (folder.models / "index.json").write_text(json.dumps(index))
    store, good = ModelStore(folder), folder.model.read_bytes()
    for number in (1, 2, 3):
        cut(store.path(number))

    store.repair()
    for change in (store.promote, store.rollback):
        with pytest.raises(LocumError, match="damaged"):
            change()
    assert (store.index().in_use, folder.model.read_bytes()) == (2, good)
    assert (store.path(2).read_bytes() == good) == has_checksums


def test_a_damaged_model_in_use_is_restored(folder):
    add(folder, "first")
    good = folder.model.read_bytes()
    cut(folder.model)
    assert not next(found for found in check_site(folder) if found.subject == "model").passed
    ModelStore(folder).repair()
    assert folder.model.read_bytes() == good


def test_models_wait_for_promotion_and_survive_a_crash(tmp_path):
    folder = SiteFolder(tmp_path)
    folder.write_settings(SiteConfig(name="a", images=tmp_path), Policy())
    store = ModelStore(folder)
    for weights in "abbcdefgh":
        store.add(lambda path, text=weights: path.write_text(text), weights, 20)
    assert folder.model.read_text() == "a"
    assert len(list(folder.models.glob("*.onnx"))) == KEPT + 1
    assert (store.promote(), folder.model.read_text()) == (8, "h")
    assert (store.rollback(), folder.model.read_text()) == (1, "a")
    with pytest.raises(InputError, match="No other model"):
        store.rollback()
    folder.model.unlink()
    store.repair()
    assert folder.model.read_text() == "a"
