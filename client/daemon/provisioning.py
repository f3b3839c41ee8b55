"""`site init`: making a hospital's state folder, its key and its request to join."""

from datetime import UTC, datetime
from pathlib import Path

from cryptography.hazmat.primitives.serialization import PrivateFormat

from locum.client.data.holdout import read_holdout
from locum.client.federation.policy import Policy
from locum.client.folder import SiteConfig, SiteFolder
from locum.common.config import write_stored
from locum.common.data.opening import read_rows
from locum.common.data.patients import with_patients
from locum.common.errors import InputError
from locum.common.protocol.enrolment import (
    Invitation,
    JoinRequest,
    new_key,
    private_bytes,
    proof,
    public_pem,
)
from locum.common.protocol.version import PROTOCOL, cure_at_site
from locum.common.system.files import check_writable, write_file
from locum.common.system.state_folders import creating


def provision(
    root: Path, invitation: Invitation, config: SiteConfig, policy: Policy, request_file: Path
) -> JoinRequest:
    if invitation.expires < datetime.now(UTC):
        raise InputError("The invitation has expired. Ask the coordinator for a new one.")
    if invitation.protocol > PROTOCOL:  # An older server may have been upgraded since.
        raise InputError(cure_at_site(invitation.protocol))
    if not config.images.exists():
        raise InputError(f"{config.images} does not exist. Give the folder of the site's images.")
    if root.resolve().is_relative_to(config.images.resolve()):
        raise InputError("Locum only reads the image folder. Put --dir outside it.")
    holdout = read_holdout(config) if config.eval_labels else None
    rows = with_patients(read_rows(config.labels, config.layout)) if config.labels else []
    if policy.budget and rows and not any(row.patient for row in rows):
        raise InputError(
            f"A privacy budget is by patient, and {config.labels} names none. Add a column called "
            "patient, or name the patients' column with --group-column."
        )

    key = new_key()
    public = public_pem(key.public_key())
    request = JoinRequest(
        site=config.name, public_key=public, proof=proof(invitation.token, public)
    )
    with creating(root) as scratch:
        check_writable(request_file)
        folder = SiteFolder(scratch)
        write_file(folder.key, private_bytes(key, PrivateFormat.OpenSSH))
        write_file(folder.ca, invitation.ca)
        folder.write_settings(config, policy)
        if holdout:
            folder.store.put("held out", holdout)
    write_stored(request_file, request)
    return request
