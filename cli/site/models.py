"""The site's models: which is in use, and how workstations get it."""

import argparse
from typing import TYPE_CHECKING

from locum.cli.parsing import (
    add_out,
)
from locum.cli.printing import print_lines, print_table
from locum.cli.state_folders import Add, site_folder

if TYPE_CHECKING:
    from locum.client.daemon.model_store import ModelStore


def register(add: Add) -> None:
    add(models)
    add(promote).add_argument(
        "number", type=int, nargs="?", metavar="N", help="default: the newest"
    )
    add(rollback)

    parser = add(deliver)
    parser.add_argument(
        "--host", required=True, help="this machine's name or address, as workstations reach it"
    )
    parser.add_argument("--port", type=int, default=8444, help="the port to open (default: 8444)")
    parser.add_argument(
        "--listen", metavar="ADDRESS", help="the address to listen on (default: the host's)"
    )
    add_out(parser, "LINK", "the link file for workstations")
    parser.add_argument(
        "--new-secrets", action="store_true", help="shut out every link that was written before"
    )


def models(arguments: argparse.Namespace) -> None:
    """List the site's models, with what is known of each."""
    from locum.client.daemon.model_store import ModelStore

    store = ModelStore(site_folder(arguments))
    index = store.index()
    print_table(
        ["model", "state", "made (UTC)", "file", "images"],
        [
            [
                v.number,
                "in use" if v.number == index.in_use else "",
                f"{v.created:%Y-%m-%d %H:%M}",
                store.path(v.number),
                v.images,
            ]
            for v in index.versions
        ],
        text_columns=4,
    )
    for version in index.versions:
        print_model(index.describe(version.number))


def promote(arguments: argparse.Namespace) -> None:
    """Put a model into use."""
    from locum.client.daemon.model_store import ModelStore

    store = ModelStore(site_folder(arguments))
    _print_in_use(store, store.promote(arguments.number))


def rollback(arguments: argparse.Namespace) -> None:
    """Go back to the model that was in use before."""
    from locum.client.daemon.model_store import ModelStore

    store = ModelStore(site_folder(arguments))
    _print_in_use(store, store.rollback())


def deliver(arguments: argparse.Namespace) -> None:
    """Let the hospital's workstations follow the model in use, and write their link file.

    `locum site start` then offers that model, and nothing else, to those who hold the link.
    """
    folder, out = site_folder(arguments), arguments.out

    from locum.client.daemon.delivery import set_up

    set_up(folder, out, arguments.host, arguments.port, arguments.listen, arguments.new_secrets)
    print(f"Wrote {out}. Keep it secret: whoever holds it can fetch this site's model.")
    print("Restart `locum site start`: this takes effect only then.")
    print(f"At each workstation, run: locum serve model.onnx --follow {out.name}")


def _print_in_use(store: "ModelStore", number: int) -> None:
    state, *known = store.index().describe(number)
    print(state)
    print_lines("What is known of it", known)


def print_model(description: list[str]) -> None:
    print_lines(description[0].removesuffix("."), description[1:])
