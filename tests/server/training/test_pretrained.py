"""Backbones by name. The two that Locum recommends come with their published weights."""

import json
import re
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from locum.common.config import override
from locum.common.errors import InputError
from locum.common.study import Recipe
from locum.export import Predictor
from locum.server.training.pretrained import initial_extractor
from locum.simulations.synthetic import CAMERAS, write_site
from tests.support import locum


def balanced_accuracy(model, data):
    return json.loads(locum("evaluate", model, data, "--json").stdout)["balanced_accuracy"]


@pytest.mark.parametrize(
    ("backbone", "flags"),
    [
        ("facebook/dinov2-small", "--image-size 56 --steps 100 --augmentation none"),
        ("resnet18", "--backbone resnet18 --image-size 32 --steps 8"),
    ],
    ids=["default", "resnet18"],
)
def test_a_pretrained_backbone_trains_adapts_and_exports(backbone, flags, tmp_path):
    """Small images and few steps keep it to seconds. Guessing would score 25."""
    for seed, (name, images) in enumerate({"source": 120, "warm": 48}.items()):
        write_site(tmp_path / name, CAMERAS[name], images, np.random.default_rng(seed))
    for command in (
        f"train source {flags} --out source.safetensors",
        "adapt source.safetensors warm --no-cache --out own.safetensors",
        "export own.safetensors --out model.onnx",
    ):
        locum(*command.split(), cwd=tmp_path)
    assert Predictor(tmp_path / "model.onnx").manifest.model.backbone == backbone
    assert balanced_accuracy(tmp_path / "model.onnx", tmp_path / "warm") > 55


def test_another_network_s_weights_name_the_setting_to_change(tmp_path):
    save_file({"conv1.weight": torch.zeros(64, 3, 7, 7)}, path := tmp_path / "weights")
    with pytest.raises(InputError, match=r"model\.backbone"):
        initial_extractor(override(Recipe(), train={"weights": str(path)}))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("resnet-18", "not small"),
        ("resnet50.no_such_tag", "no weights called"),
        ("local-dir:/some/folder", "model.backbone"),
    ],
)
def test_an_unknown_backbone_is_named(name, cause):
    with pytest.raises(InputError, match=cause):
        initial_extractor(override(Recipe(), model={"backbone": name}, train={"weights": "none"}))


_DOWNLOAD = """
import os, numpy, huggingface_hub.utils  # before Locum, as in a notebook
import locum
try:
    locum.train([numpy.full((8, 8, 3), n, "uint8") for n in range(40)], ["a", "b"] * 20)
except locum.LocumError:
    assert "HF_HUB_DISABLE_TELEMETRY" not in os.environ
"""


def test_the_api_asks_for_one_commit_and_tells_the_hub_nothing(tmp_path):
    requests = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers["User-Agent"]))
            self.send_error(404)

        do_HEAD = do_GET  # noqa: N815

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        Thread(target=hub.serve_forever, daemon=True).start()
        own = {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        subprocess.run([sys.executable, "-c", _DOWNLOAD], env=own, check=True)
        hub.shutdown()
    assert requests
    for path, agent in requests:
        assert re.fullmatch(r"/facebook/dinov2-small/resolve/[0-9a-f]{40}/model.safetensors", path)
        assert "torch" not in agent
