"""Which hospitals take part, and which of their new classes travel."""

import argparse
import logging
from pathlib import Path

from locum.cli.parsing import add_out
from locum.cli.printing import print_table
from locum.cli.state_folders import Add, server_folder

log = logging.getLogger(__name__)


def register(add: Add) -> None:
    parser = add(invite)
    parser.add_argument("name", metavar="NAME", help="the site's name in the study")
    add_out(parser, "FILE", "where to write the invitation")
    add(admit).add_argument(
        "request", type=Path, metavar="REQUEST", help="the file that `locum site init` wrote"
    )
    add(revoke).add_argument("name", metavar="NAME", help="the site's name in the study")
    add_out(add(peers), "FILE", "where to write the list")
    add(classes)
    add(approve).add_argument("name", metavar="CLASS", help="one that `locum server classes` lists")


def invite(arguments: argparse.Namespace) -> None:
    """Write a single-use invitation for a hospital, valid for 30 days."""
    from locum.common.data.outputs import check_outputs
    from locum.server.deploy import registry

    folder = server_folder(arguments)
    check_outputs([arguments.out], [folder.root])
    invitation = registry.invite(folder, arguments.name, arguments.out)
    print(f"Wrote {arguments.out}. Send it to {invitation.site} privately.")
    print(f"It works once, until {invitation.expires:%Y-%m-%d}.")
    if invitation.site not in (site.name for site in folder.config.study.sites):
        log.info("The study does not list %s, so it joins after the others.", invitation.site)


def admit(arguments: argparse.Namespace) -> None:
    """Register the key in a hospital's request. The server may be running."""
    from locum.common.config import read_stored
    from locum.common.protocol.enrolment import JoinRequest, key_fingerprint
    from locum.server.deploy import registry

    request = read_stored(JoinRequest, arguments.request)
    registry.admit(server_folder(arguments), request)
    print(f"Admitted {request.site}. Fingerprint: {key_fingerprint(request.public_key)}")
    print("Compare it with the hospital's. If they differ, revoke the site.")


def revoke(arguments: argparse.Namespace) -> None:
    """Shut a site out, also while it is connected, and drop its summaries and its batches.

    The study also stops waiting for a site that never came.
    """
    from locum.server.deploy import registry

    folder = server_folder(arguments)
    name = registry.revoke(folder, arguments.name)

    from locum.server.study.checkpoint import drop_revoked

    drop_revoked(folder)
    print(f"Revoked {name}.")


def peers(arguments: argparse.Namespace) -> None:
    """Write the list of the admitted hospitals and their keys, for `locum site trust`."""
    from locum.common.data.outputs import check_outputs
    from locum.server.deploy import registry

    folder = server_folder(arguments)
    check_outputs([arguments.out], [folder.root])
    listed = registry.write_peers(folder, arguments.out)
    print(f"Wrote {arguments.out}, which lists {', '.join(listed.keys)}. It holds no secret.")
    print("Send it to each of them. They compare its code with one another, and not through you.")


def classes(arguments: argparse.Namespace) -> None:
    """List the new classes that sites have offered."""
    from locum.server.deploy.status import class_offers

    if offers := class_offers(server_folder(arguments)):
        rows = [
            [offer.name, offer.state, site, images]
            for offer in offers
            for site, images in offer.images.items()
        ]
        print_table(["class", "state", "from", "images"], rows, text_columns=3)
    else:
        print("No site has offered a new class.")


def approve(arguments: argparse.Namespace) -> None:
    """Let a new class travel to every site. The server may be running, and it cannot be undone."""
    from locum.server.deploy import registry

    name = registry.approve(server_folder(arguments), arguments.name)
    print(f"Approved '{name}'. The shared model now brings it to each site that lacks it.")
