"""Choosing what leaves the hospital, and showing it."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from locum.cli.printing import print_table
from locum.cli.state_folders import Add, site_folder
from locum.common.errors import InputError

if TYPE_CHECKING:
    from locum.client.federation.policy import Policy
    from locum.client.folder import SiteFolder


def register(add: Add) -> None:
    parser = add(preview)
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE.html",
        help="write one plain page for a data-protection officer instead",
    )
    parser.add_argument(
        "--share",
        metavar="KINDS",
        help="with --out: describe this choice, for a hospital that has no state folder yet",
    )
    add_protections(parser)


def preview(arguments: argparse.Namespace) -> None:
    """Show every field that can leave, who receives it, and which files derive from patients."""
    if (arguments.secure or arguments.epsilon or arguments.delta) and not arguments.share:
        raise InputError("--secure, --epsilon and --delta describe a choice, so they need --share.")
    if arguments.out:
        _write_sharing_page(arguments)
    elif arguments.share:
        raise InputError("--share describes a choice on the page that --out writes. Add --out.")
    else:
        _print_fields(site_folder(arguments))


def _print_fields(folder: "SiteFolder") -> None:
    from locum.client.federation.disclosure import FIELDS, PATIENT_FILES, is_allowed

    policy = folder.policy()
    print(f"{folder.config.name} talks to {folder.server.host} alone, under {folder.policy_file}.")
    print("No image, file name, path, tag or error text is among the fields.\n")
    print_table(
        ["message", "field", "leaves", "policy", "what it is", "who receives it"],
        [
            [
                message.model_fields["kind"].default,
                name,
                "yes" if is_allowed(field, policy) else "no",
                field.needs or "always",
                field.meaning,
                field.receiver,
            ]
            for message, fields in FIELDS.items()
            for name, field in fields.items()
        ],
        text_columns=6,
    )
    print(f"\nA class's summary rests on at least {policy.min_guide_images} images.")
    print(f"Shared figures leave out any class with fewer than {policy.min_scored_images}.")
    print("The server also sees this site's network address, when it is online, how long it works,")
    print("and its Flower version.", *policy.promises(), sep="\n")
    print(f"\nFiles in {folder.root} that derive from patients:\n")
    print_table(["file", "holds"], PATIENT_FILES.items(), text_columns=2)


def _write_sharing_page(arguments: argparse.Namespace) -> None:
    from locum.client.console.sharing_page import sharing_document
    from locum.common.data.outputs import check_outputs
    from locum.common.system.files import write_file

    if arguments.out.suffix.lower() not in (".html", ".htm"):
        raise InputError("--out writes a web page, so its name must end in .html.")
    folder = None if arguments.share else site_folder(arguments)
    policy = folder.policy() if folder else chosen_policy(arguments)
    check_outputs([arguments.out])
    write_file(arguments.out, sharing_document(policy, folder))
    print(f"Wrote {arguments.out}. Open it in a browser to read or print it.")


def add_protections(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--secure",
        action="store_true",
        help="share only inside sums over three or more hospitals, and withhold what no sum hides",
    )
    parser.add_argument(
        "--epsilon",
        type=float,
        metavar="E",
        help="a budget of differential privacy for each patient; only noisy statistics then leave",
    )
    parser.add_argument(
        "--delta", type=float, metavar="D", help="the budget's delta (default: 1e-6)"
    )


def chosen_policy(arguments: argparse.Namespace) -> "Policy":
    from locum.client.federation.policy import Policy
    from locum.common.config import override

    if arguments.delta is not None and arguments.epsilon is None:
        raise InputError("--delta is part of a privacy budget, so it needs --epsilon.")
    budget = {"epsilon": arguments.epsilon, "delta": arguments.delta}
    return override(
        Policy.sharing(re.findall(r"[^\s,;]+", arguments.share)),
        secure=arguments.secure,
        budget=None if arguments.epsilon is None else budget,
    )
