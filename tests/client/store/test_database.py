"""The site's store: what damage does to it, and what saving a label costs."""

import os
import sqlite3

import pytest

from locum.client.console.assignments import Assignments
from locum.client.console.label_page import Answer, Asking, LabelPage
from locum.client.console.pictures import Pictures
from locum.client.console.review_page import Change, ReviewPage
from locum.client.federation.policy import Policy
from locum.client.folder import SiteFolder
from locum.client.store.ledger import Ledger, read_ledger
from locum.common.errors import InputError
from tests.client.conftest import add_images, add_model, survey
from tests.client.federation.test_budget import contribution
from tests.support import locum


@pytest.mark.parametrize("length", [None, 0, 1, 100, 4096, 20_000])
def test_a_lost_or_truncated_store_is_named_and_never_reads_as_empty(folder, length):
    path = folder.store.path
    folder.store.put("ledger", Ledger().entering(contribution("ab", "12")))
    add_model(folder, "first")
    path.unlink() if length is None else os.truncate(path, length)

    assert str(path) in locum("site", "status", "--dir", folder.root, status=2).stderr
    assert str(path) in locum("site", "check", "--dir", folder.root, status=1).stdout
    folder = SiteFolder(folder.root)
    folder.write_settings(folder.config, Policy())
    for use in (lambda: folder.label_journal.skip("A", "a", ""), lambda: read_ledger(folder.store)):
        with pytest.raises(InputError, match=path.name):
            use()
    assert (path.stat().st_size if path.exists() else None) == length


def test_a_transaction_that_fails_writes_nothing(folder):
    def spend():
        with folder.store.transaction():
            folder.store.put("ledger", Ledger().entering(contribution("ab", "12")))
            folder.label_journal.undo("nobody")

    with pytest.raises(InputError):
        spend()
    assert read_ledger(folder.store) == Ledger()


def test_saving_a_label_is_the_same_work_at_50000_labels_as_at_50(folder, monkeypatch):
    add_images(folder, 10)
    survey(folder)
    page, steps, connect = LabelPage(folder, Pictures(folder), Assignments()), [], sqlite3.connect

    review = ReviewPage(folder, Pictures(folder))

    def counting(*arguments, **options):
        database = connect(*arguments, **options)
        database.set_progress_handler(lambda: steps.append(1), 1)
        return database

    def work_after(first, last):
        with folder.store.transaction():
            for number in range(first, last):
                folder.label_journal.label("AB"[number % 2], f"old/{number}.png", "", "red")
        picture = page.state(Asking(who="A")).to_teach[0].picture
        steps.clear()
        with monkeypatch.context() as patch:
            patch.setattr(sqlite3, "connect", counting)
            state = page.take(Answer(who="A", action="label", picture=picture, label="red"))
            page.take(Answer(who="A", action="undo"))
            review.change(Change(who="C", picture=picture, label="green", seen=0))
        assert state.given == last // 2 + 1
        return len(steps)

    assert 0 < work_after(0, 50) == pytest.approx(work_after(50, 50_000), rel=0.05)
