"""The list of hospitals and their keys, which each hospital pins so that nobody can pose as one."""

from collections.abc import Collection, Mapping
from pathlib import Path

from locum.common.config import read_stored
from locum.common.names import SiteName
from locum.common.protocol.enrolment import PublicKey, key_fingerprint
from locum.common.record import Record


class Peers(Record):
    """Public. The coordinator hands it out, and the hospitals compare its code with one another."""

    format_version: int = 1
    keys: dict[SiteName, PublicKey]

    @property
    def code(self) -> str:
        """The same at two hospitals only if they hold the same names with the same keys."""
        return key_fingerprint("".join(f"{site}\n{self.keys[site]}" for site in sorted(self.keys)))

    @property
    def fingerprints(self) -> dict[str, str]:
        return {site: key_fingerprint(key) for site, key in self.keys.items()}

    def without(self, fingerprints: Collection[str]) -> "Peers":
        kept = {s: key for s, key in self.keys.items() if key_fingerprint(key) not in fingerprints}
        return Peers(keys=kept)

    def strangers(self, keys: Mapping[str, str]) -> list[str]:
        return [site for site, key in keys.items() if self.keys.get(site) != key]


def read_peers(path: Path) -> Peers | None:
    return read_stored(Peers, path) if path.exists() else None
