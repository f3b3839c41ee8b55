"""The way from a site to its server: out only, through the hospital's proxy if there is one."""

import os
import ssl
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_ssh_private_key

from locum.client.daemon.claim import SILENCE_SECONDS, Claim
from locum.client.folder import Connection, SiteFolder
from locum.common.config import validate
from locum.common.data.text import read_text
from locum.common.errors import InputError, LocumError
from locum.common.flower import KEY_IN_USE
from locum.common.flower.fleet import FleetApi
from locum.common.protocol.enrolment import key_fingerprint, public_pem
from locum.common.protocol.version import PROTOCOL_HEADER, cure_at_site
from locum.common.system.addresses import is_loopback, with_port
from locum.common.system.files import write_file
from locum.common.system.offline import go_offline

_TIMEOUT = 15


class LinkError(LocumError):
    """The server cannot be reached, or will not have this site."""


def proxy_for(server: Connection) -> str | None:
    """The configured proxy, or else the environment's, which loopback and NO_PROXY bypass."""
    if server.proxy or is_loopback(server.host) or urllib.request.proxy_bypass(server.host):
        return server.proxy
    proxies = urllib.request.getproxies()
    values = {**server.model_dump(), "proxy": proxies.get("https") or proxies.get("all")}
    return validate(Connection, values, "HTTPS_PROXY or ALL_PROXY").proxy


def check_protocol(headers: httpx.Headers) -> None:
    """Refuse a server that would not understand this site, by the headers of its port."""
    spoken = headers.get(PROTOCOL_HEADER, "")
    if not (spoken.isdecimal() and len(spoken) < 10):
        raise LinkError(
            "The answer does not come from a Locum server. Check the address in site.toml, and "
            f"that no proxy removes the header {PROTOCOL_HEADER}."
        )
    if cure := cure_at_site(int(spoken)):
        raise LinkError(cure)


def read_key(path: Path) -> ec.EllipticCurvePrivateKey:
    with suppress(FileNotFoundError, ValueError, TypeError):
        key = load_ssh_private_key(path.read_bytes(), None)
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return key
    raise InputError(
        f"{path} is damaged or missing. Ask the coordinator to run `locum server rekey`, and give "
        "its file to `locum site rekey`. The site keeps everything else."
    )


class Link:
    """Making one sets this process's environment, which Flower's HTTP client obeys."""

    def __init__(self, folder: SiteFolder) -> None:
        server = folder.server
        self.address = with_port(server.host, server.port)
        self.trusted = folder.run / "trusted.pem"
        self._claim = Claim(folder.run / "node")
        self._node = 0  # the SuperLink's number for this key
        self._was_in_use = False
        self._free_since: float | None = None
        self._proxy = proxy_for(server)
        authorities = [folder.ca, *([folder.root / server.extra_ca] if server.extra_ca else [])]
        write_file(self.trusted, "\n".join(map(read_text, authorities)))
        try:
            self._tls = ssl.create_default_context(cafile=self.trusted)
        except ssl.SSLError as error:
            raise InputError(
                f"{' or '.join(map(str, authorities))} is damaged, or is not a CA certificate in "
                "PEM. The coordinator has the study's, as tls/ca.pem."
            ) from error
        key = read_key(folder.key)
        self._fingerprint = key_fingerprint(public_pem(key.public_key()))
        self._fleet = FleetApi(f"https://{self.address}", key, self._tls, _TIMEOUT)
        go_offline(folder.run)
        if self._proxy:
            # For TLS alone. The calls to our own SuperNode are plain HTTP, and so bypass it.
            os.environ["HTTPS_PROXY"] = self._proxy

    def server_headers(self) -> httpx.Headers:
        """The headers with which the server's port answers anyone."""
        try:
            return httpx.head(
                f"https://{self.address}/", verify=self._tls, timeout=_TIMEOUT
            ).headers
        except httpx.HTTPError as error:
            self._free_since = None
            raise LinkError(self._explain(error)) from error

    def check_admission(self) -> None:
        """Check that the key is admitted, and that no copy of this folder is connected with it.

        After a copy was, the key must stay free for a while. Else this folder would take the
        other's place whenever that one reconnects, or the server restarts.
        """
        self.leave()
        free_since, self._free_since = self._free_since, None
        try:
            self._node = self._fleet.activate()
            self._fleet.deactivate(self._node)
        except httpx.HTTPStatusError as error:
            self._was_in_use |= error.response.status_code == KEY_IN_USE
            raise LinkError(self._explain_refusal(error.response.status_code)) from error
        except httpx.HTTPError as error:
            raise LinkError(self._explain(error)) from error
        if self._was_in_use:
            self._free_since = time.monotonic() if free_since is None else free_since
            if time.monotonic() - self._free_since < SILENCE_SECONDS:
                raise LinkError(self._explain_refusal(KEY_IN_USE))
            self._was_in_use = False

    def claim(self) -> Claim:
        """Note that this folder's SuperNode is about to connect, after a `check_admission`."""
        self._claim.make(self._node)
        return self._claim

    def leave(self) -> None:
        """Tell the server that this folder's last SuperNode is gone, if it will listen.

        Flower would turn the next one away until that one's heartbeat had run out.
        """
        if (node := self._claim.node()) is not None:
            with suppress(httpx.TransportError):
                with suppress(httpx.HTTPStatusError):
                    self._fleet.deactivate(node)
                self._claim.drop()

    def _explain_refusal(self, status: int) -> str:
        if status == KEY_IN_USE:
            return (
                f"This site's key ({self._fingerprint}) is in use: a copy of this folder is "
                "connected with it. Stop one of the two for good, since each has a ledger of its "
                "own. This one connects within about two minutes of the other's end."
            )
        if status == httpx.codes.UNAUTHORIZED:
            return "The server refuses this machine's clock. Set it by NTP."
        if status >= httpx.codes.BAD_GATEWAY:
            return "The server is starting or stopping. Try again soon."
        return (
            f"The server does not accept this site's key ({self._fingerprint}). Ask the "
            "coordinator to admit the request, or whether the key was shut out."
        )

    def _explain(self, error: httpx.HTTPError) -> str:
        cause = str(error) or type(error).__name__
        if "mismatch" in cause:
            cure = "Its certificate is for another host name: dial the name in the invitation."
        elif "expired" in cause or "not yet valid" in cause:
            cure = "Check this machine's clock, or ask the coordinator to renew the certificate."
        elif "CERTIFICATE_VERIFY_FAILED" in cause:
            cure = "If a proxy inspects TLS here, name its CA as server.extra_ca in site.toml."
        elif self._proxy:
            cure = "Check that the server runs, and that the proxy allows CONNECT to that port."
        else:
            cure = "Check that the server runs, and the firewall, or set server.proxy in site.toml."
        return f"Cannot reach {self.address} ({cause}). {cure}"
