"""Which labels judge a running site's models, and what its verdict owns up to."""

import pytest

from locum.client.data.identity import file_digest
from locum.client.data.labels import read_site_labels
from locum.client.store.alerts import choose_alerts
from locum.export import Predictor
from tests.client.running_site import Site


@pytest.fixture
def site(sites, bundle, tmp_path):
    return Site(tmp_path, sites, bundle)


def first(site, count):
    return dict(list(site.truth.items())[:count])


def test_random_labels_all_judge_each_model_and_the_one_in_use(site):
    site.configure(promote="manual")
    site.tabulate(first(site, 100))
    site.receive()
    held_out = len(read_site_labels(site.folder).held_out)
    assert (site.store.comparison(1).images, site.store.comparison(1).refitted) == (held_out, 0)

    site.configure(promote="manual", random_labels=True)
    site.follow()
    earlier = site.store.comparison(in_use := site.store.promote())
    assert (earlier.images, earlier.refitted) == (100, 100 - held_out)
    before = earlier.scores()

    site.tabulate(first(site, 160))
    newest = site.follow().newest
    assert newest.against == in_use
    now = site.store.comparison(newest.number).scores()
    rival = dict(zip(now["path"], now["in_use_prediction"], strict=True))
    pairs = zip(before["path"], before["prediction"], strict=True)
    assert len(rival) == 160
    assert all(rival[path] == said for path, said in pairs if said != "not classified")


def test_a_choice_outlasts_its_model_and_a_recalibration_waits_for_a_person(site):
    site.configure(promote="manual", held_out_share=0.5)
    site.tabulate(first(site, 200))
    site.receive()
    site.store.promote()
    choose_alerts(site.folder, 1, {"even": 0.6})
    carried = Predictor(site.folder.model).manifest
    assert (carried.alerts["even"].promise, bool(carried.recalibration)) == (60, True)

    site.tabulate(first(site, 220))
    assert site.store.manifest(site.follow().newest.number).alerts["even"].promise == 60
    assert site.store.index().version(1).is_behind
    assert Predictor(site.folder.model).manifest == carried
    site.store.promote(1)
    assert (
        Predictor(site.folder.model).manifest.recalibration.patients
        > carried.recalibration.patients
    )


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
