"""A site's state folder."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import tomli_w

from locum.common.config import read_toml, validate
from locum.common.errors import InputError
from locum.common.files import write_file
from locum.common.method.settings import Record
from locum.common.study import SiteName


class SiteConfig(Record):
    format_version: int = 1
    name: SiteName
    images: Path
    device: str = "auto"


@dataclass(frozen=True)
class SiteFolder:
    root: Path

    @property
    def config_file(self) -> Path:
        return self.root / "site.toml"

    @property
    def cache(self) -> Path:
        return self.root / "cache.sqlite"

    @property
    def adapted(self) -> Path:
        return self.root / "adapted.safetensors"

    @property
    def model(self) -> Path:
        return self.root / "model.onnx"

    @property
    def log(self) -> Path:
        return self.root / "site.log"

    @cached_property
    def config(self) -> SiteConfig:
        if not self.config_file.is_file():
            raise InputError(f"{self.root} is not a site's folder. Run `locum site init` first.")
        return validate(SiteConfig, read_toml(self.config_file), self.config_file)

    def write_config(self, config: SiteConfig) -> None:
        write_file(
            self.config_file, tomli_w.dumps(config.model_dump(mode="json", exclude_none=True))
        )
