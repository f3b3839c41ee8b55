"""Which of a running site's models goes into use."""

import numpy as np
import pytest

from locum.client.data.identity import file_digest
from locum.export import Predictor
from tests.client.running_site import Site


@pytest.fixture
def site(sites, bundle, tmp_path):
    return Site(tmp_path, sites, bundle)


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
