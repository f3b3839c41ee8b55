"""Replacing a site's key."""

from pathlib import Path

from locum.cli.flags import SiteState


def rekey(invitation: Path, /, *, request: Path, state: SiteState = SiteState()) -> None:
    """Replace a lost, damaged or stolen key. The ledger, the budget and the models all stay.

    Stop the edge client first.

    Args:
        invitation: The file that the coordinator's `locum server rekey` wrote.
        request: Where to write the request for the coordinator.
    """
    from locum.client.daemon.new_key import replace_key
    from locum.common.config import read_stored
    from locum.common.data.outputs import check_outputs
    from locum.common.protocol.enrolment import KeyInvitation, key_fingerprint

    folder = state.open()
    check_outputs([request], [invitation, folder.root])
    asked = replace_key(folder, read_stored(KeyInvitation, invitation), request)
    print(f"Wrote {request}. Send it to the coordinator, and start the site once it is admitted.")
    if folder.peers.exists():
        print("Then pin the coordinator's new list of keys, with `locum site trust`.")
    print(f"Compare this fingerprint by telephone: {key_fingerprint(asked.public_key)}")
