"""How far a round moves the tail, at a site and at the server."""

import pytest
import torch
from torch.nn.utils import parameters_to_vector

from locum.common.method.rap import RapTask, share_of_rate
from locum.common.method.seeding import seeded
from locum.common.method.settings import RapSettings, SapSettings
from locum.common.method.tail_training import BATCH_SIZE, norm
from locum.common.protocol.summands import Update, update_of_words, update_words
from locum.server.study.aggregation import apply_update, learn_source
from locum.server.training.views import Views
from tests.common.method import toy


def test_a_site_steps_further_the_more_it_differs_from_the_source():
    with seeded(0):
        head, guides = toy.trained_head(), toy.source_guides()
        task = RapTask(head, guides, [], torch.arange(256) % 2, SapSettings(), RapSettings())
        shifts = ([shift, 0, 0, 0, 0, 0] for shift in (0.0, 0.4, 3.0))
        alike, near, far = (share_of_rate(toy.draw(256, shift)[0], task) for shift in shifts)
    assert 0 < alike < 0.05
    assert 3 * alike < near < far == 1


def random_views(model, labels):
    side = model.manifest.model.image_size
    with seeded(0), torch.no_grad():
        images = torch.randint(256, (len(labels), side, side, 3), dtype=torch.uint8)
        return Views(model.extractor.encoder(images), labels, len(labels))


def moved_by_server(model, views, length):
    after = apply_update(model, Update.zero(model))
    with seeded(0):
        losses = learn_source(after, views, RapSettings(), length)
    old, new = (each.extractor.tail.trainable() for each in (model, after))
    return norm({name: new[name] - old[name] for name in old}), losses


def test_the_server_moves_the_tail_no_further_than_the_sites_did(bundle):
    views = random_views(bundle, torch.arange(64) % len(bundle.classes))
    free, _ = moved_by_server(bundle, views, 1e6)
    assert free > 0
    for length in (0, free / 4):
        assert moved_by_server(bundle, views, length)[0] == pytest.approx(length, rel=1e-2)
    assert moved_by_server(bundle, views, 2 * free)[0] == pytest.approx(free)


def test_the_server_sees_an_image_about_once_however_rare_its_class(bundle, monkeypatch):
    """Or the tail would learn the few images of that class by heart."""
    labels = (torch.arange(5 * BATCH_SIZE) < 4).long()
    seen, cross_entropy = [], torch.nn.functional.cross_entropy

    def note_labels(logits, answers, **options):
        seen.append(answers)
        return cross_entropy(logits, answers, **options)

    monkeypatch.setattr(torch.nn.functional, "cross_entropy", note_labels)
    _, losses = moved_by_server(bundle, random_views(bundle, labels), 1)
    assert len(losses) == 5
    assert 0 < torch.cat(seen).float().mean() < 0.1


def test_sites_that_hardly_move_still_hide_the_one_that_does(bundle):
    with seeded(0):
        zero = Update.zero(bundle)
        changes = [
            {name: scale * torch.randn_like(part) for name, part in zero.direction.items()}
            for scale in (1e-3, 1e-5, 1e-5)
        ]
    words = [update_words(Update.of(bundle, each, zero.gradient), bundle) for each in changes]
    alone, mean = update_of_words(words[0], bundle), update_of_words(sum(words), bundle, 3)
    torch.testing.assert_close(alone.change(bundle), changes[0], atol=1e-6, rtol=1e-3)
    seen, own = (parameters_to_vector(c.values()) for c in (mean.change(bundle), changes[0]))
    assert torch.cosine_similarity(seen, own, dim=0) == pytest.approx(3**-0.5, abs=0.05)
    assert mean.size["tail"] == pytest.approx(1.02 / 3 * alone.size["tail"], rel=0.01)
