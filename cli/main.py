"""The entry point."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from locum.cli import (
    adapt,
    bench,
    evaluate,
    export,
    importing,
    inspect,
    listen,
    predict,
    serve,
    server,
    simulate,
    site,
    suggest,
    train,
)
from locum.common.errors import report_failures
from locum.common.system.extras import require


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="locum",
        description="Take a medical image classifier from hospital to hospital.",
        epilog="A bundle is a model in a .safetensors file, and a site is a hospital. "
        "Locum is research software, not a certified medical device.",
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    working = (inspect, train, importing, adapt, suggest, export, predict, evaluate, serve, listen)
    for module in (simulate, *working, server, site, bench):
        module.register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    arguments = parser.parse_args(argv)
    if arguments.version:
        from importlib.metadata import version

        print("locum", version("locum"))
        return 0
    if "run" not in arguments:
        parser.print_help(sys.stderr)
        return 2

    def run() -> int:
        from locum.common.system.progress import log_to_console

        log_to_console()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # for any file's name
        # PyTorch's threads spin while they wait. At the default length, two busy processes on
        # the same cores slow each other down many times over.
        os.environ.setdefault("GOMP_SPINCOUNT", "5000")
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        require(arguments.extra)
        if "private" in arguments:
            os.umask(0o077)  # for this process's files, and its children's
        return arguments.run(arguments) or 0

    return report_failures(run)
