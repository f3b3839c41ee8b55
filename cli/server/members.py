"""Which hospitals take part, and which of their new classes travel."""

import logging
from pathlib import Path

from locum.cli.flags import ServerState
from locum.cli.printing import print_table

log = logging.getLogger(__name__)


def invite(name: str, /, *, out: Path, state: ServerState = ServerState()) -> None:
    """Write a single-use invitation for a hospital, valid for 30 days.

    Args:
        name: The site's name in the study.
        out: Where to write the invitation.
    """
    from locum.common.data.outputs import check_outputs
    from locum.server.deploy import registry

    folder = state.open()
    check_outputs([out], [folder.root])
    invitation = registry.invite(folder, name, out)
    print(f"Wrote {out}. Send it to {invitation.site} privately.")
    print(f"It works once, until {invitation.expires:%Y-%m-%d}.")
    if invitation.site not in (site.name for site in folder.config.study.sites):
        log.info("The study does not list %s, so it joins after the others.", invitation.site)


def admit(request: Path, /, *, state: ServerState = ServerState()) -> None:
    """Register the key in a hospital's request. The server may be running.

    Args:
        request: The file that `locum site init` wrote.
    """
    from locum.common.config import read_stored
    from locum.common.protocol.enrolment import JoinRequest, key_fingerprint
    from locum.server.deploy import registry

    asked = read_stored(JoinRequest, request)
    registry.admit(state.open(), asked)
    print(f"Admitted {asked.site}. Fingerprint: {key_fingerprint(asked.public_key)}")
    print("Compare it with the hospital's. If they differ, revoke the site.")


def revoke(name: str, /, *, state: ServerState = ServerState()) -> None:
    """Shut a site out, also while it is connected, and drop its summaries and its batches.

    The study also stops waiting for a site that never came.

    Args:
        name: The site's name in the study.
    """
    from locum.server.deploy import registry

    folder = state.open()
    name = registry.revoke(folder, name)

    from locum.server.study.checkpoint import drop_revoked

    drop_revoked(folder)
    print(f"Revoked {name}.")


def peers(*, out: Path, state: ServerState = ServerState()) -> None:
    """Write the list of the admitted hospitals and their keys, for `locum site trust`.

    Args:
        out: Where to write the list.
    """
    from locum.common.data.outputs import check_outputs
    from locum.server.deploy import registry

    folder = state.open()
    check_outputs([out], [folder.root])
    listed = registry.write_peers(folder, out)
    print(f"Wrote {out}, which lists {', '.join(listed.keys)}. It holds no secret.")
    print("Send it to each of them. They compare its code with one another, and not through you.")


def classes(*, state: ServerState = ServerState()) -> None:
    """List the new classes that sites have offered."""
    from locum.server.deploy.status import class_offers

    if offers := class_offers(state.open()):
        rows = [
            [offer.name, offer.state, site, images]
            for offer in offers
            for site, images in offer.images.items()
        ]
        print_table(["class", "state", "from", "images"], rows, text_columns=3)
    else:
        print("No site has offered a new class.")


def approve(name: str, /, *, state: ServerState = ServerState()) -> None:
    """Let a new class travel to every site. The server may be running, and it cannot be undone.

    Args:
        name: A class that `locum server classes` lists.
    """
    from locum.server.deploy import registry

    name = registry.approve(state.open(), name)
    print(f"Approved '{name}'. The shared model now brings it to each site that lacks it.")
