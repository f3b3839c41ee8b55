"""A site's own key, and the other hospitals' keys that it has pinned."""

import logging
from collections.abc import Collection, Mapping

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from cryptography.hazmat.primitives.serialization import load_ssh_private_key

from locum.client.federation.policy import Policy
from locum.client.federation.refusals import RefusedError
from locum.client.folder import SiteFolder
from locum.common.config import write_stored
from locum.common.errors import InputError
from locum.common.protocol.enrolment import public_pem
from locum.common.protocol.peers import Peers, read_peers

log = logging.getLogger(__name__)


def read_identity(folder: SiteFolder) -> EllipticCurvePrivateKey:
    key = load_ssh_private_key(folder.key.read_bytes(), None)
    assert isinstance(key, EllipticCurvePrivateKey)
    return key


def check_listed(folder: SiteFolder, peers: Peers) -> None:
    """Each hospital vouches for its own key. Equal codes then vouch for them all."""
    name = folder.config.name
    if peers.strangers({name: public_pem(read_identity(folder).public_key())}):
        raise InputError(
            f"The list does not give this site's key for {name}. Do not trust it. Ask the "
            "coordinator for a list that was written after this site was admitted."
        )


def pin(folder: SiteFolder, peers: Peers, code: str) -> None:
    check_listed(folder, peers)
    if _letters(code) != _letters(peers.code):
        raise InputError(
            "That is not this list's code, so nothing was pinned. Check what you typed. If it is "
            "right, the other hospitals were given another list: tell them and the coordinator."
        )
    write_stored(folder.peers, peers)


def unpin(folder: SiteFolder, fingerprints: Collection[str]) -> Peers | None:
    """Stop trusting the keys that the server has shut out, and give the list that is left.

    For that the server's word is enough.
    """
    if not (peers := read_peers(folder.peers)):
        return None
    if (kept := peers.without(fingerprints)) != peers:
        write_stored(folder.peers, kept)
        gone = ", ".join(site for site in peers.keys if site not in kept.keys)
        log.warning("The server has shut out the key of %s, so it is no longer pinned.", gone)
    return kept


def check_peers(folder: SiteFolder, policy: Policy, identities: Mapping[str, str]) -> None:
    """A site that has pinned no keys takes the server's word, unless it demands secure sums."""
    peers = read_peers(folder.peers)
    if peers is None and policy.secure:
        cause = "The policy demands secure sums, and no other hospital's key is pinned"
    elif peers and (strangers := peers.strangers(identities)):
        cause = f"The keys of {', '.join(strangers)} are not the pinned ones"
    else:
        return
    cure = "Get the list of hospitals from the coordinator, and run `locum site trust`"
    raise RefusedError("unknown_peers", f"{cause}. {cure}.")


def _letters(code: str) -> list[str]:
    return [letter for letter in code.upper() if letter.isalnum()]
