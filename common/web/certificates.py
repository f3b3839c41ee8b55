"""The certificate with which a web server speaks TLS: the user's own, or one that Locum makes."""

import hashlib
import socket
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

from locum.common.errors import InputError
from locum.common.system.addresses import ip_address, is_every_address
from locum.common.system.files import write_file


@dataclass(frozen=True)
class Certificate:
    """Two PEM files, or one that holds both."""

    chain: Path
    key: Path

    def check(self) -> None:
        try:
            # With no password given, OpenSSL would ask for one at a terminal that may not exist.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.chain, self.key, "")
        except ssl.SSLError as error:
            raise InputError(
                f"{self.chain} and {self.key} are not a certificate and its key. Both must be "
                "whole, in PEM form, and the key must have no password."
            ) from error
        except OSError as error:
            raise InputError(
                f"Cannot read {self.chain} or {self.key}: {error.strerror}."
            ) from error


def self_signed(hosts: Sequence[str]) -> tuple[str, str]:
    """Make a certificate for these names and addresses. Returns it and its key, in PEM.

    Its clients trust this very certificate and no authority, so it needs no end.
    """
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, serial = ec.generate_private_key(ec.SECP384R1()), x509.random_serial_number()
    # A client that trusts several of them looks each up by its name.
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"Locum {serial:x}"[:14])])
    subjects = [
        x509.IPAddress(address)
        if (address := ip_address(host))
        else x509.DNSName(host.encode("idna").decode())
        for host in dict.fromkeys(hosts)
    ]
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(serial)
        .not_valid_before(datetime(2000, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC))  # RFC 5280, 4.1.2.5
        .add_extension(x509.SubjectAlternativeName(subjects), critical=False)
        .sign(key, hashes.SHA384())
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return certificate.public_bytes(Encoding.PEM).decode(), private.decode()


def kept_certificate(host: str, folder: Path | None = None) -> Certificate:
    """The certificate for listening on `host`. It is made once, since clients pin it.

    It is kept under `folder`, or else under the user's own.
    """
    from platformdirs import user_state_path

    stem = (folder or user_state_path("locum")) / "certificates" / quote(host.lower(), safe="")
    kept = Certificate(Path(f"{stem}.crt"), Path(f"{stem}.key"))
    if not (kept.chain.exists() and kept.key.exists()):
        try:
            chain, key = self_signed(_names_of(host))
        except UnicodeError as error:
            raise InputError(f"'{host}' is no host name or address.") from error
        write_file(kept.key, key)
        write_file(kept.chain, chain)
    kept.check()
    return kept


def fingerprint(certificate: Path) -> str:
    """The SHA-256 of a file's one certificate, as a browser shows it."""
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate.read_text())).digest().hex(":")


def _names_of(host: str) -> list[str]:
    """What a client may dial to reach a server that listens on `host`."""
    import psutil

    if not is_every_address(host):
        return [host, socket.gethostname()]
    addresses = [
        found.address.partition("%")[0]
        for interface in psutil.net_if_addrs().values()
        for found in interface
        if found.family in (socket.AF_INET, socket.AF_INET6)
    ]
    return [socket.gethostname(), "localhost", *addresses]
