from dataclasses import replace

import pytest
import torch

from locum.common.method.head import Adapter
from locum.common.method.mmd import discrepancy, gaussian_mixture_kernel
from locum.common.method.moments import estimate_mix, mixture_moments, transport
from locum.common.method.quantizer import Quantizer
from locum.common.method.sap import adapt_head, distillation_loss
from locum.common.method.seeding import seeded
from locum.common.method.settings import SapSettings
from tests.method import toy

SHIFT = [1.8, 2.0, 0, 0, 0, 0]


@pytest.fixture(autouse=True)
def _seed():
    with seeded(0):
        yield


def adapt(head, source, earlier=(), with_adapter=True, **settings):
    features, quantizer = toy.draw(300, SHIFT)[0], Quantizer(toy.WIDTH, toy.WIDTHS)
    return adapt_head(
        features,
        head,
        quantizer,
        source,
        earlier,
        source.shares,
        SapSettings(**settings),
        with_adapter,
    )


def accuracy(head, features, labels):
    return (head(features).class_logits.argmax(dim=1) == labels).float().mean().item()


def test_a_new_adapter_is_the_identity():
    features = torch.randn(5, 8)
    assert torch.equal(Adapter(8)(features), features)


@pytest.mark.parametrize("kernel", ["adaptive", "fixed"])
def test_with_no_adapter_alignment_brings_the_sites_embeddings_nearer(kernel):
    head, source, site = toy.trained_head(), toy.draw(300)[0], toy.draw(300, SHIFT)[0]

    def distance(alignment):
        settings = {"kernel": kernel, "head_rate": 0.01, "alignment": alignment}
        adapted = adapt(head, toy.source_guides(), with_adapter=False, **settings).head
        return discrepancy(
            gaussian_mixture_kernel, adapted(source).embedding, adapted(site).embedding
        )

    assert distance(alignment=5) < distance(alignment=0) / 2


def test_adaptation_undoes_a_shift_and_keeps_the_source():
    head = toy.trained_head()
    features, labels = toy.draw(1000, SHIFT)
    result = adapt(head, toy.source_guides())
    assert accuracy(head, features, labels) < 0.7
    assert accuracy(result.head, result.adapter(features), labels) > 0.9
    assert accuracy(result.head, *toy.draw(1000)) > 0.9


def test_a_sites_guides_describe_its_features_without_the_adapter():
    guides = adapt(toy.trained_head(), toy.source_guides(), steps=20).guides
    torch.testing.assert_close(guides.means.mean(dim=0), torch.tensor(SHIFT), atol=0.2, rtol=0)


def test_guides_of_another_extractor_are_refused():
    stale = replace(toy.site_guides(SHIFT), extractor="1" * 64)
    with pytest.raises(ValueError, match="another extractor"):
        adapt(toy.trained_head(), toy.source_guides(), [stale])


def test_distillation_matches_its_formula():
    student, teacher = torch.randn(2, 7, 3)
    p, q = (teacher / 2).softmax(dim=1), (student / 2).softmax(dim=1)
    naive = 4 * (p * (p / q).log()).sum() / 7
    assert distillation_loss(student, teacher).item() == pytest.approx(naive.item(), rel=1e-4)


def test_transport_gives_features_the_moments_of_the_guides(monkeypatch):
    monkeypatch.setattr("locum.common.method.moments.RIDGE", 0)
    guides, mix = toy.source_guides(), torch.tensor([0.8, 0.2])
    features = torch.randn(500, toy.WIDTH) @ torch.randn(toy.WIDTH, toy.WIDTH) + 3
    matrix, offset = transport(features, *mixture_moments(guides, mix))
    moved, drawn = features @ matrix + offset, guides.draw_mix(200_000, mix)
    torch.testing.assert_close(moved.mean(dim=0), drawn.mean(dim=0), atol=0.02, rtol=0)
    torch.testing.assert_close(moved.T.cov(), drawn.T.cov(), atol=0.02, rtol=0)


def test_the_mix_follows_the_model_only_near_the_guides():
    guides = toy.source_guides()
    near, certain = guides.means[0].expand(10, -1), torch.zeros(10, dtype=torch.long)
    assert estimate_mix(guides, near, certain).tolist() == [1, 0]
    assert estimate_mix(guides, near + 50, certain).tolist() == [0.5, 0.5]
