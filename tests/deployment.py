"""A server and its sites as real processes on loopback."""

import csv
import json
import select
import signal
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import psutil

from locum.common.system.processes import free_port
from tests.support import locum, marked, start, wait_until

MARKER = "PatientZoltanQ"
STALL_BEFORE_REPLYING = """
import sys, time
from locum.client.federation import answers
def stall(folder, request, policy, take_visit=answers.take_visit):
    reply = take_visit(folder, request, policy)
    if request.wants_head:
        print("stalled", file=sys.stderr, flush=True)
        time.sleep(600)
    return reply
answers.take_visit = stall
"""


class Deployment:
    def __init__(self, root, sites):
        self.root, self.data, self.port = root, sites, free_port()
        self.running = {}

    def init_server(self, source_bundle, study=None, host="localhost"):
        study = ["--study", study or self.data / "study.toml", "--data", self.data]
        address = ["--host", host, "--port", self.port, "--listen", "127.0.0.1"]
        self.server("init", *study, "--source", source_bundle, *address)

    def server(self, *arguments, **options):
        return locum("server", *arguments, "--dir", self.root / "server", **options)

    def site(self, name, *arguments, **options):
        return locum("site", *arguments, "--dir", self.root / name, **options)

    def status(self):
        return json.loads(self.server("status", "--json").stdout)

    def site_status(self, name):
        return json.loads(self.site(name, "status", "--json").stdout)

    def enrol(self, name, *flags, admit=True):
        """The site gets its images under a patient's name, with their table and a corrupt file."""
        images = self.root / f"images-{name}"
        images.mkdir()
        with (self.data / name / "labels.csv").open() as file:
            rows = [row for row in csv.DictReader(file) if row["split"] != "val"]
        lines = ["image,label,split"]
        for number, row in enumerate(rows):
            content = (self.data / name / row["image"]).read_bytes()
            comment = b"\xff\xfe" + (len(MARKER) + 2).to_bytes(2) + MARKER.encode()
            (images / f"{MARKER}-{number}.jpg").write_bytes(content[:2] + comment + content[2:])
            lines.append(f"{MARKER}-{number},{row['label']},{row['split']}")
        (images / f"{MARKER}-corrupt.jpg").write_text(MARKER)
        (self.root / f"{name}.csv").write_text("\n".join(lines))

        invitation, request = self.root / f"{name}.invite", self.root / f"{name}.request"
        self.server("invite", name, "--out", invitation)
        files = ["--images", images, "--eval-labels", self.root / f"{name}.csv"]
        flags = flags if "--share" in flags else (*flags, "--share", "all")
        printed = self.site(name, "init", invitation, *files, "--request", request, *flags).stdout
        self.configure(name, "settle_seconds = 5.0", "settle_seconds = 0.2")
        if admit:
            assert printed.split()[-1] in self.server("admit", request).stdout

    def configure(self, name, old, new):
        path = self.root / name / "site.toml"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def start(self, name, prelude=""):
        family = "server" if name == "server" else "site"
        folder, log = self.root / name, self.root / f"{name}.out"
        if prelude and family == "site":  # Its worker process is the one that answers.
            prelude = (
                "from locum.client.daemon import worker\n"
                f"worker.PROGRAM = {prelude!r} + '\\n' + worker.PROGRAM"
            )
        self.running[name] = start(
            family, "start", "--dir", folder, log=log, mark=folder, prelude=prelude
        )

    def stop(self, name, number=signal.SIGTERM):
        process = self.running.pop(name)
        process.send_signal(number)
        process.wait(60)
        wait_until(lambda: not marked(self.root / name), 20)

    def output(self, name):
        return (self.root / f"{name}.out").read_text()

    def wait_for(self, name, text, times=1, seconds=240):
        with self.explaining():
            wait_until(lambda: self.output(name).count(text) >= times, seconds)

    @contextmanager
    def explaining(self):
        try:
            yield
        except AssertionError:
            for path in sorted(self.root.glob("*.out")):
                print(f"--- {path.name}\n{path.read_text()}")
            raise

    def close(self):
        for name in self.running:
            for process in marked(self.root / name):
                with suppress(psutil.NoSuchProcess):
                    process.kill()


@contextmanager
def connect_proxy(port):
    """A proxy that tunnels every CONNECT to `port` on loopback. Gives its URL, and what it saw."""
    seen = []

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            seen.append(self.rfile.readline().decode().strip())
            while self.rfile.readline().strip():
                pass
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {far: self.connection, self.connection: far}
                while data := (near := select.select(list(other), [], [])[0][0]).recv(2**16):
                    other[near].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_address[1]}", seen
        finally:
            proxy.shutdown()
