"""The study's certificate authority and the server's certificate."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    PrivateFormat,
    load_pem_private_key,
)
from cryptography.x509 import verification
from cryptography.x509.oid import ExtendedKeyUsageOID

from locum.common.errors import InputError
from locum.common.protocol.enrolment import new_key, private_bytes
from locum.common.system.addresses import ip_address
from locum.common.system.files import write_file

CA_LIFE = timedelta(days=3650)
SERVER_LIFE = timedelta(days=825)


@dataclass(frozen=True)
class OwnCertificate:
    """The organisation's own files, in PEM."""

    certificate: Path  # the server's, then any intermediate ones
    key: Path
    ca: Path


class TlsFiles:
    def __init__(self, folder: Path) -> None:
        self.ca = folder / "ca.pem"
        self.ca_key = folder / "ca.key"
        # The chain and its key in one file, so that a renewal replaces both or neither.
        self.server = folder / "server.pem"

    def make_authority(self) -> None:
        key = new_key()
        write_file(self.ca_key, private_bytes(key, PrivateFormat.PKCS8))
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        certificate = (
            _builder("Locum study CA", key, key, CA_LIFE)
            .issuer_name(_name("Locum study CA"))
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(usage, critical=True)  # signs certificates and revocation lists
            .sign(key, hashes.SHA384())
        )
        write_file(self.ca, certificate.public_bytes(Encoding.PEM))

    def issue(self, hosts: Sequence[str]) -> None:
        """Give the server a new certificate from the study's own authority."""
        if not self.ca_key.exists():
            raise InputError("This server uses your own CA. Give --certificate, --key and --ca.")
        with self._reading(self.ca_key) as pem:
            signer, key = load_pem_private_key(pem, None), new_key()
        assert isinstance(signer, ec.EllipticCurvePrivateKey)
        purpose = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        certificate = (
            _builder("Locum server", key, signer, SERVER_LIFE)
            .issuer_name(self._certificates(self.ca)[0].subject)
            .add_extension(x509.SubjectAlternativeName(map(_subject, hosts)), critical=False)
            .add_extension(purpose, critical=False)
            .sign(signer, hashes.SHA384())
        )
        pem = certificate.public_bytes(Encoding.PEM) + private_bytes(key, PrivateFormat.PKCS8)
        write_file(self.server, pem)

    def adopt(self, own: OwnCertificate, hosts: Sequence[str], new_ca: bool = False) -> None:
        """Take the organisation's files, after checking them as a site will."""
        try:
            leaf, *chain = x509.load_pem_x509_certificates(own.certificate.read_bytes())
            roots = x509.load_pem_x509_certificates(own.ca.read_bytes())
            key = load_pem_private_key(own.key.read_bytes(), None)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"Cannot read the certificate, key or CA ({error}). Give PEM files, with a key "
                "that has no passphrase."
            ) from error
        if key.public_key() != leaf.public_key():
            raise InputError(f"{own.key} is not the key of {own.certificate}.")
        for host in hosts:
            _verify(leaf, chain, roots, host)
        trusted = self._certificates(self.ca) if self.ca.exists() else roots
        if not (new_ca or set(roots) <= set(trusted)):
            raise InputError(
                f"The sites trust {self.ca}, and {own.ca} is another CA. To change it, add "
                "--new-ca, and replace ca.pem in every site's folder."
            )
        if set(roots) != set(trusted):
            self.ca_key.unlink(missing_ok=True)
        # Written anew, so that no key that shared a file with the CA reaches an invitation.
        write_file(self.ca, b"".join(root.public_bytes(Encoding.PEM) for root in roots))
        pem = b"".join(link.public_bytes(Encoding.PEM) for link in (leaf, *chain))
        write_file(self.server, pem + own.key.read_bytes())

    def expiries(self) -> dict[str, datetime]:
        return {
            name: self._certificates(path)[0].not_valid_after_utc
            for name, path in {"server": self.server, "ca": self.ca}.items()
        }

    def authority(self) -> str:
        """The CA in PEM, for an invitation."""
        return "".join(c.public_bytes(Encoding.PEM).decode() for c in self._certificates(self.ca))

    def check(self) -> None:
        """Fail here, rather than again and again in nginx."""
        self._certificates(self.server)
        with self._reading(self.server) as pem:
            load_pem_private_key(pem, None)

    def _certificates(self, path: Path) -> list[x509.Certificate]:
        with self._reading(path) as pem:
            return x509.load_pem_x509_certificates(pem)

    @contextmanager
    def _reading(self, path: Path) -> Iterator[bytes]:
        try:
            yield path.read_bytes()
        except (OSError, ValueError, TypeError) as error:
            cure = "Run `locum server renew`" if path == self.server else "Restore it from a backup"
            raise InputError(f"{path} is damaged or cannot be read. {cure}.") from error


def _verify(
    leaf: x509.Certificate, chain: list[x509.Certificate], roots: list[x509.Certificate], host: str
) -> None:
    """The chain, the dates and the name. A private CA need not follow the web's other rules."""
    lenient, any_criticality = (
        verification.ExtensionPolicy.permit_all(),
        verification.Criticality.AGNOSTIC,
    )
    policy = (
        verification.PolicyBuilder()
        .store(verification.Store(roots))
        .extension_policies(
            ca_policy=lenient.require_present(x509.BasicConstraints, any_criticality, None),
            ee_policy=lenient.require_present(x509.SubjectAlternativeName, any_criticality, None),
        )
    )
    try:
        policy.build_server_verifier(_subject(host)).verify(leaf, chain)
    except verification.VerificationError as error:
        raise InputError(
            f"The certificate is not valid for {host} under that CA: {error}"
        ) from error


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


def _subject(host: str) -> x509.DNSName | x509.IPAddress:
    address = ip_address(host)
    return x509.IPAddress(address) if address else x509.DNSName(host)


def _builder(
    name: str, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey, life: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(_name(name))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + life)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(issuer, critical=False)
    )
