"""The programs that Locum starts, and the units that start Locum."""

import os
import runpy
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, suppress

import httpx
import psutil
import pytest

from locum.common.errors import InputError
from locum.common.system import processes
from locum.server.deploy.gateway import start_gateway
from locum.server.folder import ServerFolder
from tests.support import wait_until

PARENT = """
import os, time
from locum.common.system.processes import spawn
print(spawn(["sleep", "600"], os.environ).pid, flush=True)
time.sleep(600)
"""


def test_a_program_dies_with_the_process_that_started_it():
    with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        wait_until(lambda: child.name() == "sleep")
        parent.kill()
    with suppress(psutil.NoSuchProcess):
        wait_until(lambda: child.status() == psutil.STATUS_ZOMBIE, 30)


def test_windows_is_advised_to_use_wsl2(monkeypatch):
    with monkeypatch.context() as windows:
        windows.delattr(signal, "SIGHUP")
        windows.delattr(signal, "SIGKILL")
        windows.setitem(sys.modules, "resource", None)
        windows.setattr(sys, "platform", "win32")
        supervising = runpy.run_path(processes.__file__)["supervising"]
        with pytest.raises(InputError, match="WSL2"), supervising():
            pass


def test_the_port_answers_beside_a_thousand_open_connections(study):
    folder = ServerFolder(study.root / "server")
    nginx = start_gateway(folder, f"127.0.0.1:{processes.free_port()}")
    try:
        with ExitStack() as stack:
            wait_until((folder.run / "nginx.pid").exists, 60)
            for _ in range(1000):
                # Half a handshake, since nginx would close an idle connection to make room.
                connection = socket.create_connection(("127.0.0.1", study.port), 10)
                stack.enter_context(connection).sendall(b"\x16\x03\x01\x02\x00")
            trusted = ssl.create_default_context(cafile=folder.tls / "ca.pem")
            url = f"https://localhost:{study.port}/"
            assert httpx.head(url, verify=trusted, trust_env=False).status_code == 404
    finally:
        nginx.terminate()
        nginx.wait()
    assert "worker_connections" not in (folder.run / "nginx.log").read_text()


@pytest.mark.parametrize(("family", "name"), [("server", "server"), ("site", "warm")])
def test_systemd_reads_the_unit_as_it_was_meant(stored, run, monkeypatch, family, name):
    odd = stored / 'St Mary\'s "100%" $HOME'
    monkeypatch.chdir((stored / "mid-visits").rename(odd))
    unit = stored / f"locum-{family}.service"
    unit.write_text(run(f"{family} systemd --dir {name}"))
    command = ["systemd-analyze", "verify", unit]
    quiet = subprocess.run(command, capture_output=True, text=True)
    assert (quiet.returncode, unit.name in quiet.stderr) == (0, False), quiet.stderr

    environment = {**os.environ, "SYSTEMD_LOG_LEVEL": "debug"}
    read = subprocess.run(command, capture_output=True, text=True, env=environment).stdout
    [line] = [line for line in read.splitlines() if "Command Line:" in line]
    assert line.replace("\\", "").endswith(f'{family} start --dir "{odd / name}"')
    [writable] = [line for line in read.splitlines() if "ReadWritePaths:" in line]
    assert str(odd / name) in writable
