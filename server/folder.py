"""The server's state folder."""

from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import Field, IPvAnyAddress
from safetensors import SafetensorError, safe_open

from locum.common.config import parse_stored, read_stored
from locum.common.errors import InputError
from locum.common.model.manifest import MANIFEST_KEY
from locum.common.protocol.audit import AuditLog
from locum.common.protocol.enrolment import Host, Port
from locum.common.protocol.history import History
from locum.common.record import Record
from locum.common.study import Study


class Endpoint(Record):
    """The one open port."""

    hosts: tuple[Host, ...] = Field(min_length=1)  # sites dial the first
    port: Port
    listen: IPvAnyAddress


class ServerConfig(Record):
    format_version: int = 3
    study: Study
    source_data: Path
    device: str = "auto"
    cache: Path | None = None  # in place of the folder's own
    endpoint: Endpoint | None = None  # None in a simulation


class ServerFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.config_file = root / "server.json"
        self.source = root / "source.safetensors"
        self.federated = root / "federated.safetensors"  # a simulation's last version
        self.checkpoint = root / "checkpoint.safetensors"
        self.reports = root / "reports.json"  # what each site last said of itself
        self.results = root / "results.json"
        self.report = root / "report.html"
        self.audit = AuditLog(root / "audit.jsonl")
        self.log = root / "server.log"
        self.registry = root / "sites.json"
        self.finish_request = root / "finish-requested"
        self.finished = root / "finished"
        self.tls = root / "tls"
        self.run = root / "run"  # scratch files of the running server
        self.activity = self.run / "activity.json"

    @property
    def cache(self) -> Path:
        """The folder of the source's activations, which are safe to delete."""
        return self.config.cache or self.root / "cache"

    def head_after(self, visit: int) -> Path:
        """The travelling head after a visit, counted from 1. At 0 it has yet to set out."""
        return self.root / "heads" / f"{visit}.safetensors"

    @classmethod
    def open(cls, root: Path) -> Self:
        folder = cls(root.absolute())
        if not folder.config_file.is_file() or folder.config.endpoint is None:
            raise InputError(
                f"{root} is not a server's folder. Name one with --dir, or make one with "
                "`locum server init`."
            )
        return folder

    @cached_property
    def config(self) -> ServerConfig:
        return read_stored(ServerConfig, self.config_file)

    @property
    def endpoint(self) -> Endpoint:
        assert self.config.endpoint is not None
        return self.config.endpoint

    @property
    def is_finished(self) -> bool:
        return self.finished.exists()

    def history(self) -> History | None:
        """The checkpoint's header, which can be read without torch."""
        if not self.checkpoint.exists():
            return None
        try:
            with safe_open(self.checkpoint, "np") as file:
                return parse_stored(History, file.metadata()[MANIFEST_KEY], self.checkpoint)
        except SafetensorError as error:
            raise InputError(f"{self.checkpoint} is damaged. Restore it from a backup.") from error
