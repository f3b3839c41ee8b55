from dataclasses import replace

import pytest
import torch

from locum.common.method.mmd import discrepancy, gaussian_mixture_kernel
from locum.common.method.quantizer import Quantizer
from locum.common.method.sap import SapTerms, adapt_head, distillation_loss, fit_site_guides
from locum.common.method.seeding import seeded
from locum.common.method.settings import SapSettings
from tests.common.method import toy

SHIFT = [1.8, 2.0, 0, 0, 0, 0]


@pytest.fixture(autouse=True)
def _seed():
    with seeded(0):
        yield


def adapt(head, source, earlier=(), **settings):
    features, quantizer = toy.draw(300, SHIFT)[0], Quantizer(toy.WIDTH, toy.WIDTHS)
    settings = SapSettings(**settings)
    return adapt_head(features, head, quantizer, source, earlier, source.shares, settings)


def accuracy(head, features, labels):
    return (head(features).class_logits.argmax(dim=1) == labels).float().mean().item()


@pytest.mark.parametrize("kernel", ["adaptive", "fixed"])
def test_alignment_brings_the_sites_embeddings_nearer(kernel, monkeypatch):
    head, source, site = toy.trained_head(), toy.draw(300)[0], toy.draw(300, SHIFT)[0]
    total = SapTerms.total

    def distance(weight):
        def weighted(terms, settings):
            return total(terms._replace(alignment=weight * terms.alignment), settings)

        monkeypatch.setattr(SapTerms, "total", weighted)
        adapted = adapt(head, toy.source_guides(), kernel=kernel, head_rate=0.01, steps=100).head
        assert accuracy(adapted, *toy.draw(1000)) > 0.9
        embeddings = adapted(source).embedding, adapted(site).embedding
        return discrepancy(gaussian_mixture_kernel, *embeddings)

    assert distance(weight=5) < distance(weight=0) / 2


def test_a_sites_guides_lie_where_its_features_do():
    offset, head, source = torch.eye(toy.WIDTH)[-1] / 2, toy.trained_head(), toy.source_guides()
    guides = fit_site_guides(toy.draw(3000)[0] + offset, head, source, SapSettings())
    torch.testing.assert_close(guides.means, source.means + offset, atol=0.2, rtol=0)


def test_guides_of_another_extractor_are_refused():
    stale = replace(toy.site_guides(SHIFT), extractor="1" * 64)
    with pytest.raises(ValueError, match="another extractor"):
        adapt(toy.trained_head(), toy.source_guides(), [stale])


def test_distillation_matches_its_formula():
    student, teacher = torch.randn(2, 7, 3)
    p, q = (teacher / 2).softmax(dim=1), (student / 2).softmax(dim=1)
    naive = 4 * (p * (p / q).log()).sum() / 7
    assert distillation_loss(student, teacher).item() == pytest.approx(naive.item(), rel=1e-4)
