"""The split transformer, against timm's whole one with the adapters added to its weights."""

from contextlib import nullcontext
from copy import deepcopy

import pytest
import torch
from timm.models.vision_transformer import VisionTransformer

from locum.common.method import tail_training
from locum.common.method.backbones import build_extractor
from locum.common.method.seeding import seeded
from locum.common.method.settings import Architecture
from locum.common.method.vision_transformer import is_plain

SHAPE = {"img_size": 32, "patch_size": 8, "embed_dim": 24, "depth": 6, "num_heads": 3}


@pytest.fixture(params=[0, 2], ids=["no registers", "registers"])
def parts(request):
    """The whole network, an extractor on a copy of it with trained adapters, and some images."""
    with seeded(0), torch.no_grad():
        whole = VisionTransformer(**SHAPE, init_values=1, reg_tokens=request.param).eval()
        for parameter in whole.parameters():
            parameter.normal_(std=0.3)
        extractor = build_extractor(Architecture(image_size=32), deepcopy(whole), [0] * 3, [1] * 3)
        for weight in extractor.tail.trainable().values():
            weight.normal_(std=0.2)
        return whole, extractor, torch.randint(256, (5, 32, 32, 3))


def naive(whole, images):
    outputs = []
    for block in whole.blocks:
        block.register_forward_hook(lambda *call: outputs.append(whole.norm(call[2])))
    whole(images.permute(0, 3, 1, 2) / 255)
    patches = ((outputs[1] + outputs[3]) / 2)[:, whole.num_prefix_tokens :]
    places = torch.cartesian_prod(*2 * [torch.linspace(-1, 1, 4)])
    bell = (-places.square().sum(dim=1) / 0.18).exp()
    return torch.cat([outputs[5][:, 0] / 2, bell @ patches / bell.sum(), patches.mean(dim=1)], 1)


@pytest.mark.parametrize("is_training", [False, True])
def test_adapters_act_as_if_added_to_the_weights(parts, is_training):
    whole, extractor, images = parts
    for block, adapters in zip(whole.blocks[2:], extractor.tail.adapters, strict=True):
        for name, adapter in adapters.items():
            layer = getattr(block.mlp if name.startswith("fc") else block.attn, name)
            layer.weight.data += adapter.up @ adapter.down
    with torch.set_grad_enabled(is_training):
        torch.testing.assert_close(extractor(images), naive(whole, images), atol=1e-4, rtol=1e-4)


def test_a_frozen_copy_gives_the_network_s_own_features_and_shares_its_weights(parts):
    whole, extractor, images = parts
    before, frozen = extractor.hash, extractor.with_tail(extractor.tail.frozen())
    torch.testing.assert_close(frozen(images), naive(whole, images), atol=1e-4, rtol=1e-4)
    assert frozen.hash != before == extractor.hash
    assert frozen.tail.shared() == extractor.tail.shared() == (extractor.encoder.network,)
    assert extractor.with_tail(frozen.tail.copy(extractor.tail.trainable())).hash == before


def test_training_reaches_every_adapter_and_nothing_frozen(parts):
    _, extractor, images = parts
    tail, tokens = extractor.tail, extractor.encoder(images).half()
    tail(tokens).square().sum().backward()
    assert all(weight.grad.any() for weight in tail.trainable().values())
    assert all(weight.grad is None for weight in extractor.encoder.parameters())


def test_a_batch_that_is_trained_in_parts_gives_the_same_gradients(parts, monkeypatch):
    _, extractor, images = parts
    tail, tokens = extractor.tail, extractor.encoder(images)
    monkeypatch.setattr(tail_training, "_MOST_VALUES", 1)
    monkeypatch.setattr(tail_training, "reduced_precision", nullcontext)
    whole, in_parts = (
        torch.autograd.grad(encode(tokens).square().sum(), list(tail.parameters()))
        for encode in (tail, tail_training.training_features(tail))
    )
    torch.testing.assert_close(in_parts, whole, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("options", [{"qk_norm": True}, {"global_pool": "avg"}, {"depth": 4}])
def test_a_transformer_that_computes_otherwise_is_not_split(options):
    assert not is_plain(VisionTransformer(**SHAPE | options))
