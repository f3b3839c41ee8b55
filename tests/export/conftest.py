"""These tests need no torch, so that `make test-lowest` can run them on a bare workstation."""

import pytest

from locum.export.service import live
from tests.export import colours


@pytest.fixture
def model_file(tmp_path):
    (tmp_path / "model.onnx").write_bytes(colours.model())
    return tmp_path / "model.onnx"


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch):
    monkeypatch.setattr(live, "FILE_SECONDS", 0.05)
    monkeypatch.setattr(live, "SITE_SECONDS", 0.05)
