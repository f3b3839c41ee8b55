"""The web server and the script that all pages share."""

import http.client
import mimetypes
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
from playwright.sync_api import expect
from starlette.responses import JSONResponse
from starlette.routing import Route

from locum.common.errors import InputError
from locum.common.web import uploads
from locum.common.web.server import WebServer

TOKEN = "a-token-for-the-tests"
UPLOAD = b"POST /length HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000\r\n\r\nx"


async def length(request):
    if (body := await request.body()) == b"wrong":
        raise InputError("That is wrong.")
    return JSONResponse({"length": len(body)})


ROUTES = [Route("/length", length, methods=["GET", "POST"])]


@pytest.fixture
def server():
    with WebServer(ROUTES, {}) as server:
        yield server


def post(server, content, **headers):
    url = server.url + "length"
    return httpx.post(url, content=content, headers=headers, trust_env=False, verify=False)


def test_only_this_machine_and_its_own_pages_are_answered(server):
    assert post(server, b"abc", origin=server.url.rstrip("/")).json() == {"length": 3}
    for stranger in ("http://example.invalid", "null", "http://127.0.0.1:1"):
        assert post(server, b"abc", origin=stranger).status_code == 403
    for stranger in ("example.invalid", "localhost.example.invalid:80", "[", ""):
        assert post(server, b"abc", host=stranger).status_code == 403
    with pytest.raises(InputError, match="needs a token"):
        WebServer(ROUTES, {}, host="0.0.0.0")


def test_a_failure_meant_for_the_user_is_the_reply(server):
    reply = post(server, b"wrong")
    assert (reply.status_code, reply.json()) == (400, {"error": "That is wrong."})
    assert post(server, iter([bytes(2**20), b"x"])).status_code == 413


def test_a_script_keeps_its_type_whatever_the_system_says(monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")
    with WebServer([], {}, token=TOKEN) as server:
        reply = httpx.get(server.url + "locum.js", trust_env=False, verify=False)
    assert reply.headers["content-type"].startswith("text/javascript")
    assert "default-src 'self'" in reply.headers["content-security-policy"]


@pytest.mark.parametrize("sent", [b"", b"GET / HT", UPLOAD], ids=["idle", "header", "upload"])
def test_clients_that_stall_keep_nobody_out(server, sent):
    with ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port))).sendall(sent)
        assert post(server, bytes(10**6)).json() == {"length": 10**6}


def test_a_stalled_upload_is_dropped(server, monkeypatch):
    monkeypatch.setattr(uploads, "STALL_SECONDS", 0.05)
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as stalled:
        stalled.sendall(UPLOAD)
        assert stalled.recv(100).startswith(b"HTTP/1.1 408")


def test_more_uploads_than_fit_in_memory_wait_and_all_arrive(server):
    def upload(_):
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)
        connection.request("POST", "/length", bytes(2**20))
        return connection.getresponse().read()

    with ThreadPoolExecutor(40) as pool:
        assert set(pool.map(upload, range(40))) == {b'{"length":1048576}'}


def test_signing_in_survives_a_wrong_token_and_a_word_processor(page, tmp_path):
    (tmp_path / "a.html").write_text('<script type="module" src="a.js"></script><main></main>')
    (tmp_path / "a.js").write_text(
        'import { $, ask } from "./locum.js";'
        'ask("length", { json: [1] }).then((reply) => $("main").append(reply.length));'
    )
    files = {"/": tmp_path / "a.html", "/a.js": tmp_path / "a.js"}
    with WebServer(ROUTES, files, token=TOKEN) as server:
        page.goto(server.url)
        for typed, complaint in (("guess", "is wrong"), ("\u201cquoted\u201d", "such a character")):
            page.fill("#token", typed)
            page.keyboard.press("Enter")
            expect(page.locator("#sign-in")).to_contain_text(complaint)
        page.fill("#token", TOKEN.replace("-", "\u2013") + "\u200b ")
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_have_text("3")
        page.reload()
        expect(page.locator("main")).to_have_text("3")
