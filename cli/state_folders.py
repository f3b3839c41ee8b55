"""What `locum site` and `locum server` share: each of their commands works on one state folder."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from locum.cli.parsing import Command, Commands, add_command

if TYPE_CHECKING:
    from locum.client.folder import SiteFolder
    from locum.server.folder import ServerFolder

Add = Callable[[Command], argparse.ArgumentParser]


def add_state_commands(commands: Commands, name: str, summary: str) -> Add:
    """Add a family of commands. Returns how to add each, under its function's name."""
    family = commands.add_parser(name, help=summary, description=summary)
    members = family.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(run: Command) -> argparse.ArgumentParser:
        parser = add_command(members, run.__name__, run, "federation")
        parser.add_argument(
            "--dir",
            type=Path,
            default=Path(f"locum-{name}"),
            help=f"the state folder (default: locum-{name})",
        )
        parser.set_defaults(private=True)
        return parser

    return add


def site_folder(arguments: argparse.Namespace) -> "SiteFolder":
    from locum.client.folder import SiteFolder

    return SiteFolder.open(arguments.dir)


def server_folder(arguments: argparse.Namespace) -> "ServerFolder":
    from locum.server.folder import ServerFolder

    return ServerFolder.open(arguments.dir)
