"""A site stores its encoder once, and what leaves its folder is whole."""

import shutil

import numpy as np
import pytest
import timm
import torch

import locum as api
from locum.client.folder import SiteFolder
from locum.client.store.models import ModelStore
from locum.common.method.seeding import seeded
from locum.common.model.shared import SharedModel
from locum.export import Predictor
from locum.export.writing.onnx_file import export_onnx

IMAGES = np.random.default_rng(0).integers(256, size=(40, 4, 4, 3), dtype=np.uint8)
IMAGES = IMAGES.repeat(8, axis=1).repeat(8, axis=2)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("network")
    options = {"embed_dim": 256, "depth": 6, "num_heads": 2, "patch_size": 16}
    with seeded(0):
        network = timm.create_model("test_vit", **options)
    timm.models._hub.save_for_hf(network, folder, model_args=options, safe_serialization=True)
    settings = {"backbone": str(folder), "image_size": 32, "features": ["class"]}
    config = {
        "model": settings | {"bottleneck": [8, 8, 8]},
        "train": {"steps": 2, "augmentation": "none"},
    }
    return api.train(IMAGES, ["a", "b"] * 20, config=config).model


def after_a_round(model, number):
    with seeded(number):
        weights = {n: torch.randn_like(w) / 50 for n, w in model.extractor.tail.trainable().items()}
    extractor = model.extractor.with_tail(model.extractor.tail.copy(weights))
    guides = model.guides._changed(extractor=extractor.hash)
    manifest = model.manifest.described(extractor_hash=extractor.hash)
    return SharedModel(manifest, extractor, model.head, model.quantizer, guides, model.linear)


def test_models_with_different_tails_share_one_encoder(model, tmp_path):
    folder = SiteFolder(tmp_path / "site")
    folder.root.mkdir()
    folder.store.create()
    store, answers = ModelStore(folder), {}
    for number in range(1, 5):
        version = after_a_round(model, number)
        version.store(folder.received, folder.weights)
        store.add(lambda path, version=version: export_onnx(version, path), weights=str(number))
        store.promote(number)
        answers[number] = Predictor(folder.model).run(IMAGES[:2]).distances.tolist()
    encoder = sum(w.nbytes for w in model.extractor.encoder.state_dict().values())
    assert sum(f.stat().st_size for f in folder.root.rglob("*") if f.is_file()) < 2.4 * encoder
    assert len(set(map(tuple, answers.values()))) == 4
    assert answers == {n: store.open(n).run(IMAGES[:2]).distances.tolist() for n in answers}

    max(folder.weights.iterdir(), key=lambda part: part.stat().st_size).write_text("damaged")
    store.repair()
    store.rollback()
    api.load(folder.received).save(tmp_path / "bundle")
    shutil.move(folder.model, tmp_path / "model.onnx")
    shutil.rmtree(folder.root)
    assert Predictor(tmp_path / "model.onnx").run(IMAGES[:2]).distances.tolist() == answers[3]
    assert api.load(tmp_path / "bundle").extractor.hash == version.extractor.hash
