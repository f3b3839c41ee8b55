"""`site rekey`: replacing a site's key, and nothing else in its folder."""

from datetime import UTC, datetime
from pathlib import Path

from cryptography.hazmat.primitives.serialization import PrivateFormat

from locum.client.daemon.link import read_key
from locum.client.folder import SiteFolder
from locum.common.config import write_stored
from locum.common.data.text import read_text
from locum.common.errors import InputError
from locum.common.protocol.enrolment import (
    JoinRequest,
    KeyInvitation,
    key_fingerprint,
    new_key,
    private_bytes,
    proof,
    public_pem,
)
from locum.common.system.files import check_writable, write_file
from locum.common.system.state_folders import exclusive


def replace_key(folder: SiteFolder, invitation: KeyInvitation, request_file: Path) -> JoinRequest:
    """Make a key, and write the request for it.

    A sound key that the server has not shut out is kept. So a second run writes the same request,
    and an old invitation cannot cost a site the key that works.
    """
    name = folder.config.name
    if invitation.site != name:
        raise InputError(f"The invitation is for {invitation.site}, and {folder.root} is {name}.")
    if invitation.ca.strip() not in read_text(folder.ca):
        raise InputError(
            f"The invitation comes from another server than the one that {folder.ca} names."
        )
    if invitation.expires < datetime.now(UTC):
        raise InputError("The invitation has expired. Ask the coordinator for a new one.")
    check_writable(request_file)
    with exclusive(folder.root):
        public = _public_key(folder)
        if public is None or key_fingerprint(public) in invitation.retired_keys:
            key = new_key()
            write_file(folder.key, private_bytes(key, PrivateFormat.OpenSSH))
            public = public_pem(key.public_key())
    request = JoinRequest(site=name, public_key=public, proof=proof(invitation.token, public))
    write_stored(request_file, request)
    return request


def _public_key(folder: SiteFolder) -> str | None:
    try:
        return public_pem(read_key(folder.key).public_key())
    except InputError:
        return None
