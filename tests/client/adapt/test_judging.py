"""Which labels judge a running site's models, and what its verdict owns up to."""

# ruff: noqa: F811

from locum.client.data.identity import file_digest
from locum.client.data.labels import read_site_labels
from tests.client.daemon.test_follower import site  # noqa: F401


def test_the_verdict_says_how_many_labels_a_second_look_changed(site):
    site.configure(held_out_share=0.5)
    site.tabulate(dict.fromkeys(site.truth, ""))
    journal = site.folder.label_journal
    held = read_site_labels(site.folder).table.split("test").paths[:7]
    for label, kind in (("even", "first"), ("ringed", "second look")):
        for path in held:
            journal.label("A", path.name, file_digest(path), label, kind)
    site.receive()
    revisions = read_site_labels(site.folder).revisions
    assert revisions.blind == 7
    assert str(revisions) in site.store.index().describe(1)
