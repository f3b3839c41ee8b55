"""Checkpoints as training scripts leave them. Each must give the logits of the network in it."""

import datetime
from copy import deepcopy

import numpy as np
import pytest
import timm
import torch
import torchvision
from torch import nn

from locum.common.errors import InputError
from locum.common.method.imported import build_parted
from locum.common.method.seeding import seeded
from locum.server.training.foreign_weights import read_weights, unwrap
from locum.server.training.weight_matching import MisfitError, load_into

WIDTH = 96


def resnet(seed, classes=4):
    with seeded(seed):
        return timm.create_model("test_resnet", num_classes=classes).eval()


def under(prefix, module):
    return {prefix + name: values for name, values in module.state_dict().items()}


def assert_holds(checkpoint, expected, library="timm", name="test_resnet"):
    network, images = build_parted(library, name, 32), torch.randn(2, 3, 32, 32)
    last = load_into(network, unwrap(checkpoint, "it"), 4, may_be_grey=False)
    with torch.no_grad():
        torch.testing.assert_close(last(network.body(images)), expected(images))


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("flat", [True, False])
def test_numpy_values_are_passed_over(zipped, flat, tmp_path):
    own = resnet(0)
    extras = {"auc": np.mean([0.9]), "counts": {np.int64(1): np.eye(2)}, "none": np.zeros(0)}
    extras |= {"names": np.array(["a", None]), "random": np.random.RandomState(0).get_state()}
    content = extras | (own.state_dict() if flat else {"model": own.state_dict()})
    torch.save(content, tmp_path / "a", _use_new_zipfile_serialization=zipped)
    assert_holds(read_weights(tmp_path / "a"), own)
    if not zipped:  # as NumPy 1 named its functions
        older = (tmp_path / "a").read_bytes().replace(b"numpy._core.", b"numpy.core.")
        (tmp_path / "a").write_bytes(older)
        assert_holds(read_weights(tmp_path / "a"), own)


@pytest.mark.parametrize("zipped", [True, False])
def test_any_other_object_is_named_even_inside_an_array(zipped, tmp_path):
    content = {"model": resnet(0).state_dict(), "when": np.array([datetime.date(2020, 1, 1)])}
    torch.save(content, tmp_path / "a", _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match=r"datetime\.date"):
        read_weights(tmp_path / "a")


@pytest.mark.parametrize("prefix", ["", "model."])
@pytest.mark.parametrize(
    "extras",
    [
        {"ce.weight": torch.ones(4)},
        {"objective.bce.pos_weight": torch.ones(4), "focal.gamma": torch.tensor(2.0)},
        {"class_weights": torch.ones(4), "centre.centres": torch.ones(4, WIDTH)},
    ],
)
def test_a_loss_is_passed_over_and_named(prefix, extras, caplog):
    assert_holds({"state_dict": extras | under(prefix, own := resnet(0))}, own)
    assert all(name in caplog.text for name in extras)


@pytest.mark.parametrize(
    "extras",
    [
        under("norm.", nn.BatchNorm1d(WIDTH)),
        under("norm.", nn.RMSNorm(WIDTH)),
        under("scaling.", nn.BatchNorm1d(4)),
        under("attention.", nn.Linear(WIDTH, 1)),
        under("model.fc.", nn.Linear(WIDTH, WIDTH)),
        under("model.fc.", nn.Linear(WIDTH, 4)),
        {"model.global_pool.p": torch.ones(1)},
    ],
)
def test_what_may_change_a_prediction_is_refused_and_named(extras):
    weights = under("model.", resnet(0, classes=0)) | under("head.", nn.Linear(WIDTH, 4)) | extras
    with pytest.raises(MisfitError, match=next(iter(extras))):
        load_into(build_parted("timm", "test_resnet", 32), weights, 4, False)


def test_the_averaged_copy_is_taken(caplog):
    plain, averaged = resnet(0), resnet(1)
    for checkpoint in (
        {"state_dict": plain.state_dict(), "state_dict_ema": averaged.state_dict()},
        {"model": plain.state_dict(), "model_ema": under("module.", averaged)},
        {"state_dict": under("model.", plain) | under("model_ema.module.", averaged)},
        under("ema.online_model.", plain) | under("ema.ema_model.", averaged),
    ):
        caplog.clear()
        assert_holds(checkpoint, averaged)
        assert "averaged" in caplog.text


def test_an_averaged_copy_that_is_not_whole_is_left(caplog):
    plain = resnet(0)
    assert_holds({"model": plain.state_dict(), "model_ema": None}, plain)
    assert not caplog.text
    assert_holds({"model": plain.state_dict(), "ema": dict(resnet(1).named_parameters())}, plain)
    assert "plain" in caplog.text


def test_an_ensemble_is_refused():
    with pytest.raises(MisfitError, match=r"'a\.' and 'b\.'"):
        assert_holds(under("a.", resnet(0)) | under("b.", resnet(1)), resnet(0))


def test_numbered_layers_and_an_old_head():
    whole, head = resnet(0, classes=1000), nn.Linear(WIDTH, 4)
    layers = nn.Sequential(*list(whole.children())[:-1])
    expected = nn.Sequential(*layers, head)
    assert_holds(expected.state_dict(), expected)
    for body in (
        under("features.", layers),
        under("backbone.", whole),
        under("backbone.", whole) | under("features.", layers),
    ):
        assert_holds(body | under("classifier.", head), expected)


def test_wrappers_inside_a_name():
    wrapped = deepcopy(own := resnet(0))
    wrapped.layer1, wrapped.fc = nn.DataParallel(wrapped.layer1), nn.DataParallel(wrapped.fc)
    assert_holds(under("net._orig_mod.module.", wrapped), own)


def test_densenet_as_it_was_named_until_2018():
    own, old = torchvision.models.densenet121(num_classes=4).eval(), {}
    for name, values in own.state_dict().items():
        for part in ("norm1", "norm2", "conv1", "conv2"):
            name = name.replace(f".{part}.", f".{part[:4]}.{part[4]}.")
        old[f"module.densenet121.{name}"] = values
    assert_holds(old, own, "torchvision", "densenet121")
    alone = under("backbone.", own.features) | under("head.", own.classifier)
    assert_holds(alone, own, "torchvision", "densenet121")
