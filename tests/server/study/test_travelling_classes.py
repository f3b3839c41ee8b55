"""How a new class reaches the pool, from sites that demand secure sums and from others."""

import pytest
import torch

from locum.client.adapt.reconcile import reconcile
from locum.client.data import image_folder
from locum.client.federation.news import News
from locum.common.data.opening import open_table
from locum.common.model.loading import load_bundle
from locum.common.protocol.messages import encode
from tests.hospitals import Killed
from tests.support import locum


@pytest.fixture
def show(sites):
    """The tiny source knows every kind of lesion, so another camera's stand in for a new class."""
    images = [sample.path for sample in open_table(sites / "dim").rows[120:]]

    def give(study, site, name, start, count=10, **policy):
        listing = study.sites[site].root / "examples.txt"
        listing.write_text("\n".join(map(str, images[start : start + count])))
        study.configure(site, policy, new_classes={name: listing})

    return give


@pytest.mark.slow
def test_a_secure_site_adds_a_class_only_with_two_others_that_have_it(hospitals, show):
    study = hospitals("abc", federation={"new_classes": ["Dark spots"], "pool_tolerance": 1})
    show(study, "a", "Dark spots", 0, secure=True)
    show(study, "b", "darkspots", 10, secure=True)
    show(study, "c", "Rarity", 20, secure=True)
    study.run()
    assert (study.batches, study.replies("mask")) == ([], [])
    assert not any("Rarity" in encode(reply)[0] for _, _, reply in study.sent)

    show(study, "c", "dark spots", 20)
    study.run(stop_before=None)
    assert study.batches == [("abc", "pooled")]
    assert {n: count for n, (count, _) in study.state.bundle.pooled_classes().items()} == {
        "Dark spots": 30
    }
    assert all(reply.classes is None for _, reply in study.replies("visit_request"))
    own = load_bundle(study.sites["b"].adapted).manifest
    assert (own.classes[-1], own.learned_from.pool_labels) == ("Dark spots", 20)


@pytest.mark.slow
def test_corrected_examples_travel_even_if_the_server_dies_at_their_visit(hospitals, show):
    study = hospitals("a")
    show(study, "a", "spots", 0)
    study.run(stop_before=None)
    locum("server", "approve", "spots", "--dir", study.server.root)
    study.run(stop_before=None)
    count, before = study.state.bundle.pooled_classes()["spots"]
    own = load_bundle(study.sites["a"].adapted).manifest.learned_from
    assert (count, own.pool_labels, len(study.replies("visit_request"))) == (10, 0, 2)

    news = News(study.sites["a"])
    show(study, "a", "spots", 5)
    reconcile(study.sites["a"], list(image_folder.scan(study.sites["a"])))
    assert news.take()

    def kill_once(site, request, reply):
        if request.kind == "visit_request" and request.visit == 3 and not killed:
            killed.append(site)
            raise Killed
        return reply

    killed, study.after_answer = [], kill_once
    assert study.run(stop_before=None) == 1
    count, after = study.state.bundle.pooled_classes()["spots"]
    expected = load_bundle(study.sites["a"].adapted).own_classes()["spots"][1]
    assert count == 10
    assert not torch.allclose(after, before, atol=1e-3)
    torch.testing.assert_close(after, expected, atol=1e-4, rtol=1e-4)
