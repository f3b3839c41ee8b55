"""One real browser for all the tests of Locum's pages."""

import shutil
from urllib.parse import urlsplit

import pytest

PHONE = {"width": 360, "height": 740}

# No name resolves, and the browser's own services are off, so that it calls nobody.
FLAGS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
]


@pytest.fixture(scope="session")
def browser():
    """Playwright keeps an event loop in the main thread, where `asyncio.run` then fails."""
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def page(browser):
    """A fresh tab. A script's error, a breach of the page's policy or a call elsewhere fails."""
    faults = []

    def on_request(request):
        url = urlsplit(request.url)
        if url.scheme.startswith("http") and url.hostname != "127.0.0.1":
            faults.append(request.url)

    with browser.new_context() as context:
        page = context.new_page()
        page.on("request", on_request)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        yield page
    assert not faults


def overflows(page):
    """Whether the page has to be scrolled sideways."""
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
