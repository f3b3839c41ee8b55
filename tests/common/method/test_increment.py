import pytest
import torch

from locum.common.method.examples import enclosing_class, odd_example
from locum.common.method.increment import Increment
from locum.common.method.labels import Labelled
from locum.common.method.projection import Projection
from tests.common.method import toy

NEW = torch.tensor([0.0, 3, 0, 0, 0, 0])


@pytest.fixture
def guides():
    torch.manual_seed(0)
    return toy.source_guides()


def examples(count):
    return NEW + 0.5 * torch.randn(count, toy.WIDTH)


def with_new_class(guides, mean):
    return guides.around(torch.cat([guides.means, mean[None]]))


def test_confident_points_need_the_margin_and_the_radius(guides):
    points = torch.stack([guides.means[0], guides.means[1], guides.means[1] + NEW])
    logits = torch.tensor([[3.0, 0], [0, 0.1], [0, 3]])
    assert Increment(guides, None, lambda _: logits).confident(points).labels.tolist() == [0]


def test_confusion_carries_the_draws_towards_the_site(guides):
    shift, projection = torch.tensor([0.0, 0, 1, 0, 0, 0]), Projection(guides)
    draws = toy.draw(500)[0]
    torch.testing.assert_close(projection(draws), draws)
    optimiser = torch.optim.Adam(projection.parameters(), 0.01)
    for _ in range(150):
        optimiser.zero_grad()
        sum(projection.terms(toy.draw(64)[0], toy.draw(64, shift)[0])).backward()
        optimiser.step()
    assert ((projection(draws) - draws).mean(dim=0) - shift).norm() < 0.7


@pytest.mark.parametrize("old_examples", [0, 10])
def test_the_increment_teaches_a_class_that_the_logits_miss(guides, old_examples, monkeypatch):
    """From the examples and the guides alone, with no negatives and no confident images."""
    monkeypatch.setattr("locum.common.method.increment._NEGATIVES", 0)
    monkeypatch.setattr("locum.common.method.guides._MARGIN", 2)
    # The rate is for features of unit length, and these logits are steeper than such would give.
    monkeypatch.setattr("locum.common.method.increment._RATE", 0.035)
    shown = Labelled(examples(5), torch.full((5,), 2))
    known = with_new_class(guides, shown.features.mean(dim=0))
    if old_examples:
        shown = Labelled(*map(torch.cat, zip(shown, toy.draw(old_examples), strict=True)))

    def logits(points):
        return torch.stack([-2 * points[:, 0], 2 * points[:, 0], 0 * points[:, 0] - 1], dim=1)

    is_new = torch.tensor([False, False, True])
    term = Increment(known, is_new, logits).learn(shown, toy.draw(200)[0])
    old, labels = toy.draw(500)
    new = examples(200)
    assert ((logits(new) + term(new)).argmax(dim=1) == 2).float().mean() > 0.9
    assert ((logits(old) + term(old)).argmax(dim=1) == labels).float().mean() > 0.93


def test_doubts_about_examples(guides):
    good, old = examples(6), toy.draw(40)[0][::2]
    known = with_new_class(guides, NEW)
    site = guides.draw_mix(500, guides.shares)
    assert odd_example(good, site) is None
    assert odd_example(torch.cat([good, -NEW[None]]), site) == 6
    assert enclosing_class(good, known, own=2) is None
    assert enclosing_class(old, known, own=2) == 0
