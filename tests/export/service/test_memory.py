"""The pixels in flight are bounded, over every route together."""

import base64
import io
import platform
import re
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from PIL import Image
from tritonclient.grpc import service_pb2 as messages

from locum.common.web.access import RefusalError
from locum.export.service import memory
from tests.common.data.test_forms import dicom
from tests.export import colours
from tests.export.service.serving import running, serving

SMALL, INFER = colours.picture(colours.RED), "v2/models/model/infer"
RPC_INFER = "/inference.GRPCInferenceService/ModelInfer"
FILE = {"name": "files", "datatype": "BYTES", "shape": [1]}


def picture(side, kind="PNG"):
    Image.new("RGB", (side, side), colours.RED).save(file := io.BytesIO(), kind)
    return file.getvalue()


def statuses(service, content):
    tensor = FILE | {"data": [base64.b64encode(content).decode()]}
    return {
        service.client.post("api/predict", content=content).status_code,
        service.client.post("api/heat-map?class=red", content=content).status_code,
        service.client.post(INFER, json={"inputs": [tensor]}).status_code,
    }


@pytest.fixture
def large(monkeypatch):
    """A picture of which one fits at a time."""
    monkeypatch.setattr(memory, "WAIT_SECONDS", 0)
    monkeypatch.setattr(memory.BUDGET, "_free", 3 * 300**2)
    return picture(300)


def test_beyond_the_budget_a_large_picture_gets_503_and_a_small_one_passes(model_file, large):
    with serving(model_file) as service:
        with memory.BUDGET.decoding(large):
            assert statuses(service, large) == {503}
            assert statuses(service, SMALL) == {200}
        assert 503 not in statuses(service, large[:200])  # A failure gives its pixels back too.
        assert statuses(service, large) == {200}


def test_every_format_counts_by_its_header(large, tmp_path):
    def as_dicom(side):
        return dicom(tmp_path / "a", np.zeros((side, side, 3), np.uint8), "RGB", 8).read_bytes()

    kinds = ("JPEG", "BMP", "TIFF", "WEBP")
    with memory.BUDGET.decoding(large):
        for content in (as_dicom(40), *(picture(40, kind) for kind in kinds)):
            with memory.BUDGET.decoding(content):
                pass
        for content in (as_dicom(400), *(picture(400, kind) for kind in kinds), b"\x1f\x8b"):
            with pytest.raises(RefusalError), memory.BUDGET.decoding(content):
                pass


def test_grpc_says_unavailable(model_file):
    full = "from locum.export.service import memory as m; m.BUDGET._free = m.WAIT_SECONDS = 0"
    raw = [struct.pack("<I", len(SMALL)) + SMALL]
    request = messages.ModelInferRequest(model_name="model", inputs=[FILE], raw_input_contents=raw)
    with (
        running(model_file, prelude=full) as service,
        grpc.insecure_channel(service.grpc, [("grpc.enable_http_proxy", 0)]) as channel,
        pytest.raises(grpc.RpcError, match="busy") as refusal,
    ):
        channel.unary_unary(RPC_INFER)(request.SerializeToString(), 60)
    assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="reads /proc, and is glibc's habit")
def test_the_memory_comes_back(model_file):
    tensor = FILE | {"data": [base64.b64encode(picture(2500)).decode()]}  # 24 MiB each
    with running(model_file) as service, ThreadPoolExecutor(8) as pool:

        def mebibytes():
            status = Path(f"/proc/{service.pid}/status").read_text()
            return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024

        statuses(service, SMALL)
        before = mebibytes()
        replies = pool.map(
            lambda _: service.client.post(INFER, json={"inputs": [tensor]}), range(16)
        )
        assert 200 in {reply.status_code for reply in list(replies)}
        assert mebibytes() < before + 24
