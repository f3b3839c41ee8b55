"""The one open port: nginx, in front of the SuperLink."""

import os
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path
from string import Template

from locum.common.errors import InputError
from locum.common.protocol.version import FLOWER_HEADER, PROTOCOL, PROTOCOL_HEADER
from locum.common.system.addresses import with_port
from locum.common.system.files import write_file
from locum.common.system.processes import allow_open_files, spawn
from locum.server.folder import ServerFolder

# Flower's Fleet API, without the two routes by which a node registers or unregisters itself.
FLEET_ROUTES = (
    "activate-node",
    "deactivate-node",
    "send-node-heartbeat",
    "pull-messages",
    "push-messages",
    "get-run",
    "get-fab",
    "pull-object",
    "push-object",
    "confirm-message-received",
)
# A site can hold four connections, and nginx one more to the SuperLink for each.
MAX_CONNECTIONS = 16384


class _NginxTemplate(Template):
    delimiter = "@"  # nginx uses $ itself


def find_nginx() -> str:
    program = shutil.which("nginx", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if program is None:
        raise InputError("The server needs nginx. On Debian or Ubuntu: sudo apt-get install nginx")
    return program


def start_gateway(folder: ServerFolder, superlink: str) -> subprocess.Popen[bytes]:
    listen = str(folder.endpoint.listen)
    options = " ssl ipv6only=off" if listen == "::" else " ssl"
    configuration = _NginxTemplate(Path(__file__).with_name("nginx.conf").read_text()).substitute(
        listen=with_port(listen, folder.endpoint.port) + options,
        connections=allow_open_files(MAX_CONNECTIONS),
        superlink=superlink,
        routes="|".join(FLEET_ROUTES),
        protocol_header=PROTOCOL_HEADER,
        protocol=PROTOCOL,
        flower_header=FLOWER_HEADER,
        flower=version("flwr"),
    )
    write_file(folder.run / "nginx.conf", configuration)
    command = [find_nginx(), "-e", "stderr", "-p", f"{folder.run}/", "-c", "nginx.conf"]
    # SIGKILL would leave its workers holding the port.
    return spawn(command, os.environ, folder.run / "nginx.log", "SIGTERM")
