"""The console, started as a user starts it, is open to whoever has its address and nobody else."""

import os
import re
import socket
import sys
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect

from locum.client.federation.policy import Policy
from locum.client.folder import SiteConfig, SiteFolder
from locum.common.system.processes import free_port
from locum.common.web.sign_in import printable_address
from tests.support import start, wait_until


@pytest.fixture
def folder(tmp_path):
    folder = SiteFolder(tmp_path / "site")
    (tmp_path / "images").mkdir()
    folder.write_settings(SiteConfig(name="north", images=tmp_path / "images"), Policy())
    return folder


@contextmanager
def console(folder, log, *flags):
    log.touch()
    log.chmod(0o644)
    process = start("site", "console", "--dir", folder.root, *flags, log=log, mark=log)
    try:
        yield wait_until(lambda: re.search(r"https?://\S+", log.read_text()))[0]
    finally:
        process.kill()
        process.wait()


def test_each_start_of_the_console_has_a_token_that_only_its_address_holds(folder, tmp_path, page):
    port, asked = free_port(), []
    page.on("request", lambda request: asked.append(request.url))
    with console(folder, tmp_path / "first.out", "--port", port) as first:
        url, _, token = first.partition("#token=")
        for route in ("overview", "label", "pictures/0", "models", "monitor", "sharing"):
            assert httpx.get(url + route, trust_env=False, timeout=60).status_code == 401
        for route in ("label", "models"):
            assert httpx.post(url + route, trust_env=False, timeout=60).status_code == 401
        page.goto(first)
        expect(page.locator("#site")).to_have_text("north")
        assert page.url == url
        assert not page.context.cookies()
    assert not (tmp_path / "first.out").stat().st_mode & 0o077
    assert not any(token in address for address in asked)
    assert not any(token in file.read_text() for file in folder.root.rglob("*.log"))

    with console(folder, tmp_path / "second.out", "--port", port) as second:
        expect(page.locator("#sign-in")).to_be_visible()
        with page.expect_response(lambda reply: reply.url.endswith("/overview") and reply.ok):
            page.evaluate("address => { location.href = address }", second)
        expect(page.locator("#sign-in")).to_be_hidden()


def test_the_journal_gets_the_name_of_a_private_file_and_not_the_token(tmp_path, monkeypatch):
    ours, journal = socket.socketpair()
    with ours, journal, open(ours.fileno(), "w", closefd=False) as output:
        found = os.fstat(ours.fileno())
        monkeypatch.setenv("JOURNAL_STREAM", f"{found.st_dev}:{found.st_ino}")
        monkeypatch.setattr(sys, "stdout", output)
        printed = printable_address("http://localhost/", "s3cret", tmp_path / "address")
    assert "s3cret" not in printed
    assert str(tmp_path / "address") in printed
    assert (tmp_path / "address").read_text() == "http://localhost/#token=s3cret\n"
    assert not (tmp_path / "address").stat().st_mode & 0o077
