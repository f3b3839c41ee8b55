"""The graphs that are written for each kind of network, against PyTorch."""

import onnx
import pytest
import torch
from torch import nn

from locum.common.method.backbones import build_extractor
from locum.common.method.seeding import seeded
from locum.common.method.settings import Architecture
from locum.common.study import Recipe
from locum.export import Predictor
from locum.export.runtime import Runtime
from locum.export.writing import graph, int8
from locum.export.writing.int8_linear import quantised
from locum.export.writing.onnx_file import export_onnx
from locum.export.writing.operations import UnknownOperationError
from locum.export.writing.recording import record
from locum.server.training.pretrained import find_backbone


def described(**model):
    return find_backbone(Recipe(model=model)).architecture


class Bare(nn.Module):
    """A network whose outputs are its features, so that no fault can hide behind a softmax."""

    def __init__(self, architecture):
        super().__init__()
        with seeded(0):
            self.extractor = build_extractor(architecture)
            # As they start, biases, scales and the stage's residual would do nothing.
            for tensor in self.extractor.state_dict().values():
                if tensor.is_floating_point() and (tensor.dim() == 1 or not tensor.any()):
                    tensor += torch.rand_like(tensor) / 5

    def from_features(self, images, features):
        return features, features.amin(dim=1)


def converted(architecture, network=None):
    network = network or Bare(architecture).eval()
    with seeded(0):
        images = torch.randint(256, (3, *architecture.form.shape), dtype=torch.uint8)
    model = graph.to_onnx(network, images)
    features = Runtime(model.SerializeToString(), "the model").run(images.numpy())[0]
    with torch.no_grad():
        expected = network.extractor(images)
    assert (torch.tensor(features) - expected).norm() < 1e-4 * expected.norm()
    assert (expected[0] - expected[1]).norm() > 1e-3 * expected.norm()
    return model


@pytest.fixture
def torch_exports(monkeypatch):
    """The networks that went to torch's own exporter."""
    calls, export = [], torch.onnx.export
    monkeypatch.setattr(
        torch.onnx, "export", lambda net, *a, **k: calls.append(net) or export(net, *a, **k)
    )
    return calls


def test_the_default_network_is_written_directly(torch_exports):
    converted(described(image_size=32, features=["class", "mean"]))
    assert not torch_exports


def test_it_takes_volumes_too(torch_exports):
    converted(described(image_size=32, volumes=True, slicing={"slices": 2}))
    assert not torch_exports


def test_resnet18_is_written_directly(torch_exports):
    converted(described(backbone="resnet18", image_size=32))
    assert not torch_exports


@pytest.mark.slow
def test_another_network_goes_to_torch_once_whatever_its_tail(torch_exports, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    architecture = described(backbone="test_efficientnet", image_size=32)
    network = Bare(architecture).eval()
    first, second = (converted(architecture, network) for _ in range(2))
    assert (first, len(torch_exports)) == (second, 1)
    assert b"site-packages" not in first.SerializeToString()
    assert "BatchNormalization" not in {node.op_type for node in first.graph.node}
    network.extractor.tail.centre.data += 1
    converted(architecture, network)
    assert len(torch_exports) == 1
    [kept] = tmp_path.rglob("*.onnx")
    kept.write_bytes(kept.read_bytes()[:-9])
    converted(architecture, network)
    assert len(torch_exports) == 2


def test_int8_keeps_a_transformer_s_features_though_a_few_channels_are_huge():
    options = {"img_size": 32, "patch_size": 8, "embed_dim": 128, "depth": 5, "num_heads": 2}
    definition = {"library": "timm", "name": "vit_base_patch16_224", "options": options}
    network = Bare(architecture := Architecture(definition=definition, image_size=32)).eval()
    for block in network.extractor.encoder.network.front.blocks:
        block.norm2.weight.data[:3] *= 200
        block.mlp.fc1.weight.data[:, :3] /= 200
    with seeded(1):
        images = torch.randint(256, (60, 32, 32, 3), dtype=torch.uint8).numpy()
    model = converted(architecture, network)
    small = int8.convert(model, images[:40])
    onnx.checker.check_model(small)
    kernels = [t for t in small.graph.initializer if t.data_type == onnx.TensorProto.INT8]
    assert len(kernels) == 4 * 4
    assert max(abs(onnx.numpy_helper.to_array(t)).max() for t in kernels) <= 64
    exact, near = (Runtime(m.SerializeToString(), "").run(images[40:])[0] for m in (model, small))
    assert 0 < (near - exact).std() < 0.1 * (exact - exact.mean(axis=0)).std()


def test_later_rows_make_up_for_the_rounding_of_earlier_ones():
    with seeded(0):
        inputs = torch.randn(500, 10) @ torch.randn(10, 150) + torch.randn(500, 150) / 10
        weights = torch.randn(150, 20)
    factors, levels, steps = quantised(weights, inputs.T @ inputs / 500)
    nearest = (weights / factors[:, None] / steps).round()
    ours, plain = (
        ((inputs * factors) @ q * steps - inputs @ weights).norm()
        for q in (levels.float(), nearest)
    )
    assert ours < plain / 2


@pytest.mark.parametrize(
    "function", [torch.tanh, lambda x: x.add(x, alpha=2), lambda x: x.reshape(4, 1)]
)
def test_what_cannot_be_written_is_not_taken_for_a_constant(function):
    with pytest.raises(UnknownOperationError):
        record(lambda x: [x + function(x)], {"x": torch.ones(1, 4)}, ["y"])


def test_the_file_is_standard_onnx_and_loads_as_it_was_written(bundle, tmp_path):
    written, _ = export_onnx(bundle, tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    loaded = Predictor(tmp_path / "model.onnx")
    assert (loaded.digest, loaded.manifest) == (written.digest, written.manifest)
