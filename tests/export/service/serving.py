"""The service: its web half in the tests' own process, or the whole command."""

import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import httpx

from locum.export.service.live import LiveModel
from locum.export.service.server import web_server

TOKEN = "a-token-for-the-tests"
SIGNED = {"authorization": f"Bearer {TOKEN}"}


@contextmanager
def serving(model, port=0, token=None, link=None):
    live = LiveModel(model, None, link)
    with web_server(live, "127.0.0.1", port, token, None) as web, web, _client(web.url) as client:
        yield SimpleNamespace(live=live, url=web.url, port=web.port, client=client)


@contextmanager
def running(model, *flags, prelude=""):
    # A shell makes its background jobs, and so their children, ignore Ctrl-C.
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    script += f"\n{prelude}\nimport locum.cli.__main__"
    command = [sys.executable, "-P", "-c", script, "serve", model, "--port", "0", *flags]
    with model.with_name("log").open("w+") as log:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process:
            try:
                url, grpc = re.findall(r"\S*127\.0\.0\.1\S+", process.stdout.readline())
                with _client(url) as client:
                    port = client.base_url.port
                    yield SimpleNamespace(
                        url=url,
                        port=port,
                        http=f"127.0.0.1:{port}",
                        grpc=grpc,
                        client=client,
                        pid=process.pid,
                    )
            finally:
                process.send_signal(signal.SIGINT)
        log.seek(0)
        assert "Traceback" not in log.read()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def _client(url):
    return httpx.Client(base_url=url, trust_env=False, verify=False, timeout=60)
