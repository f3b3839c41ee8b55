"""`server start`: running the SuperLink, nginx and the ServerApp, and restarting them."""

import logging
import os
import signal
import socket
import sys
import time

import httpx

from locum.common.errors import InputError, LocumError
from locum.common.protocol.version import app_bundle
from locum.common.system.addresses import with_port
from locum.common.system.offline import go_offline
from locum.common.system.processes import allow_open_files, require_linux, spawn, supervising
from locum.common.system.progress import logging_to
from locum.common.system.state_folders import exclusive, remove_leftovers
from locum.server.deploy.certificates import TlsFiles
from locum.server.deploy.disk import disk_fault
from locum.server.deploy.gateway import MAX_CONNECTIONS, find_nginx, start_gateway
from locum.server.deploy.registry import read_registry
from locum.server.deploy.superlink import SuperLink
from locum.server.folder import Endpoint, ServerFolder

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 120
_DISK_SECONDS = 2


def serve(folder: ServerFolder) -> None:
    """Run the study until it is finished."""
    endpoint = folder.endpoint
    require_linux()
    find_nginx()
    TlsFiles(folder.tls).check()
    with exclusive(folder.root):
        _check_port(endpoint)
        remove_leftovers(folder.root)
        _wait_for_room(folder)
        go_offline(folder.run)
        allow_open_files(MAX_CONNECTIONS)  # for the SuperLink too
        with logging_to(folder.log):
            _keep_running(folder)


def _keep_running(folder: ServerFolder) -> None:
    pause = 1
    while not folder.is_finished:
        started = time.monotonic()
        with supervising():
            try:
                failure = _run_once(folder)
            except httpx.HTTPError as error:
                failure = f"The SuperLink does not answer ({error})"
            except (LocumError, OSError) as error:
                if not disk_fault(folder):
                    raise
                failure = str(error).removesuffix(".")
        if not failure:
            continue
        folder.activity.unlink(missing_ok=True)  # No site is connected now.
        remove_leftovers(folder.root)
        if not _wait_for_room(folder):
            pause = 2 if time.monotonic() - started > 600 else min(2 * pause, _LONGEST_PAUSE)
            log.warning("%s. Starting again in %d s.", failure, pause)
            time.sleep(pause)


def _wait_for_room(folder: ServerFolder) -> bool:
    """Returns whether it had to. The sites' work would be wasted while nothing can be saved."""
    if not (fault := disk_fault(folder)):
        return False
    log.warning("%s The study then goes on by itself.", fault)
    while disk_fault(folder):
        time.sleep(_DISK_SECONDS)
    log.info("The disk has room again.")
    return True


def _run_once(folder: ServerFolder) -> str | None:
    """Returns what failed, or None when the study is finished."""
    folder.activity.unlink(missing_ok=True)
    link = SuperLink(folder)
    link.wait_until_ready()
    link.control.allow_only(read_registry(folder).admitted)
    link.control.start_run(app_bundle())
    gateway = start_gateway(folder, link.runtime.address)
    command = [sys.executable, "-P", "-m", "locum.server.deploy.worker"]
    worker = spawn([*command, folder.root, str(link.runtime.port)], os.environ)
    log.info("Listening on %s", with_port(str(folder.endpoint.listen), folder.endpoint.port))

    parts = {"The SuperLink": link.process, "nginx": gateway, "The ServerApp": worker}
    certificate = TlsFiles(folder.tls).server
    issued = certificate.stat().st_mtime
    while not (ended := [name for name, process in parts.items() if process.poll() is not None]):
        link.control.allow_only(read_registry(folder).admitted)
        if issued != (issued := certificate.stat().st_mtime):
            gateway.send_signal(signal.SIGHUP)
        time.sleep(0.5)
    if worker.returncode == InputError.exit_status:
        raise LocumError("The study cannot go on until that is mended.")
    if worker.returncode == 0:
        return None
    return f"{ended[0]} stopped with status {parts[ended[0]].returncode}; see {folder.run}"


def _check_port(endpoint: Endpoint) -> None:
    family = socket.AF_INET6 if endpoint.listen.version == 6 else socket.AF_INET
    for attempts_left in range(10, -1, -1):  # A killed server's nginx takes a moment to go.
        try:
            socket.create_server((str(endpoint.listen), endpoint.port), family=family).close()
        except OSError as error:
            if not attempts_left:
                raise InputError(
                    f"Cannot listen on port {endpoint.port}: {os.strerror(error.errno or 0)}. "
                    "Stop what holds it; below 1024 it also takes privileges."
                ) from error
            time.sleep(0.3)
        else:
            return
