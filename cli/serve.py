"""`locum serve` and `locum fetch`."""

import argparse
from pathlib import Path

from locum.cli.parsing import Commands, add_command, add_provider
from locum.cli.web_flags import add_listening_flags, credentials, port

LINK_HELP = "the file that `locum site deliver` wrote"


def register(commands: Commands) -> None:
    parser = add_command(commands, "serve", serve, "serve")
    parser.add_argument("model", type=Path, metavar="model.onnx", help="the model to serve")
    add_listening_flags(parser, default_port=8000)
    parser.add_argument(
        "--grpc-port", type=port, metavar="PORT", help="gRPC (default: the next port)"
    )
    add_follow(parser)
    add_provider(parser)

    parser = add_command(commands, "fetch", fetch)
    parser.add_argument("link", type=Path, metavar="LINK", help=LINK_HELP)
    parser.add_argument("model", type=Path, metavar="model.onnx", help="the file to keep it in")
    add_provider(parser)


def add_follow(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--follow",
        type=Path,
        metavar="LINK",
        help=f"keep model.onnx equal to the site's model in use; LINK is {LINK_HELP}",
    )


def serve(arguments: argparse.Namespace) -> None:
    """Serve a page, and the Open Inference Protocol over HTTP and gRPC.

    When the model's file is replaced, the new model takes over.
    """
    from locum.export.service import server
    from locum.export.service.live import LiveModel

    token, certificate = credentials(arguments)
    following = arguments.port and (arguments.port + 1) % 2**16
    ports = arguments.port, following if arguments.grpc_port is None else arguments.grpc_port
    live = LiveModel(arguments.model, arguments.provider, arguments.follow)
    server.serve(live, arguments.host, ports, token, certificate)


def fetch(arguments: argparse.Namespace) -> None:
    """Fetch the model that a site has in use, once.

    The file is replaced only by a model that arrived whole and runs on this machine.
    """
    from locum.export.delivery import SiteFollower

    is_new = SiteFollower(arguments.link, arguments.model, arguments.provider).fetch()
    print(f"{arguments.model} is {'now' if is_new else 'already'} the site's model in use.")
