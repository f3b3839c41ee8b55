"""Making the server's folder, and keeping its certificate valid."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import Parameter

from locum.cli.flags import DataRoot, Device, Seed, ServerState
from locum.common.errors import InputError

if TYPE_CHECKING:
    from locum.server.deploy.certificates import OwnCertificate


@Parameter(name="*", group="Your organisation's own certificate, in PEM")
@dataclass(frozen=True)
class CertificateFlags:
    """A certificate in place of one from Locum's own authority.

    Args:
        certificate: The server's certificate, with any intermediate ones.
        key: Its private key, with no passphrase.
        ca: The authority that signed it, which the sites will trust.
    """

    certificate: Path | None = None
    key: Path | None = None
    ca: Path | None = None

    def files(self) -> "OwnCertificate | None":
        from locum.server.deploy.certificates import OwnCertificate

        if self.certificate and self.key and self.ca:
            return OwnCertificate(self.certificate, self.key, self.ca)
        if self.certificate or self.key or self.ca:
            raise InputError("--certificate, --key and --ca go together.")
        return None


def init(
    *,
    study: Path,
    source: Path,
    host: list[str],
    port: int = 8443,
    listen: str | None = None,
    data: DataRoot = None,
    own: CertificateFlags = CertificateFlags(),
    seed: Seed = None,
    device: Device = "auto",
    state: ServerState = ServerState(),
) -> None:
    """Make the coordinator's state folder, with a CA and a certificate.

    Args:
        study: A TOML file with the source, the sites and the settings.
        source: The source model's bundle.
        host: A name or address of this machine. It can be repeated, and sites dial the first.
        port: The one port that sites dial.
        listen: The address to listen on (default: all, or loopback for a loopback host).
    """
    from locum.common.config import override
    from locum.common.study import locate, read_study
    from locum.server.deploy.provisioning import endpoint_for, provision
    from locum.server.folder import ServerConfig

    plan = override(read_study(study), seed=seed)
    config = ServerConfig(
        study=plan,
        source_data=locate(plan.source.data, study, data),
        device=device,
        endpoint=endpoint_for(host, port, listen),
    )
    provision(state.dir, config, source, own.files())
    print(f"Made {state.dir}. Next, `locum server invite` each site:")
    print(" ", ", ".join(site.name for site in plan.sites))


def renew(
    *,
    own: CertificateFlags = CertificateFlags(),
    new_ca: bool = False,
    state: ServerState = ServerState(),
) -> None:
    """Replace the server's certificate. The server may be running.

    Args:
        new_ca: Allow a CA that the sites lack.
    """
    from locum.server.deploy.certificates import TlsFiles

    folder = state.open()
    tls = TlsFiles(folder.tls)
    if files := own.files():
        tls.adopt(files, folder.endpoint.hosts, new_ca)
    else:
        tls.issue(folder.endpoint.hosts)
    print(f"The certificate is valid until {tls.expiries()['server']:%Y-%m-%d}.")
