"""`locum serve`."""

import argparse
import os
from pathlib import Path

from locum.cli.parsing import Commands, add_command, add_provider


def register(commands: Commands) -> None:
    parser = add_command(commands, "serve", serve, "serve")
    parser.add_argument("model", type=Path, metavar="model.onnx")
    parser.add_argument("--host", default="127.0.0.1", help="any but loopback needs a token")
    parser.add_argument("--port", type=port, default=8000, help="the page and HTTP (default: 8000)")
    parser.add_argument("--grpc-port", type=port, metavar="PORT", help="default: the next port")
    parser.add_argument(
        "--token-file", type=Path, metavar="FILE", help="default: the variable LOCUM_TOKEN"
    )
    add_provider(parser)


def serve(arguments: argparse.Namespace) -> None:
    """Serve a page, and the Open Inference Protocol over HTTP and gRPC.

    When the model's file is replaced, the new model takes over.
    """
    from locum.common.data.text import read_text
    from locum.export.service import server

    token = os.environ.get("LOCUM_TOKEN") or None
    if arguments.token_file:
        token = read_text(arguments.token_file).strip()
    following = arguments.port and (arguments.port + 1) % 2**16
    ports = arguments.port, following if arguments.grpc_port is None else arguments.grpc_port
    server.serve(arguments.model, arguments.provider, arguments.host, ports, token)


def port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**16):
        raise argparse.ArgumentTypeError(f"'{text}' is not a port")
    return int(text)
