"""Networks of timm and Hugging Face, against their own libraries' outputs for the same picture."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

import locum as api
from locum.common.data.images import stack_images
from locum.common.data.opening import open_table
from locum.common.errors import InputError
from locum.common.method.backbones import BackboneError, build_network
from locum.common.method.encoder import Encoder
from locum.common.method.seeding import seeded
from locum.common.method.settings import Architecture
from locum.common.method.vision_transformer import BlockTail
from locum.common.study import Recipe
from locum.server.training.pretrained import initial_extractor

TINY = {"hidden_size": 24, "num_hidden_layers": 5, "num_attention_heads": 3, "patch_size": 8}
CROP = {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}


def saved(kind, folder):
    """A small network with random weights, in a folder as `save_pretrained` leaves it."""
    t = transformers
    with seeded(0):
        if kind == "vit":
            config = t.ViTConfig(**TINY, image_size=32, intermediate_size=40, initializer_range=0.3)
            parts = t.ViTForImageClassification(config), t.ViTImageProcessor(size=32)
        elif kind == "dinov2":
            config = t.Dinov2Config(**TINY, image_size=80, initializer_range=0.3)
            parts = t.Dinov2Model(config), t.BitImageProcessor(**CROP)
        elif kind == "clip":
            text = {"hidden_size": 16, "num_hidden_layers": 1, "vocab_size": 9}
            config = t.CLIPConfig(vision_config=TINY | {"image_size": 32}, text_config=text)
            parts = t.CLIPModel(config), t.CLIPImageProcessor(**CROP)
        else:
            config = t.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
            processor = t.ConvNextImageProcessor(size={"shortest_edge": 48})
            parts = t.ResNetForImageClassification(config), processor
    parts[0].save_pretrained(folder, max_shard_size="30KB" if kind == "dinov2" else "1GB")
    parts[1].save_pretrained(folder)
    return folder


def photo():
    noise = np.random.default_rng(1).integers(256, size=(9, 12, 3), dtype=np.uint8)
    return Image.fromarray(noise).resize((600, 450), Image.Resampling.BICUBIC)


@torch.no_grad()
def ours(name):
    """The pooled output. A transformer's is its class token, which Locum halves."""
    extractor = initial_extractor(Recipe(model={"backbone": str(name)}))
    [found] = extractor(torch.from_numpy(stack_images([photo()], extractor.encoder.form)))
    return 2 * found.chunk(3)[0] if isinstance(extractor.tail, BlockTail) else found


@torch.no_grad()
def by_transformers(name):
    model = transformers.AutoModel.from_pretrained(name).eval()
    model = getattr(model, "vision_model", model)
    output = model(
        **transformers.AutoImageProcessor.from_pretrained(name)(photo(), return_tensors="pt")
    )
    is_vit = model.config.model_type == "vit"
    return (output.last_hidden_state[:, 0] if is_vit else output.pooler_output).flatten()


@torch.no_grad()
def by_timm(network):
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    return network.eval().forward_head(network.forward_features(prepare(photo())[None]), True)[0]


def assert_alike(found, expected):
    """The two libraries round a scaled picture's pixels differently."""
    assert (found - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("kind", ["vit", "dinov2", "clip", "resnet"])
def test_a_folder_of_transformers_gives_the_library_s_own_output(kind, tmp_path):
    assert_alike(ours(saved(kind, tmp_path)), by_transformers(tmp_path))


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_a_folder_of_timm_gives_the_library_s_own_output(name, tmp_path):
    with seeded(0):
        network = timm.create_model(name)
    timm.models._hub.save_for_hf(network, tmp_path, safe_serialization=name == "test_vit")
    found, expected = ours(tmp_path), by_timm(network)
    assert_alike(found, expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "facebook/dinov2-base",
        "google/vit-base-patch16-224",
        "microsoft/resnet-50",
        "timm/resnet50.a1_in1k",
    ],
)
def test_a_published_network_gives_its_library_s_own_output(name):
    if name.startswith("timm/"):
        assert_alike(ours(name), by_timm(timm.create_model(name[5:], pretrained=True)))
    else:
        assert_alike(ours(name), by_transformers(name))


@pytest.mark.parametrize("kind", ["dinov2", pytest.param("resnet", marks=pytest.mark.slow)])
def test_a_model_needs_nothing_of_its_encoder_s_folder(kind, sites, tmp_path):
    folder, paths = saved(kind, tmp_path / "mine"), open_table(sites / "warm").paths[:5]
    (tmp_path / "settings.toml").write_text(
        'model.backbone = "mine"\ntrain = { steps = 4, augmentation = "none" }'
    )
    api.train(sites / "source", config=tmp_path / "settings.toml", out=tmp_path / "source")
    shutil.rmtree(folder)
    model = api.load(tmp_path / "source")
    assert model.manifest.model.backbone == "mine"
    assert tmp_path.name not in model.manifest.model_dump_json()
    predictor = api.export_onnx(model, tmp_path / "model.onnx").predictor
    expected = predictor.run(stack_images(paths, predictor.manifest.form)).probabilities
    seen = torch.from_numpy(api.features(tmp_path / "source", paths))
    assert model.probabilities(seen).numpy() == pytest.approx(expected, abs=0.01)


def test_code_in_a_folder_is_never_run(tmp_path):
    saved("resnet", tmp_path)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for name, kind in [("config", "AutoModel"), ("preprocessor_config", "AutoImageProcessor")]:
        path = tmp_path / f"{name}.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"auto_map": {kind: "own.Own"}}))
    assert len(ours(tmp_path)) == 32
    (tmp_path / "config.json").write_text(
        '{"model_type": "own", "auto_map": {"AutoModel": "own.A"}}'
    )
    with pytest.raises(InputError, match="no code from a hub"):
        ours(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", ["bert", "detr", "timm_backbone"])
def test_a_bundle_can_name_only_a_network_of_one_image(kind):
    with pytest.raises(BackboneError, match="one image alone"):
        build_network(Architecture(definition={"library": "transformers", "name": kind}))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", "[1", "not a table in JSON"),
        ("model.safetensors", None, "has no model.safetensors"),
        ("model.safetensors", "{}", "damaged"),
        (
            "preprocessor_config.json",
            '{"image_processor_type": "MobileViTImageProcessor"}',
            "follow",
        ),
    ],
)
def test_a_faulty_folder_is_named(name, content, cause, tmp_path):
    path = saved("resnet", tmp_path) / name
    path.write_text(content) if content else path.unlink()
    with pytest.raises(InputError, match=cause):
        ours(tmp_path)


def test_features_come_in_order_and_leave_no_gap(source_bundle, sites, tmp_path):
    first, second = open_table(sites / "warm").paths[:2]
    rows = api.features(source_bundle, [first, np.asarray(Image.open(second)), first])
    assert np.array_equal(rows[0], rows[2])
    assert rows[1] == pytest.approx(api.features(source_bundle, [Image.open(second)])[0], abs=1e-2)
    with pytest.raises(api.LocumError, match=r"gone\.png"):
        api.features(source_bundle, [first, tmp_path / "gone.png"])


def test_a_run_with_other_settings_puts_no_image_through_the_encoder(sites, tmp_path, monkeypatch):
    table, passes, encode = open_table(sites / "source").at(range(40)), [], Encoder.forward
    model = {"backbone": str(saved("dinov2", tmp_path / "network"))}
    monkeypatch.setattr(Encoder, "forward", lambda e, x: passes.append(x.any()) or encode(e, x))
    for seed, is_needed in [(1, True), (2, False)]:
        passes.clear()
        config = {"seed": seed, "model": model, "train": {"steps": seed, "augmentation": "strong"}}
        api.train(table.paths, table.labels, config=config, cache=tmp_path / "cache")
        assert any(passes) == is_needed
