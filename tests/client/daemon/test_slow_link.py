"""A hospital with a slow uplink."""

import os
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import pytest

BYTES_PER_SECOND = 300_000 // 8
# What follows a message's zlib stream is ignored, so it can stand in for a large network's update.
PAD_THE_VISIT_REPLY = """
import os
import locum.client
from locum.common.flower import envelope
def padded(content, encode=envelope.encode):
    header, body = encode(content)
    return header, body + os.urandom(2_000_000 * (content.kind == "visit_reply"))
envelope.encode = padded
"""


@contextmanager
def slow_uplink(port):
    """A port that leads to `port`. All its connections share one narrow way up."""
    line = threading.Lock()

    def carry(source, target, is_up):
        with suppress(OSError):
            while data := source.recv(4096):
                if is_up:
                    with line:
                        time.sleep(len(data) / BYTES_PER_SECOND)
                target.sendall(data)
                time.sleep(0.001)  # Lets another connection have the line.
            target.shutdown(socket.SHUT_WR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
                threading.Thread(target=carry, args=(self.request, far, True), daemon=True).start()
                carry(far, self.request, False)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay.server_address[1]
        finally:
            relay.shutdown()


@pytest.mark.slow
def test_two_megabytes_arrive_at_300_kbit_a_second(study):
    with slow_uplink(study.port) as port:
        study.configure("cool", str(study.port), str(port))
        study.start("server")
        study.start("cool", PAD_THE_VISIT_REPLY)
        study.wait_for("server", "Visit 2: cool", seconds=300)
    # Loopback's large buffers can deliver a piece even after Flower has given up on it.
    log = (study.root / "cool/run/supernode.log").read_text()
    assert log.count("Sent successfully") >= 1
    assert "failed" not in log.lower()


def test_flower_takes_up_the_size_of_the_pieces():
    """The variable is private, so another Flower could ignore it without a word."""
    script = """
import os
import locum.client
from flwr.app import Array
print(len(Array("uint8", (2**20,), "raw", os.urandom(2**20)).children))
"""
    environment = {name: value for name, value in os.environ.items() if "CHUNK" not in name}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"4\n"
