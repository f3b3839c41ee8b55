"""Which of a site's models is in use, and which are kept."""

import pytest

from locum.client.daemon.checks import check_site
from locum.client.daemon.status import site_status
from locum.client.store.models import KEPT, UNCHECKED, Judgement, ModelStore
from locum.common.errors import InputError, LocumError
from tests.client.conftest import add_model, in_use
from tests.support import locum

WORSE = Judgement(against=1, agrees=True, objection="it misses tumours", sentences=("Worse.",))


def offer(folder, name, judgement=None, **facts):
    """As a site that promotes by itself does. Gives the number of the model in use."""
    store = ModelStore(folder)
    store.promote_if_safe(add_model(folder, name, judgement, **facts))
    return store.index().in_use


def cut(path):
    path.write_bytes(path.read_bytes()[:200])


@pytest.mark.parametrize(
    ("judgement", "is_used"),
    [
        (Judgement(against=1), False),
        (Judgement(against=1, agrees=True), True),
        (Judgement(against=1, is_no_worse=True), True),
        (Judgement(against=7, agrees=True, is_no_worse=True), False),
        (WORSE, False),
    ],
)
def test_a_later_model_needs_evidence_against_the_one_in_use(folder, judgement, is_used):
    assert offer(folder, "first") == 1
    offer(folder, "second", judgement)
    assert in_use(folder) == ("second" if is_used else "first")


def test_a_person_may_promote_a_worse_model_and_is_told_what_speaks_against_it(folder):
    offer(folder, "first")
    offer(folder, "second", WORSE)
    used, newest = site_status(folder).models
    assert UNCHECKED in used
    assert WORSE.objection in newest[0]
    assert "Worse." in newest

    assert WORSE.objection in locum("site", "promote", "--dir", folder.root).stdout
    assert in_use(folder) == "second"
    assert WORSE.objection in site_status(folder).models[0][0]
    assert "second" in (folder.root / "model.card.md").read_text()
    locum("site", "rollback", "--dir", folder.root)
    assert in_use(folder) == "first"


def test_only_a_person_puts_back_a_model_that_was_rolled_back_from(folder):
    store, shown = ModelStore(folder), Judgement(against=1, is_no_worse=True)
    offer(folder, "first")
    assert offer(folder, "second", shown) == 2
    store.rollback()
    assert offer(folder, "second", shown) == 1
    assert store.promote() == 2


def test_a_first_model_whose_adaptation_was_rejected_does_not_go_live(folder):
    assert offer(folder, "first", rejected="they are chest films") is None
    assert not folder.model.exists()
    assert "they are chest films" in " ".join(site_status(folder).models[0])


@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_damaged_stored_model_never_replaces_the_good_one(folder, has_checksums):
    store = ModelStore(folder)
    for name in ("first", "second"):
        store.promote(add_model(folder, name))
    add_model(folder, "third")
    if not has_checksums:  # as Locum 0.1.0 left them
        index = store.index()
        for number in (1, 2, 3):
            index.change(number, sha256=None)
        folder.store.put("models", index)
    good = folder.model.read_bytes()
    for number in (1, 2, 3):
        cut(store.path(number))

    store.repair()
    for change, file in ((store.promote, "3.onnx"), (store.rollback, "1.onnx")):
        with pytest.raises(LocumError, match=file):
            change()
    assert (store.index().in_use, folder.model.read_bytes()) == (2, good)
    assert (store.path(2).read_bytes() == good) == has_checksums


def test_a_damaged_stored_copy_is_mended_before_its_model_leaves_use(folder):
    store = ModelStore(folder)
    store.promote(add_model(folder, "first"))
    add_model(folder, "second")
    cut(store.path(1))
    assert (store.promote(), store.rollback(), in_use(folder)) == (2, 1, "first")


@pytest.mark.parametrize("damage", [cut, lambda path: path.unlink()])
def test_a_damaged_model_in_use_is_restored(folder, damage):
    offer(folder, "first")
    good = folder.model.read_bytes()
    damage(folder.model)
    assert not next(found for found in check_site(folder) if found.subject == "model").passed
    ModelStore(folder).repair()
    assert folder.model.read_bytes() == good


def test_identical_models_are_one(folder):
    assert [add_model(folder, name) for name in "abbab"] == [1, 2, 2, 1, 2]
    assert len(list(folder.models.glob("*.onnx"))) == 2
    assert (add_model(folder, "a"), ModelStore(folder).promote()) == (1, 1)


def test_every_model_that_was_in_use_can_be_rolled_back_to(folder):
    store, used = ModelStore(folder), "abcdefg"
    for name in used:
        store.promote(add_model(folder, name))
    for name in "stuvwxyz":
        add_model(folder, name)
    assert len(list(folder.models.glob("*.onnx"))) == len(used) + KEPT
    for name in reversed(used[:-1]):
        store.rollback()
        assert in_use(folder) == name
    with pytest.raises(InputError):
        store.rollback()
    assert (store.promote(len(used)), in_use(folder)) == (len(used), used[-1])
