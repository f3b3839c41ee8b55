"""Importing a checkpoint, held against what timm and torchvision themselves compute."""

import argparse
import os

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from torchvision import transforms

import locum as api
from locum.common.data.images import stack_images
from locum.common.data.opening import open_table
from locum.common.errors import InputError
from locum.common.method.seeding import seeded
from locum.common.model.network import BundleRunner
from tests.federation import Federation
from tests.support import locum

CLASSES = ["speckled", "even", "ringed", "irregular"]  # not sorted, as a checkpoint's need not be
PREPARED = {"size": 48, "resize": 55, "interpolation": "bicubic", "mean": (0.6, 0.5, 0.4)}
PREPARED["std"] = (0.2, 0.25, 0.3)
FLAGS = "--size 48 --resize 55 --interpolation bicubic --mean .6 .5 .4 --std .2 .25 .3".split()  # noqa: SIM905
NETWORK = "timm/test_resnet"
QUICK = {"train": {"augmentation": "none"}}


@pytest.fixture(scope="module")
def labelled(sites):
    samples = open_table(sites / "source").rows[:160]
    return [sample.path for sample in samples], [sample.label for sample in samples]


@pytest.fixture(scope="module")
def photos(labelled, tmp_path_factory):
    """Wide, tall and large JPEGs, on which a wrong resize, crop or decoding shows."""
    folder = tmp_path_factory.mktemp("photos")
    shapes = [(97, 64), (64, 111), (640, 481), (41, 40), (333, 500), (70, 71)] * 2
    for index, (path, shape) in enumerate(zip(labelled[0], shapes, strict=False)):
        Image.open(path).resize(shape).save(folder / f"{index:02}.jpg")
    return sorted(folder.iterdir())


def batch(transform, paths, mode="RGB"):
    return torch.stack([transform(Image.open(path).convert(mode)) for path in paths])


def trained(network, transform, labelled, steps=0, mode="RGB"):
    """Without steps it only learns its BatchNorm's statistics, so that its outputs vary."""
    paths, labels = (column[: 160 if steps else 32] for column in labelled)
    images, targets = batch(transform, paths, mode), torch.tensor([*map(CLASSES.index, labels)])
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(steps):
        rows = torch.randperm(len(images))[:32]
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(images[rows]), targets[rows]).backward()
        optimiser.step()
    torch.optim.swa_utils.update_bn([images], network)
    return network.eval().requires_grad_(False)


def timm_transform():
    given = {key: PREPARED[key] for key in ("interpolation", "mean", "std")}
    return timm.data.create_transform(48, crop_pct=0.87, **given)


@pytest.fixture(scope="module")
def network(labelled):
    with seeded(0):
        start = timm.create_model("test_resnet", num_classes=4)
        return trained(start, timm_transform(), labelled, steps=50)


@pytest.fixture(scope="module")
def checkpoint(network, tmp_path_factory):
    """As timm's own training script saves it, from several GPUs."""
    path = tmp_path_factory.mktemp("own") / "model_best.pth.tar"
    weights = {f"module.{name}": values for name, values in network.state_dict().items()}
    torch.save({"epoch": 3, "args": argparse.Namespace(lr=0.1), "state_dict": weights}, path)
    return path


@pytest.fixture(scope="module")
def imported(checkpoint, sites):
    out, config = checkpoint.with_name("own.safetensors"), checkpoint.with_name("quick.toml")
    config.write_text('train.augmentation = "none"')
    (classes := checkpoint.with_name("classes.txt")).write_text("\n".join(CLASSES) + "\n")
    done = locum(
        *("import", checkpoint, sites / "source", "--network", NETWORK, "--classes", classes),
        *(*FLAGS, "--trained-mix", "even=40,irregular=20,ringed=20,speckled=20"),
        *("--config", config, "--out", out),
    )
    assert all(fact in done.stdout for fact in ("55", "bicubic", "48"))
    return out


def import_weights(weights, labelled, **given):
    given = {"network": NETWORK, "classes": CLASSES, "preprocessing": PREPARED} | given
    return api.import_model(weights, *(column[:60] for column in labelled), config=QUICK, **given)


def probabilities(model, paths):
    return BundleRunner(model).run(stack_images(paths, model.manifest.form))[0]


def assert_same(found, expected):
    """In logarithms, where a saturated probability cannot hide a difference."""
    assert np.log(expected.numpy()).std(axis=0).max() > 0.01  # The images do make a difference.
    np.testing.assert_allclose(np.log(found), np.log(expected.numpy()), atol=2e-4, rtol=2e-4)


def test_the_bundle_predicts_as_the_checkpoint_does(imported, network, photos):
    expected = network(batch(timm_transform(), photos)).softmax(dim=1)
    assert_same(probabilities(api.load(imported), photos), expected)


@pytest.mark.slow
def test_a_workstation_predicts_as_the_checkpoint_does(imported, network, photos, tmp_path):
    expected = network(batch(timm_transform(), photos)).softmax(dim=1)
    locum("export", imported, "--out", tmp_path / "own.onnx")
    predictor = api.Predictor(tmp_path / "own.onnx")
    found = list(predictor.predict(photos))
    assert_same([[each.probabilities[name] for name in CLASSES] for each in found], expected)
    assert [each.prediction for each in found] == [CLASSES[i] for i in expected.argmax(dim=1)]
    assert predictor.manifest.preprocessing == "upright-rgb-framed"


def test_it_adapts_to_another_camera(imported, sites):
    cool = open_table(sites / "cool").split("train")
    adapted = api.adapt(imported, [s.path for s in cool], [s.label for s in cool])
    assert adapted.onward.manifest.sites == ("site-1",)
    comparison = api.evaluate(adapted.model, sites / "cool", split="test", source=imported)
    assert comparison.verdict == "better"
    assert comparison.candidate.balanced_accuracy.low > 70  # The labels outweigh the checkpoint.


def test_it_is_not_scored_on_the_images_of_its_guides_and_claims_to_know_no_others(imported, sites):
    found = api.evaluate(imported, sites / "source")
    assert found.images == len(open_table(sites / "source").split("test"))
    assert not found.knows_its_source


def test_it_goes_through_rounds_of_rap(imported, sites, tmp_path):
    federation, start = Federation(tmp_path, sites, imported), api.load(imported)
    coordinator = federation.coordinator
    for _ in range(2):
        federation.round()
    coordinator.state.bundle.save(tmp_path / "moved")
    moved = api.load(tmp_path / "moved").manifest
    assert moved.rap_rounds == 2
    assert moved.extractor_hash != start.manifest.extractor_hash
    assert (moved.form, moved.preprocessing) == (start.manifest.form, "upright-rgb-framed")
    assert moved.source_validation > 90
    assert moved.taught_by() == start.manifest.taught_by()


@pytest.mark.slow
def test_a_simulation_starts_from_it(imported, sites, tmp_path):
    results = api.simulate(sites / "study.toml", tmp_path, source=api.load(imported))
    assert results.mean_gain.low > 0
    assert api.load(tmp_path / "federated.safetensors").manifest.rap_rounds > 0


def test_a_mix_that_is_not_given_is_estimated_and_said(network, labelled, caplog):
    weights = network.state_dict()
    leaning = weights | {"fc.bias": weights["fc.bias"] + torch.tensor([6.0, 0, 0, 0])}
    plain, done = (import_weights(each, labelled) for each in (weights, leaning))
    assert done.estimated_mix["speckled"].value > plain.estimated_mix["speckled"].value + 20
    shares = [done.estimated_mix[name].value / 100 for name in CLASSES]
    assert done.model.manifest.calibration.prior == pytest.approx(shares, abs=1e-3)
    assert str(done.estimated_mix["speckled"]) in caplog.text
    given = import_weights(weights, labelled, trained_mix=dict.fromkeys(CLASSES, 1))
    assert given.estimated_mix is None


def test_timms_published_preprocessing_is_the_default(network, labelled, photos):
    model = import_weights(network.state_dict(), labelled, preprocessing=None).model
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    assert_same(probabilities(model, photos), network(batch(transform, photos)).softmax(dim=1))


@pytest.mark.parametrize(
    ("framing", "steps"),
    [
        ({}, [transforms.Resize((32, 32))]),
        ({"resize": 37, "stretch": True}, [transforms.Resize((37, 37)), transforms.CenterCrop(32)]),
    ],
)
def test_a_torchvision_network_with_a_new_last_layer(framing, steps, labelled, photos, tmp_path):
    transform = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(0.5, 0.2)])
    with seeded(0):
        own = torchvision.models.regnet_x_400mf()
        own.fc = nn.Sequential(nn.Dropout(), nn.Linear(400, 4))
        trained(own, transform, labelled)
    save_file(own.state_dict(), tmp_path / "weights")
    prepared = {"size": 32, "mean": 0.5, "std": 0.2, **framing}
    name = "torchvision/regnet_x_400mf"
    done = import_weights(tmp_path / "weights", labelled, network=name, preprocessing=prepared)
    assert_same(probabilities(done.model, photos), own(batch(transform, photos)).softmax(dim=1))


def test_a_grey_network_with_one_output_beside_it(labelled, photos):
    steps = [transforms.Resize((32, 32)), transforms.ToTensor(), transforms.Normalize(0.5, 0.2)]
    transform, greys = transforms.Compose(steps), [Image.open(p).convert("L") for p in photos]
    with seeded(0):
        body = timm.create_model("test_resnet", num_classes=0, in_chans=1)
        own = nn.Sequential(body, nn.Linear(body.num_features, 1))
        trained(own, transform, labelled, mode="L")
    two = labelled[0], [int(label == "even") for label in labelled[1]]
    given = {"classes": [0, 1], "preprocessing": {"size": 32, "mean": 0.5, "std": 0.2}}
    model = import_weights(own.state_dict(), two, **given).model
    assert_same(probabilities(model, greys)[:, 1:], own(batch(transform, photos, "L")).sigmoid())
    with pytest.raises(InputError, match="grey pictures"):
        import_weights(own.state_dict(), two, classes=[0, 1])


class _Trap:
    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


def test_no_code_in_a_checkpoint_is_run(network, labelled, tmp_path):
    torch.save({"state_dict": network.state_dict(), "x": _Trap(tmp_path / "ran")}, tmp_path / "a")
    torch.save(network, tmp_path / "b")
    for name in "ab":
        with pytest.raises(InputError, match="can run code"):
            import_weights(tmp_path / name, labelled)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"classes": sorted(CLASSES)}, f"out of order.*In the order {', '.join(CLASSES)},"),
        ({"classes": CLASSES[:3]}, "4 outputs, and 3 classes"),
        ({"classes": [*CLASSES[:3], "Even"]}, "named twice"),
        ({"classes": [*CLASSES[:3], "other"]}, "irregular"),
        ({"classes": dict.fromkeys(CLASSES)}, "as a list"),
        ({"network": "test_resnet"}, "with its library"),
        ({"network": "timm/hf-hub:a/b"}, "no classifier called"),
        ({"network": "timm/resnet19"}, "no classifier called"),
        ({"network": "timm/test_vit"}, "does not fit"),
        ({"network": "torchvision/squeezenet1_1"}, "does not end in one linear layer"),
        ({"network": "torchvision/resnet18", "preprocessing": None}, "does not record"),
        ({"preprocessing": {"size": 48}}, "mean: Field required"),
        ({"preprocessing": PREPARED | {"mean": (124, 116, 104)}}, "less than or equal to 1"),
        ({"preprocessing": PREPARED | {"resize": 40}}, "at least size"),
        ({"trained_mix": {"even": 1}}, "no share to 'speckled'"),
    ],
)
def test_a_wrong_description_is_refused(given, message, network, labelled):
    with pytest.raises(InputError, match=message):
        import_weights(network.state_dict(), labelled, **given)


def test_no_weight_is_passed_over(network, labelled):
    weights = network.state_dict()
    for changed, message in [
        (weights | {"hidden.weight": torch.zeros(96, 96)}, "more than one layer"),
        ({k: v for k, v in weights.items() if k != "bn1.running_var"}, "lacks 1 of"),
        ({k: v for k, v in weights.items() if not k.startswith("fc.")}, "no last layer"),
        (weights | {"fc.bias": torch.full((4,), torch.nan)}, "not finite"),
    ]:
        with pytest.raises(InputError, match=message):
            import_weights(changed, labelled)


def test_the_checkpoint_is_never_replaced(checkpoint, imported, labelled):
    before = checkpoint.read_bytes()
    with pytest.raises(InputError, match="also an input"):
        import_weights(checkpoint, labelled, out=checkpoint)
    with pytest.raises(InputError, match="another program's weights"):
        api.load(imported).save(checkpoint)
    assert checkpoint.read_bytes() == before
