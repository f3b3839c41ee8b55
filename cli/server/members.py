"""Which hospitals take part, and which of their new classes travel."""

import logging
import sys
from pathlib import Path

from locum.cli.flags import ServerState
from locum.cli.printing import print_lines, print_table
from locum.common.errors import InputError, LocumError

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
        log.info(
            "The study does not list %s, so it joins the next series of rounds.", invitation.site
        )


def admit(request: Path, /, *, state: ServerState = ServerState()) -> None:
    """Register the key in a hospital's request. The server may be running.

    Args:
        request: The file that `locum site init` or `locum site rekey` wrote.
    """
    from locum.common.config import read_stored
    from locum.common.protocol.enrolment import JoinRequest, key_fingerprint
    from locum.server.deploy import registry

    asked = read_stored(JoinRequest, request)
    is_new_key = registry.admit(state.open(), asked)
    print(f"Admitted {asked.site}. Fingerprint: {key_fingerprint(asked.public_key)}")
    if is_new_key:
        print("Compare it with the hospital's. If they differ, run `locum server rekey` again.")
        print("Sites that have pinned the old key now need a new list, from `locum server peers`.")
    else:
        print("Compare it with the hospital's. If they differ, revoke the site.")


def rekey(name: str, /, *, out: Path, state: ServerState = ServerState()) -> None:
    """Shut out a site's lost, damaged or stolen key, and invite the site to make another.

    Everything that the site has contributed stays. The server may be running.

    Args:
        name: The site's name in the study.
        out: Where to write the invitation.
    """
    from locum.common.data.outputs import check_outputs
    from locum.server.deploy import registry

    folder = state.open()
    check_outputs([out], [folder.root])
    invitation = registry.rekey(folder, name, out)
    print(f"The key of {invitation.site} is shut out.")
    print(f"Wrote {out}. Send it to the site privately, for `locum site rekey`.")
    print(f"It works once, until {invitation.expires:%Y-%m-%d}.")


def revoke(name: str, /, *, yes: bool = False, state: ServerState = ServerState()) -> None:
    """Take a site out of the study, also while it is connected, and drop what it has contributed.

    If there is anything to drop, it says what, and asks. The study also stops waiting for a site
    that never came. For a lost key, use `locum server rekey` instead.

    Args:
        name: The site's name in the study.
        yes: Do not ask.
    """
    folder = state.open()

    from locum.server.deploy import registry
    from locum.server.deploy.revoking import what_revoking_drops
    from locum.server.study.checkpoint import drop_revoked

    agreed: list[str] = []
    # A running study may pool another batch while the question stands.
    while (dropped := what_revoking_drops(folder, name)) not in ([], agreed):
        print_lines(f"Revoking {name} drops, for good", dropped)
        if not yes:
            _ask_to_revoke()
        agreed = dropped
    name = registry.revoke(folder, name)
    drop_revoked(folder)
    print(f"Revoked {name}.")
    print("The other sites stop trusting its key when they next hear from this server.")


def _ask_to_revoke() -> None:
    print("If the site has only lost its key, `locum server rekey` keeps all of this.")
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError("Nothing was revoked, since there is no terminal to ask at. Add --yes.")
    print("Revoke the site? [y/N] ", end="", flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise LocumError("Nothing was revoked.")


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
    print(f"Approved '{name}'. The next round collects it, and brings it to every site.")
