"""One simulation: what it is given, and where it writes."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Self

from platformdirs import user_cache_path

from locum.client.folder import SiteFolder
from locum.common.config import validate
from locum.common.data.splits import SplitRule
from locum.common.data.table import ImageTable
from locum.common.model.manifest import Manifest
from locum.common.names import Seed
from locum.common.record import Record
from locum.common.study import Site, Study, locate, read_study
from locum.server.folder import ServerFolder


def default_cache() -> Path:
    return user_cache_path("locum") / "simulations"


class Simulation(Record):
    """The fields are also the keys of `flwr run --run-config`."""

    study: Path
    out: Path
    data: Path | None = None  # by default, the study file's folder
    source: Path | None = None  # a bundle to start from, in place of source training
    seed: Seed | None = None
    device: str = "auto"
    cache: Path | None = None  # a folder of features that runs share. Without it, `out` has them.

    @classmethod
    def from_run_config(cls, config: Mapping[str, object]) -> Self:
        return validate(
            cls, {k: v for k, v in config.items() if v != ""}, "the run's configuration"
        )

    def absolute(self) -> Self:
        """A cluster's workers start in other folders."""
        given = {name: getattr(self, name) for name in type(self).model_fields}
        return type(self)(
            **{k: v.absolute() if isinstance(v, Path) else v for k, v in given.items()}
        )

    @cached_property
    def plan(self) -> Study:
        study = read_study(self.study)
        return study if self.seed is None else study.model_copy(update={"seed": self.seed})

    @cached_property
    def _source_manifest(self) -> Manifest | None:
        from locum.common.model.loading import load_shared

        model = self.source or self.server.source
        return load_shared(model).manifest if model.exists() else None

    @property
    def split_rule(self) -> SplitRule:
        """A source model keeps the rule that it was trained under."""
        return self._source_manifest.split_rule if self._source_manifest else "by patient"

    def open_table(self, site: Site | None = None, findings: bool = False) -> ImageTable:
        """A site's labelled images, or else the source's, as the study's model takes them."""
        owner, data = (site, self.site_data(site)) if site else (self.plan.source, self.source_data)
        volumes = (self._source_manifest or self.plan.model).volumes
        if findings or (self._source_manifest and self._source_manifest.findings):
            owner = owner.model_copy(update={"findings": True})
        return owner.open(data, self.split_rule, volumes=volumes)

    @property
    def server(self) -> ServerFolder:
        return ServerFolder(self.out)

    @property
    def source_data(self) -> Path:
        return locate(self.plan.source.data, self.study, self.data)

    @property
    def training_losses(self) -> Path:
        return self.out / "training.json"

    @property
    def log(self) -> Path:
        return self.out / "engine.log"

    def open_tables(self) -> Iterator[tuple[str, ImageTable]]:
        """By name and one at a time: the source's first, and then each site's."""
        yield self.plan.source.name, self.open_table()
        for site in self.plan.sites:
            yield site.name, self.open_table(site)

    def cache_of(self, images: object) -> Path | None:
        """The shared place for the features of these images, if another run could use them."""
        if not (self.cache and self._has_lasting_encoder):
            return None
        return self.cache / hashlib.sha256(ascii(images).encode()).hexdigest()[:16]

    @cached_property
    def _has_lasting_encoder(self) -> bool:
        """One that this run trains is its own, and the small one is not worth a cache."""
        from locum.common.model.loading import load_shared

        if self.source:
            return load_shared(self.source).manifest.model.backbone != "small"
        return not self.plan.fine_tunes

    def site_data(self, site: Site) -> Path:
        return locate(site.data or site.name, self.study, self.data)

    def site_folder(self, site: Site) -> SiteFolder:
        return SiteFolder(self.out / "sites" / site.name)
