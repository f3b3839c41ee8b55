import pytest
import torch
from torch.nn import functional

from locum.common.method.head import Head
from locum.common.method.mmd import AdaptiveKernel
from locum.common.method.quantizer import Quantizer, drift_penalty
from locum.common.method.rap import (
    Episode,
    RapTask,
    local_update,
    sap_steps,
    step_quantizer,
    upper_bound,
)
from locum.common.method.sap import SapObjective
from locum.common.method.seeding import seeded
from locum.common.method.settings import RapSettings, SapSettings
from tests.common.method import toy

FIRST = [0, 3.0, 0, 0, 0, 0]
SECOND = [1.5, 1.5, 2.0, 0, 0, 0]


@pytest.fixture
def _double_precision():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def second_sites_task(sap, rap):
    """The head has been to the first site, whose guides the inner steps do not see."""
    source, earlier = toy.source_guides(), [toy.site_guides(FIRST)]
    guesses = torch.arange(400) % 2
    return RapTask(toy.trained_head(FIRST), source, earlier, guesses, sap, rap)


def test_the_penalty_matches_a_naive_sum():
    with seeded(0):
        now, before = (Head(toy.WIDTH, toy.WIDTHS, 2)(torch.randn(5, toy.WIDTH)) for _ in range(2))
        weights = [torch.rand(5, width).softmax(dim=1) for width in toy.WIDTHS]
    naive = sum(
        w[j, unit] * (a[j, unit] - b[j, unit]) ** 2 / (b**2).mean() / 5
        for w, a, b in zip(weights, now.layers, before.layers, strict=True)
        for j in range(5)
        for unit in range(w.shape[1])
    )
    assert drift_penalty(weights, now, before).item() == pytest.approx(naive.item(), rel=1e-4)


@pytest.mark.usefixtures("_double_precision")
def test_the_gradient_through_the_sap_steps_matches_finite_differences():
    with seeded(0):
        task = second_sites_task(SapSettings(), RapSettings())
        episode = Episode.draw(toy.draw(400, SECOND)[0], task)
        quantizer = Quantizer(toy.WIDTH, toy.WIDTHS)
        objective = SapObjective(task.head, quantizer, AdaptiveKernel(toy.WIDTHS[-1]))
        stage = torch.eye(toy.WIDTH).requires_grad_()
        directions = {p: torch.randn_like(p) for p in (*quantizer.parameters(), stage)}

    def bound():
        features = episode.activations @ stage
        weights = sap_steps(objective, features.chunk(2)[0], episode, task)
        return sum(upper_bound(weights, features, episode, task))

    gradients = torch.autograd.grad(bound(), list(directions))
    for (parameter, direction), gradient in zip(directions.items(), gradients, strict=True):
        step = 1e-7 if parameter is stage else 1e-4
        parameter.data += step * direction
        above = bound().item()
        parameter.data -= 2 * step * direction
        below = bound().item()
        parameter.data += step * direction
        slope = (gradient * direction).sum().item()
        assert abs(slope) > 1e-9
        assert slope == pytest.approx((above - below) / (2 * step), rel=1e-3)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_the_learned_quantizer_forgets_less_than_uniform_or_misled_weights(seed, monkeypatch):
    """The second site's SAP steps replay nothing of the first, so only D_Q protects it.

    Any uneven weights may happen to forget less, so the same steps uphill must forget more.
    """
    monkeypatch.setattr("locum.common.method.rap._INNER_STEPS", 8)
    monkeypatch.setattr("locum.common.method.rap._INNER_RATE", 0.05)
    monkeypatch.setattr(
        "locum.common.method.sap.SapTerms.total",
        lambda terms, _: terms.replay + 5 * terms.alignment + 2 * terms.quantizer,
    )
    uniform, learned, misled = (Quantizer(toy.WIDTH, toy.WIDTHS) for _ in range(3))

    def visit_second_site(quantizer):
        stage = {"shift": torch.zeros(toy.WIDTH, requires_grad=True)}
        return local_update(second, stage["shift"].add, stage, quantizer, task, rate=0)

    def loss_at_first_site(head):
        return functional.cross_entropy(head(first).logits, labels).item()

    def forgetting(quantizer):
        with seeded(seed, 1):
            losses = [loss_at_first_site(visit_second_site(quantizer).head) for _ in range(4)]
        return sum(losses) / 4 - loss_at_first_site(task.head)

    with seeded(seed):
        task = second_sites_task(SapSettings(kernel="fixed"), RapSettings(local_steps=1))
        second, _ = toy.draw(400, SECOND)
        for _ in range(15):
            gradient = visit_second_site(learned).quantizer
            step_quantizer(learned, gradient, length=1.0)
            step_quantizer(misled, gradient, length=-1.0)
        first, labels = toy.draw(2000, FIRST)
    assert 0 < forgetting(learned) < 0.95 * forgetting(uniform)
    assert forgetting(misled) > forgetting(uniform)
