"""The guard, and the report that each adaptation writes."""

import json
import shutil
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from locum import RejectedError, adapt, export_onnx, load, train
from locum.client.adapt import guard
from locum.client.adapt.reconcile import reconcile
from locum.client.data.feature_cache import encode_in_memory
from locum.client.store.adaptation import last_adaptation
from locum.client.store.models import ModelStore
from locum.common.data.folders import list_images
from locum.common.data.opening import open_table
from locum.common.errors import InputError
from locum.common.method.linear import Linear
from locum.server.study.visits import visit_request
from tests.federation import Federation
from tests.support import locum
from tests.tints import UNTRAINED


@pytest.fixture(scope="module")
def untrained(sites, tmp_path_factory):
    """To it, `write_foreign`'s pictures lie ten times as far off as the guard allows."""
    path = tmp_path_factory.mktemp("untrained") / "source.safetensors"
    train(sites / "source", config=UNTRAINED, out=path)
    return path


def write_foreign(folder, count=40):
    """Blocks of loud colour, which are like no lesion."""
    folder.mkdir(exist_ok=True)
    for index, blocks in enumerate(np.random.default_rng(0).integers(2, size=(count, 4, 4, 3))):
        image = Image.fromarray(255 * blocks.astype(np.uint8))
        image.resize((32, 32), Image.Resampling.NEAREST).save(folder / f"foreign-{index}.png")


def test_foreign_pictures_get_a_reason_a_report_and_no_bundle(untrained, tmp_path):
    write_foreign(tmp_path / "images")
    (out := tmp_path / "site.safetensors").write_bytes(earlier := untrained.read_bytes())
    done = locum("adapt", untrained, tmp_path / "images", "--out", out, status=1)
    assert out.read_bytes() == earlier
    reason = json.loads((tmp_path / "site.report.json").read_text())["rejected"]
    assert "kind" in reason
    assert "label" in reason  # the cure
    assert reason in done.stderr


def test_labels_overrule_a_refusal(untrained, sites, monkeypatch):
    bundle = load(untrained)
    monkeypatch.setattr(guard, "check_images", lambda _: "they look foreign")
    samples = open_table(sites / "warm").split("train")
    images, labels = [s.path for s in samples], [s.label for s in samples]
    done = adapt(bundle, images, labels)
    assert (done.report.rejected, done.model.manifest.adapted_to) == (None, done.report.site)
    assert done.onward.head is bundle.head
    with pytest.raises(RejectedError, match="they look foreign"):
        adapt(bundle, images)
    few = [label if place < 3 else None for place, label in enumerate(labels)]
    assert sum(adapt(bundle, images, few).model.manifest.learned_from.labels.values()) == 3


def test_copies_are_refused_whether_exact_or_not(bundle, sites, tmp_path):
    pixels = np.asarray(Image.open(list_images(sites / "source")[0]))
    with pytest.raises(InputError, match="29 copies"):
        adapt(bundle, [pixels] * 30)
    for quality in range(70, 100):
        Image.fromarray(pixels).save(tmp_path / f"{quality}.jpg", quality=quality)
    with pytest.raises(RejectedError, match="alike"):
        adapt(bundle, tmp_path)


def test_a_model_that_collapses_loses_a_class_or_diverges_is_rejected(bundle, sites):
    images = list_images(sites / "source")
    features = encode_in_memory({path: path for path in images}, bundle.extractor).values
    own, name = adapt(bundle, images).model, bundle.classes[1]

    def of_model(bias, mix=None):
        lean = Linear(0 * own.linear.weights, torch.tensor([0, bias, 0, 0]))
        return guard.check_model(bundle, replace(own, linear=own.linear + lean), features, mix)

    def of_head(bias):
        head = deepcopy(bundle.head)
        head.classifier.bias.data[1] += bias
        return guard.check_head(bundle, head)

    assert of_model(0.0) is of_head(0) is None
    assert name in of_model(1000.0)
    assert of_model(1000.0, mix=[0, 1, 0, 0]) is None
    assert of_model(torch.nan)
    assert name in of_head(-100)
    assert of_head(torch.nan)


@pytest.mark.parametrize("site", ["source", "warm", "dim"])
def test_blank_noisy_and_foreign_pictures_stand_apart_at_every_site(bundle, sites, site, tmp_path):
    predictor = export_onnx(adapt(bundle, sites / site).model, tmp_path / "model.onnx").predictor
    write_foreign(tmp_path / "foreign", 10)
    blank = [np.full((32, 32, 3), grey, np.uint8) for grey in (0, 170, 255)]
    noise = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
    odd = predictor.predict([*blank, *noise, *list_images(tmp_path / "foreign")])
    assert all(result.foreign for result in odd)
    own = list(predictor.predict(list_images(sites / site)))
    assert np.mean([result.foreign for result in own]) < 0.04


def test_an_edge_client_keeps_its_head_and_sends_nothing(sites, untrained, tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    shutil.copy(sites / "study.toml", data)
    (data / "source").symlink_to(sites / "source")
    write_foreign(data / "warm")
    federation = Federation(tmp_path, data, untrained)
    folder = federation.sites["warm"]
    reply = federation.ask("warm", visit_request(federation.coordinator))
    assert reply.head == reply.guides == reply.losses == {}
    assert reply.adaptation == "adaptation rejected"
    assert not folder.model.exists()

    write_foreign(data / "warm", 100)
    before = last_adaptation(folder)
    assert len(reconcile(folder, list_images(data / "warm")).inputs.images) == 100
    assert last_adaptation(folder).time > before.time
    assert last_adaptation(folder).rejected
    assert len(ModelStore(folder).index().versions) == 1
