"""Beyond loopback, pages are served over TLS unless plain HTTP is asked for."""

import socket
import ssl

import grpc
import httpx
import pytest

from locum.cli.flags import WebFlags
from locum.common.errors import InputError
from locum.common.web.certificates import fingerprint
from locum.common.web.server import WebServer


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))


def test_a_certificate_is_made_once_and_its_fingerprint_is_told(capsys):
    _, made = WebFlags(host="0.0.0.0").credentials()
    first = fingerprint(made.chain)
    assert first in capsys.readouterr().out
    assert not made.key.stat().st_mode & 0o077
    assert "PRIVATE" not in made.chain.read_text()
    assert fingerprint(WebFlags(host="0.0.0.0").credentials()[1].chain) == first


@pytest.mark.parametrize("dialled", ["127.0.0.1", "localhost", socket.gethostname()])
def test_ordinary_clients_accept_it_under_each_name_of_the_machine(dialled):
    _, made = WebFlags(host="0.0.0.0").credentials()
    trusted = ssl.create_default_context(cafile=made.chain)
    trusted.verify_flags |= ssl.VERIFY_X509_STRICT  # as from Python 3.13
    with (
        WebServer([], {}, certificate=made) as server,
        httpx.Client(verify=trusted, trust_env=False) as client,
    ):
        assert client.get(server.url + "locum.js", extensions={"sni_hostname": dialled}).is_success

    calls, pair = grpc.server(None), (made.key.read_bytes(), made.chain.read_bytes())
    port = calls.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
    calls.start()
    options = [("grpc.ssl_target_name_override", dialled), ("grpc.enable_http_proxy", 0)]
    trust = grpc.ssl_channel_credentials(pair[1])
    with grpc.secure_channel(f"127.0.0.1:{port}", trust, options) as channel:
        grpc.channel_ready_future(channel).result(60)
    calls.stop(0)


def test_plain_http_is_for_loopback_or_for_those_who_ask(tmp_path):
    assert WebFlags().credentials()[1] is None
    assert WebFlags(host="0.0.0.0", plain_http=True).credentials()[1] is None
    with pytest.raises(InputError, match="--plain-http"):
        WebFlags(plain_http=True, certificate=tmp_path / "own.pem").credentials()
    with pytest.raises(InputError, match=r"a\.\.b"):
        WebFlags(host="a..b").credentials()
