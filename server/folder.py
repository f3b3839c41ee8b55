"""The server's state folder."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from locum.common.config import parse_stored
from locum.common.errors import InputError
from locum.common.files import write_file
from locum.common.method.settings import Record
from locum.common.study import Study


class ServerConfig(Record):
    format_version: int = 1
    study: Study
    source_data: Path
    device: str = "auto"


@dataclass(frozen=True)
class ServerFolder:
    root: Path

    @property
    def config_file(self) -> Path:
        return self.root / "server.json"

    @property
    def source(self) -> Path:
        return self.root / "source.safetensors"

    @property
    def federated(self) -> Path:
        return self.root / "federated.safetensors"

    @property
    def checkpoint(self) -> Path:
        return self.root / "checkpoint.safetensors"

    def head_after(self, visit: int) -> Path:
        """The travelling head after a visit, counted from 1."""
        return self.root / "heads" / f"{visit}.safetensors"

    @cached_property
    def config(self) -> ServerConfig:
        if not self.config_file.is_file():
            raise InputError(
                f"{self.root} is not a server's folder. Run `locum server init` first."
            )
        return parse_stored(ServerConfig, self.config_file.read_bytes(), self.config_file)

    def write_config(self, config: ServerConfig) -> None:
        write_file(self.config_file, config.model_dump_json(indent=2))
