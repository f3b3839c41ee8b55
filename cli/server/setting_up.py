"""Making the server's folder, and keeping its certificate valid."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from locum.cli.parsing import add_data_root, add_device, add_seed
from locum.cli.state_folders import Add, server_folder
from locum.common.errors import InputError

if TYPE_CHECKING:
    from locum.server.deploy.certificates import OwnCertificate


def register(add: Add) -> None:
    parser = add(init)
    parser.add_argument(
        "--study",
        type=Path,
        required=True,
        metavar="STUDY.toml",
        help="the source, the sites and the settings",
    )
    parser.add_argument(
        "--source", type=Path, required=True, metavar="BUNDLE", help="the source model"
    )
    add_data_root(parser)
    parser.add_argument(
        "--host",
        action="append",
        required=True,
        metavar="NAME",
        help="a name or address of this machine; repeatable, and sites dial the first",
    )
    parser.add_argument(
        "--port",
        type=int,
        default=8443,
        metavar="N",
        help="the one port that sites dial (default: 8443)",
    )
    parser.add_argument(
        "--listen",
        metavar="ADDRESS",
        help="the address to listen on (default: all, or loopback for a loopback host)",
    )
    _add_own_certificate(parser)
    add_seed(parser)
    add_device(parser)

    parser = add(renew)
    _add_own_certificate(parser)
    parser.add_argument("--new-ca", action="store_true", help="allow a CA that the sites lack")


def init(arguments: argparse.Namespace) -> None:
    """Make the coordinator's state folder, with a CA and a certificate."""
    from locum.common.config import override
    from locum.common.study import locate, read_study
    from locum.server.deploy.provisioning import endpoint_for, provision
    from locum.server.folder import ServerConfig

    study = override(read_study(arguments.study), seed=arguments.seed)
    config = ServerConfig(
        study=study,
        source_data=locate(study.source.data, arguments.study, arguments.data),
        device=arguments.device,
        endpoint=endpoint_for(arguments.host, arguments.port, arguments.listen),
    )
    provision(arguments.dir, config, arguments.source, _own_certificate(arguments))
    print(f"Made {arguments.dir}. Next, `locum server invite` each site:")
    print(" ", ", ".join(site.name for site in study.sites))


def renew(arguments: argparse.Namespace) -> None:
    """Replace the server's certificate. The server may be running."""
    from locum.server.deploy.certificates import TlsFiles

    folder = server_folder(arguments)
    tls = TlsFiles(folder.tls)
    if own := _own_certificate(arguments):
        tls.adopt(own, folder.endpoint.hosts, arguments.new_ca)
    else:
        tls.issue(folder.endpoint.hosts)
    print(f"The certificate is valid until {tls.expiries()['server']:%Y-%m-%d}.")


def _add_own_certificate(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("your organisation's own certificate, in PEM")
    for flag, meaning in {
        "--certificate": "your own certificate for the server, with any intermediate ones",
        "--key": "its private key, with no passphrase",
        "--ca": "the authority that signed it, which the sites will trust",
    }.items():
        group.add_argument(flag, type=Path, metavar="FILE", help=meaning)


def _own_certificate(arguments: argparse.Namespace) -> "OwnCertificate | None":
    from locum.server.deploy.certificates import OwnCertificate

    files = (arguments.certificate, arguments.key, arguments.ca)
    if any(files) and not all(files):
        raise InputError("--certificate, --key and --ca go together.")
    return OwnCertificate(*files) if all(files) else None
