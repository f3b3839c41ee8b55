"""How a new class reaches the pool, from sites that demand secure sums and from others."""

import pytest
import torch

from locum.client.federation.answers import answer
from locum.common.data.opening import open_table
from locum.common.model.loading import load_bundle
from locum.common.protocol.messages import encode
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
    study = hospitals("abc", federation={"new_classes": ["Dark spots"]})
    show(study, "a", "Dark spots", 0, secure=True)
    show(study, "b", "darkspots", 10, secure=True)
    show(study, "c", "Rarity", 20, secure=True)
    study.run()
    assert (study.batches, study.replies("mask")) == ([], [])
    assert not any("Rarity" in encode(reply)[0] for _, _, reply in study.sent)

    show(study, "c", "dark spots", 20)
    study.run()
    assert study.batches == [("abc", "pooled")]
    assert {n: count for n, (count, _) in study.state.bundle.pooled_classes().items()} == {
        "Dark spots": 30
    }
    assert not study.state.history.offers
    own = load_bundle(study.sites["b"].adapted).manifest
    assert (own.classes[-1], own.learned_from.pool_labels) == ("Dark spots", 20)


def test_a_class_leaves_once_approved_and_never_again_from_the_same_patients(hospitals, show):
    study = hospitals("ab")
    show(study, "a", "spots", 0, 12)
    study.run()
    assert (study.state.history.offers, study.batches) == ({"a": {"spots": 12}}, [])
    assert not any(reply.offers or reply.unmasked for _, reply in study.replies("round_request"))
    locum("server", "approve", "Spots", "--dir", study.server.root)
    study.run()
    count, before = study.state.bundle.pooled_classes()["spots"]
    own = load_bundle(study.sites["a"].adapted)
    assert (count, own.manifest.learned_from.pool_labels) == (12, 0)
    torch.testing.assert_close(before, own.own_classes()["spots"][1], atol=1e-4, rtol=1e-4)
    assert load_bundle(study.sites["b"].adapted).classes[-1] == "spots"
    assert not study.state.history.batches[0].secure  # No other site's values hide it.

    # The difference between two means would be the features of the example that went or came.
    unmasked = {"masked": (), "settled": tuple(study.state.history.parts_of("a"))}
    request = study.last_round_request().model_copy(update=unmasked)
    for start, count in ((1, 11), (0, 21)):
        show(study, "a", "spots", start, count)
        assert not answer(study.sites["a"], request).unmasked
    show(study, "a", "spots", 0, 22)
    study.run()
    assert [batch.images for batch in study.state.history.batches] == [12, 10]
