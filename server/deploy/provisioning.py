"""`server init`: making the coordinator's state folder."""

from collections.abc import Sequence
from pathlib import Path

from locum.common.config import validate, write_stored
from locum.common.errors import InputError
from locum.common.model.computing import choose_device
from locum.common.model.loading import load_shared
from locum.common.study import Study
from locum.common.system.addresses import is_loopback
from locum.common.system.state_folders import creating
from locum.common.unused_settings import warn_of_unused
from locum.server.deploy.certificates import OwnCertificate, TlsFiles
from locum.server.folder import Endpoint, ServerConfig, ServerFolder
from locum.server.training.source_data import check_classes


def endpoint_for(hosts: Sequence[str], port: int, listen: str | None) -> Endpoint:
    """By default the port opens on every interface, unless every host is this machine's own."""
    local = "::1" if "::1" in hosts[:1] else "127.0.0.1"
    everywhere = "::" if any(":" in host for host in hosts) else "0.0.0.0"
    listen = listen or (local if all(map(is_loopback, hosts)) else everywhere)
    return validate(Endpoint, {"hosts": hosts, "port": port, "listen": listen}, "the command line")


def provision(root: Path, config: ServerConfig, source: Path, own: OwnCertificate | None) -> None:
    assert config.endpoint is not None
    _check_sums(config.study)
    choose_device(config.device)
    bundle = load_shared(source)
    warn_of_unused("server init", config.study, bundle.manifest)
    table = config.study.source.open(config.source_data, model=bundle.manifest)
    check_classes(table, bundle.manifest.source_classes)
    with creating(root) as scratch:
        folder = ServerFolder(scratch)
        tls = TlsFiles(folder.tls)
        if own:
            tls.adopt(own, config.endpoint.hosts)
        else:
            tls.make_authority()
            tls.issue(config.endpoint.hosts)
        bundle.store(folder.source)
        write_stored(folder.config_file, config)


def _check_sums(study: Study) -> None:
    """A study that is too small for secure sums must say whether to wait or to do without."""
    if not study.lacks_sites_for_sums:
        return
    count, setting, unmasked = (
        (f"{len(study.rap_sites)} in its rounds", '"statistics"', "update")
        if study.most_secure
        else (len(study.sites), "false", "update and statistics")
    )
    raise InputError(
        f"A secure sum needs three sites, and this study has {count}. Under [federation] in the "
        f"study file, write secure = {setting}, and the server sees each site's {unmasked}. Or "
        "write secure = true, and these wait until enough sites have joined."
    )
