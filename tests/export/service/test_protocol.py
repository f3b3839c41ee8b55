"""The Open Inference Protocol, through tritonclient and by hand."""

import base64
import http.client
import json
import socket
import ssl
import subprocess
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import httpx
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.grpc import service_pb2 as messages
from tritonclient.utils import InferenceServerException

from locum.cli.main import main
from locum.common.web.access import RefusalError
from locum.export import Predictor
from locum.export.service import json_pixels
from tests.export import colours
from tests.export.service.serving import SIGNED, TOKEN, eventually, running, serving

INFER, RPC_INFER = "v2/models/model/infer", "/inference.GRPCInferenceService/ModelInfer"
NO_PROXY = [("grpc.enable_http_proxy", 0)]
SHOWN = (colours.RED, colours.UNCERTAIN, colours.FOREIGN)
PIXELS = np.full((1, 32, 32, 3), colours.GREEN, np.uint8)
TENSOR = {"name": "images", "datatype": "UINT8", "shape": [1, 32, 32, 3]}
MESSAGE = messages.ModelInferRequest(
    model_name="model", inputs=[{**TENSOR, "contents": {"uint_contents": PIXELS.ravel().tolist()}}]
).SerializeToString()


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    model = tmp_path_factory.mktemp("served") / "model.onnx"
    model.write_bytes(colours.model())
    model.with_name("token").write_text(TOKEN + "\r\n")
    with running(model, "--token-file", model.with_name("token")) as service:
        yield service


@pytest.fixture
def channel(guarded):
    with grpc.insecure_channel(guarded.grpc, NO_PROXY) as channel:
        yield channel


def call(channel, message):
    reply = channel.unary_unary(RPC_INFER)(message, 60, list(SIGNED.items()))
    return messages.ModelInferResponse.FromString(reply)


def post(service, **changes):
    return service.client.post(INFER, json={"inputs": [TENSOR | changes]}, headers=SIGNED)


def predictions(reply):
    return next(out["data"] for out in reply.json()["outputs"] if out["name"] == "prediction")


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_tritonclient_gets_what_predict_gives(guarded, transport, model_file):
    library, signed = getattr(tritonclient, transport), dict(SIGNED)  # It writes to the headers.
    client = library.InferenceServerClient(getattr(guarded, transport))
    pictures = list(map(colours.picture, SHOWN))
    expected = [Predictor(model_file).predict_one("", picture) for picture in pictures]
    pixels = library.InferInput("images", [3, 32, 32, 3], "UINT8")
    pixels.set_data_from_numpy(np.stack([np.full((32, 32, 3), c, np.uint8) for c in SHOWN]))
    files = library.InferInput("files", [3], "BYTES")
    files.set_data_from_numpy(np.array(pictures, object))

    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("model", headers=signed)
    assert not client.is_model_ready("other", headers=signed)
    assert "locum" in str(client.get_server_metadata(headers=signed))
    assert "probabilities" in str(client.get_model_metadata("model", headers=signed))
    for given in (pixels, files):
        answer = client.infer("model", [given], headers=signed)
        shares = [[r.probabilities[name] for name in ("red", "green", "blue")] for r in expected]
        np.testing.assert_allclose(answer.as_numpy("probabilities"), shares, atol=1e-6)
        assert answer.as_numpy("prediction").tolist() == [r.prediction.encode() for r in expected]
        assert answer.as_numpy("foreign").tolist() == [False, False, True]
    with pytest.raises(InferenceServerException, match="token"):
        client.infer("model", [pixels])
    files.set_data_from_numpy(np.array([b"text"] * 3, object))
    with pytest.raises(InferenceServerException, match="file 1: not a JPEG"):
        client.infer("model", [files], headers=signed)


def test_json_may_be_flat_nested_or_files(guarded):
    for data in (PIXELS.ravel(), PIXELS, PIXELS[0], PIXELS.astype(float)):
        assert predictions(post(guarded, data=data.tolist())) == ["green"]
    file = base64.b64encode(colours.picture(colours.BLUE)).decode()
    reply = post(guarded, name="files", datatype="BYTES", shape=[1], data=[file])
    assert predictions(reply) == ["blue"]


def test_a_picture_of_another_kind_gets_no_class_probability_or_alert(guarded, channel):
    dark_red = np.full((1, 32, 32, 3), colours.FOREIGN[::-1], np.uint8)
    outputs = {
        o["name"]: o["data"] for o in post(guarded, data=dark_red.tolist()).json()["outputs"]
    }
    assert (outputs["probabilities"], outputs["alerts"]) == ([None] * 3, [""])
    assert outputs["prediction"] == ["not classified: needs review"]
    asked = {"inputs": [TENSOR], "raw_input_contents": [dark_red.tobytes()]}
    message = messages.ModelInferRequest(model_name="model", **asked).SerializeToString()
    answer = tritonclient.grpc.InferResult(call(channel, message))
    assert np.isnan(answer.as_numpy("probabilities")).all()
    assert answer.as_numpy("alerts").tolist() == [b""]
    picture = colours.picture(colours.FOREIGN)
    reply = guarded.client.post("api/heat-map?class=blue", content=picture, headers=SIGNED)
    assert reply.status_code == 400


def test_pixels_are_read_as_a_json_parser_reads_them():
    pixels = np.random.default_rng(0).integers(0, 256, (2, 100, 100, 3), np.uint8)
    request = json.dumps({"id": 'a "data": [1]', "data": pixels.tolist(), "z": [2]}, indent=1)
    rest, array = json_pixels.split_off_numbers(request.encode())
    assert json.loads(rest) == {"id": 'a "data": [1]', "data": [], "z": [2]}
    assert json_pixels.read_pixels(array, pixels.size) == pixels.tobytes()
    for bad in (b"[[1,2],[3],[4]]", b"[[1,2],3,4]", b"[1,2,3,4]]", b"[1,2,,4]", b"[1,2,3,4 5]"):
        with pytest.raises(RefusalError):
            json_pixels.read_pixels(bad, 4)


def test_bad_and_outsize_requests_are_refused(guarded):
    for data in ([0.5] * 3072, [256] * 3072, ["7"] * 3072, [[1], 2], [7] * 3071, [], None):
        assert post(guarded, data=data).status_code == 400
    assert post(guarded, data=[7] * 3072, shape=[10**9, 32, 32, 3]).status_code == 400
    connection = http.client.HTTPConnection(guarded.http, timeout=60)
    connection.request("POST", "/api/predict", headers={**SIGNED, "Content-Length": str(2**30)})
    assert connection.getresponse().status == 413  # with none of the body sent


@pytest.mark.parametrize(
    ("key", "item"), [("data", "[0]"), ("data", "{}"), ("data", '""'), ("unknown", "[]")]
)
def test_json_that_would_swell_is_refused_unparsed(model_file, key, item):
    body = json.dumps({"inputs": [TENSOR | {key: ["ITEMS"]}]})
    body = body.replace('"ITEMS"', ",".join([item] * 10**6)).encode()
    with serving(model_file) as service:
        tracemalloc.start()
        reply = service.client.post(INFER, content=body)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert ("3072 numbers" if item == "[0]" else "10000 values") in reply.json()["error"]
    assert peak < 8 * len(body)


def test_protobuf_that_would_swell_is_refused_unparsed(channel):
    assert b"green" in call(channel, MESSAGE).raw_output_contents[2]
    empty_input = messages.ModelInferRequest(inputs=[{}]).SerializeToString()
    long_shape = messages.ModelInferRequest(inputs=[{"shape": [1] * 10**5}]).SerializeToString()
    for message, cause in (
        (empty_input * 10**6, "10000 values"),
        (long_shape, "10000 values"),
        (MESSAGE[:-9], "no ModelInferRequest"),
    ):
        with pytest.raises(grpc.RpcError, match=cause):
            call(channel, message)


def test_uploads_that_stall_do_not_block_inference(guarded, channel):
    start = f"POST /{INFER} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\n"
    never = threading.Event()

    def stalled_call():
        silence = iter(never.wait, True)
        return channel.stream_unary(RPC_INFER).future(silence, metadata=list(SIGNED.items()))

    with ExitStack() as stack:
        stack.callback(never.set)
        calls = [stalled_call() for _ in range(16)]
        for _ in range(16):
            stalled = stack.enter_context(socket.create_connection(("127.0.0.1", guarded.port)))
            stalled.sendall(f"{start}Content-Length: 60000000\r\n\r\n{{".encode())
        assert predictions(post(guarded, data=PIXELS.tolist())) == ["green"]
        assert call(channel, MESSAGE).model_name == "model"
        assert not any(stalled.done() for stalled in calls)


def test_a_certificate_guards_both_ports_and_a_stalled_call_ends(model_file, tmp_path, capsys):
    chain, key, never = tmp_path / "chain.pem", tmp_path / "key.pem", threading.Event()
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ward"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", chain, "-keyout", key]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    assert main(["serve", str(model_file), "--certificate", str(chain)]) == 2
    assert "not a certificate and its key" in capsys.readouterr().err

    impatient = "from locum.export.service import rpc; rpc.UPLOAD_SECONDS = 0.05"
    with running(model_file, "--certificate", chain, "--key", key, prelude=impatient) as service:
        trust = ssl.create_default_context(cafile=chain)
        reply = httpx.get(service.url + "api/model", verify=trust, trust_env=False)
        assert (reply.url.scheme, reply.status_code) == ("https", 200)
        credentials = grpc.ssl_channel_credentials(chain.read_bytes())
        with grpc.secure_channel(service.grpc, credentials, NO_PROXY) as channel:
            assert channel.unary_unary(RPC_INFER.replace("ModelInfer", "ServerLive"))(b"", 60)
            stalled = channel.stream_unary(RPC_INFER).future(iter(never.wait, True))
            assert stalled.exception(60).code() == grpc.StatusCode.CANCELLED
            never.set()


def test_another_address_needs_a_token(model_file, capsys):
    assert main(["serve", str(model_file), "--host", "0.0.0.0"]) == 2
    assert "needs a token" in capsys.readouterr().err


def test_a_new_model_takes_over_and_a_broken_one_does_not(model_file, tmp_path):
    image, seen = colours.picture(colours.RED), []
    (tmp_path / "newer").write_bytes(colours.model(intended_use="newer"))
    old, new = (Predictor(path).digest[:12] for path in (model_file, tmp_path / "newer"))
    with serving(model_file) as service, ThreadPoolExecutor() as pool:

        def keep_asking():
            while new not in seen:
                answer = service.client.post("api/predict", content=image).raise_for_status()
                seen.append(answer.json()["model"]["version"])

        asking = pool.submit(keep_asking)
        model_file.write_bytes(model_file.read_bytes()[:200])
        eventually(lambda: "not a whole ONNX model" in service.live.problem)
        (tmp_path / "newer").replace(model_file)
        asking.result(60)
        assert set(seen) == {old, new}
        for stranger in ({"Origin": "http://example.invalid"}, {"Host": "example.invalid"}):
            assert service.client.get("api/model", headers=stranger).status_code == 403
