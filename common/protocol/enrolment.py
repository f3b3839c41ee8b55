"""The two files with which a hospital joins: the invitation, and its answer."""

import base64
import hashlib
import hmac
import re
from datetime import datetime
from typing import Annotated

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_pem_public_key,
)
from pydantic import AfterValidator, Field, model_validator

from locum.common.names import SiteName
from locum.common.protocol.version import PROTOCOL
from locum.common.record import Record
from locum.common.system.addresses import ip_address


def _check_host(host: str) -> str:
    if not (ip_address(host) or re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]{0,252}", host)):
        raise ValueError(f"{host!r} is no host name or address; leave out https:// and the port")
    return host.lower()


def _check_public_key(pem: str) -> str:
    """Spell the key as Flower does, so that equal keys are equal text."""
    key = load_pem_public_key(pem.encode())
    if not (isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == "secp384r1"):
        raise ValueError("the key is not an ECDSA P-384 key")
    return public_pem(key)


Host = Annotated[str, AfterValidator(_check_host)]
Port = Annotated[int, Field(ge=1, le=65535)]
PublicKey = Annotated[str, AfterValidator(_check_public_key)]


class _Invitation(Record):
    """Secret until it has been used: whoever holds it can ask to join as this site."""

    format_version: int = 1
    study: str
    site: SiteName
    host: Host
    port: Port
    protocol: int = PROTOCOL
    ca: str
    token: str
    expires: datetime


class Invitation(_Invitation):
    """For a new state folder."""

    @model_validator(mode="before")
    @classmethod
    def _check_use(cls, given: object) -> object:
        if isinstance(given, dict) and "retired_keys" in given:
            raise ValueError(
                "it replaces a key, so give it to `locum site rekey`. A new folder would have no "
                "ledger, and would send the same patients again"
            )
        return given


class KeyInvitation(_Invitation):
    """For a new key in the state folder that the site has."""

    retired_keys: tuple[str, ...]  # the fingerprints of those that the server has shut out

    @model_validator(mode="before")
    @classmethod
    def _check_use(cls, given: object) -> object:
        if isinstance(given, dict) and "retired_keys" not in given:
            raise ValueError(
                "it is not the file that the coordinator's `locum server rekey` writes"
            )
        return given


class JoinRequest(Record):
    """Public. The proof ties this key, and no other, to the invitation."""

    format_version: int = 1
    site: SiteName
    public_key: PublicKey
    proof: str = Field(pattern="^[0-9a-f]{64}$")


def proof(token: str, public_key: str) -> str:
    return hmac.new(token.encode(), public_key.encode(), "sha256").hexdigest()


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP384R1())


def private_bytes(key: ec.EllipticCurvePrivateKey, form: PrivateFormat) -> bytes:
    return key.private_bytes(Encoding.PEM, form, NoEncryption())


def public_pem(key: ec.EllipticCurvePublicKey) -> str:
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def key_fingerprint(pem: str) -> str:
    """For two people to compare by telephone."""
    digest = base64.b32encode(hashlib.sha256(pem.encode()).digest()).decode()
    return "-".join(digest[start : start + 4] for start in range(0, 32, 4))
