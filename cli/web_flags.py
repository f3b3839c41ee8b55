"""The flags that say where a page is served, and to whom."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from locum.common.errors import InputError

if TYPE_CHECKING:
    from locum.common.web.server import Certificate


def add_listening_flags(parser: argparse.ArgumentParser, default_port: int) -> None:
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="the address to listen on; any but this machine's own, 127.0.0.1, needs a token",
    )
    parser.add_argument(
        "--port", type=port, default=default_port, help=f"the page's port (default: {default_port})"
    )
    parser.add_argument(
        "--token-file",
        type=Path,
        metavar="FILE",
        help="holds the token that callers must send (default: the variable LOCUM_TOKEN)",
    )
    parser.add_argument(
        "--certificate",
        type=Path,
        metavar="FILE",
        help="serve over TLS, with this PEM certificate and any intermediate ones",
    )
    parser.add_argument(
        "--key",
        type=Path,
        metavar="FILE",
        help="the certificate's private key (default: in the certificate's file)",
    )


def credentials(arguments: argparse.Namespace) -> "tuple[str | None, Certificate | None]":
    """The token and the certificate."""
    from locum.common.data.text import read_text
    from locum.common.web.server import Certificate

    token = os.environ.get("LOCUM_TOKEN") or None
    if arguments.token_file:
        token = read_text(arguments.token_file).strip()
    chain, key = arguments.certificate, arguments.key
    if key and not chain:
        raise InputError("--key needs --certificate.")
    return token, chain and Certificate(chain, key or chain)


def port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**16):
        raise argparse.ArgumentTypeError(f"'{text}' is not a port")
    return int(text)
