import pytest
import torch
from torch.distributions import MultivariateNormal

from locum.common.method.added import AddedGuide, AddedLogits, carry, extended, pool
from locum.common.method.examples import enclosing_class, odd_example
from locum.common.method.increment import Increment, Points
from locum.common.method.projection import Projection
from locum.common.method.settings import IncrementSettings
from tests.method import toy

NEW = torch.tensor([0.0, 3, 0, 0, 0, 0])


@pytest.fixture
def guides():
    torch.manual_seed(0)
    return toy.source_guides()


def examples(count):
    return NEW + 0.5 * torch.randn(count, toy.WIDTH)


def test_the_odds_follow_the_gaussians_densities(guides):
    points, many = 2 * torch.randn(200, toy.WIDTH) + NEW / 2, AddedGuide(10**6, NEW)
    densities = MultivariateNormal(extended(guides, [many]).means, scale_tril=guides.cholesky)
    logs = 0.4 * densities.log_prob(points[:, None])
    naive = logs[:, 2] - logs[:, :2].logsumexp(dim=1) - 3.25
    assert (AddedLogits(guides, [many]).odds(points)[:, 0] - naive).norm() < 0.1 * naive.norm()


def test_the_old_classes_keep_their_logits_and_a_revoked_class_is_never_named(guides):
    logits, added = torch.randn(50, 2), [AddedGuide(5, NEW), AddedGuide(0, NEW)]
    extended_logits = AddedLogits(guides, added)(examples(50), logits)
    assert torch.equal(extended_logits[:, :2], logits)
    assert (extended_logits.argmax(dim=1) == 2).float().mean() > 0.9
    assert extended_logits.softmax(dim=1)[:, 3].max() < 1e-4


def test_pooled_guides_are_the_guide_of_all_the_images():
    rows = torch.randn(30, 4)
    pooled = pool([AddedGuide(len(part), part.mean(dim=0)) for part in rows.split(20)])
    assert pooled.count == 30
    torch.testing.assert_close(pooled.mean, rows.mean(dim=0))


def test_a_guide_follows_a_linear_change_of_the_extractor(guides):
    before, matrix = toy.draw(2000)[0], torch.eye(toy.WIDTH) + 0.2 * torch.randn(6, 6)
    carried = carry(AddedGuide(5, NEW), before, before @ matrix + 1)
    torch.testing.assert_close(carried.mean, NEW @ matrix + 1, atol=0.05, rtol=0)


def test_confident_points_need_the_margin_and_the_radius(guides):
    points = torch.stack([guides.means[0], guides.means[1], guides.means[1] + NEW])
    logits = torch.tensor([[3.0, 0], [0, 0.1], [0, 3]])
    for radius, labels in {"quantile": [0], "none": [0, 1]}.items():
        increment = Increment(
            guides, None, lambda _: logits, None, IncrementSettings(radius=radius)
        )
        assert increment.confident(points).labels.tolist() == labels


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
def test_the_increment_teaches_a_class_that_the_logits_miss(guides, old_examples):
    shown = Points(examples(5), torch.full((5,), 2))
    known = extended(guides, [AddedGuide(5, shown.features.mean(dim=0))])
    if old_examples:
        shown = Points(*map(torch.cat, zip(shown, toy.draw(old_examples), strict=True)))

    def logits(points):
        return torch.stack([-2 * points[:, 0], 2 * points[:, 0], 0 * points[:, 0] - 1], dim=1)

    is_new = torch.tensor([False, False, True])
    settings = IncrementSettings(confident=0, negatives=0)
    increment = Increment(known, is_new, logits, lambda points: points, settings)
    weights = increment.learn(shown, toy.draw(200)[0])
    old, labels = toy.draw(500)
    new = examples(200)
    assert ((logits(new) + new @ weights).argmax(dim=1) == 2).float().mean() > 0.9
    assert ((logits(old) + old @ weights).argmax(dim=1) == labels).float().mean() > 0.93


def test_doubts_about_examples(guides):
    good, old = examples(6), toy.draw(40)[0][::2]
    known = extended(guides, [AddedGuide(6, NEW)])
    assert odd_example(good, guides.centre) is None
    assert odd_example(torch.cat([good, -NEW[None]]), guides.centre) == 6
    assert enclosing_class(good, known, own=2) is None
    assert enclosing_class(old, known, own=2) == 0
