"""Who is invited, admitted or revoked. A site is its key."""

import hmac
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock

from locum.common.config import read_stored, validate, write_stored
from locum.common.data.text import fold, match_classes
from locum.common.errors import InputError
from locum.common.model.manifest import MAX_CLASSES
from locum.common.protocol.enrolment import (
    Invitation,
    JoinRequest,
    KeyInvitation,
    PublicKey,
    key_fingerprint,
    proof,
)
from locum.common.protocol.peers import Peers
from locum.common.record import Record
from locum.common.study import Site
from locum.server.deploy.certificates import TlsFiles
from locum.server.folder import ServerFolder

INVITATION_LIFE = timedelta(days=30)


class Member(Record):
    state: Literal["invited", "admitted", "rekeying", "revoked"]
    token: str | None = None  # until the invitation is used
    expires: datetime | None = None
    public_key: PublicKey | None = None


class Registry(Record):
    format_version: int = 1
    sites: dict[str, Member] = {}
    revoked_keys: list[PublicKey] = []
    approved: list[str] = []  # the new classes that may travel

    @property
    def admitted(self) -> dict[bytes, str]:
        """Names by key, in the order of invitation."""
        return {m.public_key.encode(): name for name, m in self.sites.items() if m.public_key}

    @property
    def revoked(self) -> set[str]:
        return {name for name, member in self.sites.items() if member.state == "revoked"}

    @property
    def dismissed(self) -> set[str]:
        """The revoked sites that are not invited again, and so are not waited for."""
        return {name for name in self.revoked if self.sites[name].token is None}


def read_registry(folder: ServerFolder) -> Registry:
    return read_stored(Registry, folder.registry) if folder.registry.exists() else Registry()


def invite(folder: ServerFolder, name: str, out: Path) -> Invitation:
    """Write an invitation. It replaces any earlier one of that site."""
    with _editing(folder) as registry:
        name = _known_spelling(folder, registry, validate(Site, {"name": name}, "NAME").name)
        state = registry.sites[name].state if name in registry.sites else "invited"
        if state in ("admitted", "rekeying"):
            raise InputError(
                f"{name} has already joined. To give it a new key, run `locum server rekey`."
            )
        invitation = Invitation(**_invitation_fields(folder, name))
        write_stored(out, invitation)
        # A revoked site stays so until it is admitted again.
        registry.sites[name] = Member(
            state=state, token=invitation.token, expires=invitation.expires
        )
    return invitation


def rekey(folder: ServerFolder, name: str, out: Path) -> KeyInvitation:
    """Shut a site's key out, and invite it to make another. What it has contributed stays."""
    with _editing(folder) as registry:
        name = _known_spelling(folder, registry, name)
        member = registry.sites.get(name)
        if member is None or member.state == "invited":
            raise InputError(f"No site '{name}' was admitted. `locum server status` lists them.")
        registry.revoked_keys.extend(filter(None, [member.public_key]))
        retired = tuple(map(key_fingerprint, registry.revoked_keys))
        invitation = KeyInvitation(**_invitation_fields(folder, name), retired_keys=retired)
        write_stored(out, invitation)
        folder.audit.record("retired", name, "key", (member.public_key or "").encode())
        registry.sites[name] = Member(
            state="revoked" if member.state == "revoked" else "rekeying",
            token=invitation.token,
            expires=invitation.expires,
        )
    return invitation


def admit(folder: ServerFolder, request: JoinRequest) -> bool:
    """Register the key of a request. Returns whether the site had been in the study before."""
    name, key = request.site, request.public_key
    with _editing(folder) as registry:
        member = registry.sites.get(name)
        if key in registry.revoked_keys:
            raise InputError(
                f"This key was revoked. With `locum server rekey`, {name} can make another."
            )
        if key.encode() in registry.admitted:
            raise InputError(f"This key is already admitted, as {registry.admitted[key.encode()]}.")
        if member and member.state == "admitted":
            raise InputError(f"The invitation of {name} was already used, with another key.")
        again = "rekey" if member and member.state == "rekeying" else "invite"
        cure = f"`locum server {again}` writes a new one."
        if not (
            member and member.token and hmac.compare_digest(proof(member.token, key), request.proof)
        ):
            raise InputError(f"The request answers no open invitation of {name}. {cure}")
        if member.expires and member.expires < datetime.now(UTC):
            raise InputError(f"The invitation of {name} has expired. {cure}")
        folder.audit.record("admitted", name, "key", key.encode())
        registry.sites[name] = Member(state="admitted", public_key=key)
    return member.state != "invited"


def revoke(folder: ServerFolder, name: str) -> str:
    """Shut a site out, or cancel its invitation, or stop waiting for it. Returns its name."""
    with _editing(folder) as registry:
        name = known_site(folder, registry, name)
        key = registry.sites[name].public_key if name in registry.sites else None
        folder.audit.record("revoked", name, "key", (key or "").encode())
        registry.revoked_keys.extend([key] if key else [])
        registry.sites[name] = Member(state="revoked")
    return name


def approve(folder: ServerFolder, name: str) -> str:
    """Let a class that a site has offered travel on. Returns its name."""
    history = folder.history()
    offered = history.offered if history else []
    [name] = match_classes([name], offered)
    if history is None or name not in offered:
        raise InputError(f"No site has offered '{name}'. `locum server classes` lists the offers.")
    with _editing(folder) as registry:
        if name not in registry.approved:
            if len({*history.manifest.classes, *registry.approved}) >= MAX_CLASSES:
                raise InputError(f"A model may have {MAX_CLASSES} classes.")
            folder.audit.record("approved", "the coordinator", "class", name.encode())
            registry.approved.append(name)
    return name


def write_peers(folder: ServerFolder, out: Path) -> Peers:
    members = read_registry(folder).sites.items()
    peers = Peers(keys={name: member.public_key for name, member in members if member.public_key})
    if not peers.keys:
        raise InputError("No site is admitted yet. Write the list once they all are.")
    write_stored(out, peers)
    return peers


def _invitation_fields(folder: ServerFolder, name: str) -> dict[str, Any]:
    return {
        "study": folder.config.study.name,
        "site": name,
        "host": folder.endpoint.hosts[0],
        "port": folder.endpoint.port,
        "ca": TlsFiles(folder.tls).authority(),
        "token": secrets.token_hex(32),
        "expires": datetime.now(UTC).replace(microsecond=0) + INVITATION_LIFE,
    }


def known_site(folder: ServerFolder, registry: Registry, name: str) -> str:
    name = _known_spelling(folder, registry, name)
    if name not in (*registry.sites, *(site.name for site in folder.config.study.sites)):
        raise InputError(f"There is no site '{name}'. `locum server status` lists them.")
    return name


def _known_spelling(folder: ServerFolder, registry: Registry, name: str) -> str:
    known = (*registry.sites, *(site.name for site in folder.config.study.sites))
    return next((other for other in known if fold(other) == fold(name)), name)


@contextmanager
def _editing(folder: ServerFolder) -> Iterator[Registry]:
    with FileLock(folder.registry.with_suffix(".lock"), mode=0o600):
        registry = read_registry(folder)
        yield registry
        write_stored(folder.registry, registry)
