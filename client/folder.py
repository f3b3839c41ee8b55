"""A site's state folder."""

import logging
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from filelock import FileLock
from pydantic import AfterValidator, Field, NonNegativeFloat, model_validator

from locum.client.federation.policy import Policy
from locum.client.store.database import Store
from locum.client.store.labels import LabelJournal
from locum.common.config import read_toml, validate, write_toml
from locum.common.data.layout import Layout
from locum.common.data.splits import SplitRule
from locum.common.errors import InputError
from locum.common.migrations.site_folder import migrate_site_folder
from locum.common.names import MAX_NEW_CLASSES, ClassName, SiteName
from locum.common.pacs.settings import PacsSettings
from locum.common.protocol.audit import AuditLog
from locum.common.protocol.enrolment import Host, Port
from locum.common.record import Record

log = logging.getLogger(__name__)


def _check_proxy(url: str) -> str:
    parts = urlsplit(url if "://" in url else f"http://{url}")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("a proxy is written http://HOST:PORT")
    return parts.geturl()


class Connection(Record):
    host: Host = Field(description="The server's name or address, from the invitation.")
    port: Port = Field(description="Its port.")
    proxy: Annotated[str, AfterValidator(_check_proxy)] | None = Field(
        None,
        description="A proxy, as http://HOST:PORT. Without it, the variable HTTPS_PROXY applies, "
        "except to loopback and to the hosts in NO_PROXY.",
    )
    extra_ca: Path | None = Field(None, description="The CA of a proxy that inspects TLS.")


class SiteConfig(Record):
    format_version: int = 2
    name: SiteName = Field(description="The site's name, from the invitation.")
    images: Path = Field(
        description="The folder of images, or a .txt list of them. Locum only reads it, apart "
        "from the images that it receives from a PACS."
    )
    labels: Path | None = Field(None, description="A table of labels that the site learns from.")
    random_labels: bool = Field(
        False,
        description="Whether that table's patients were drawn at random or consecutively. Then "
        "those who teach a model also judge it, by cross-validation.",
    )
    label_layout: Layout | None = Field(
        None,
        description="How to read that table and eval_labels, where a header does not say enough. "
        "Its `where` applies to the first alone.",
    )
    held_out_share: float = Field(
        0.2,
        ge=0,
        le=0.9,
        description="The share of patients whose labels judge the models and never teach them. "
        "It is not used where eval_labels or a split column says who they are.",
    )
    split_rule: SplitRule = Field(
        "by patient",
        description="How that share is drawn. Leave it as it is, or patients change sides.",
    )
    eval_labels: Path | None = Field(
        None, description="A table of held-out patients, on whom the models are scored."
    )
    case_mix: dict[str, NonNegativeFloat] | None = Field(
        None, description="Rough class shares, such as { nv = 80, mel = 20 }. They never leave."
    )
    new_classes: dict[ClassName, Path] = Field(
        {}, max_length=MAX_NEW_CLASSES, description="For each class to add, a folder of examples."
    )
    device: str = Field("auto", description="cpu, cuda or cuda:N. With auto, CUDA when present.")
    cache: Path | None = Field(
        None,
        description="A folder of its own for the images' features, such as one on a larger disk. "
        "They derive from patients. By default they are in the site's folder.",
    )
    promote: Literal["manual", "auto"] = Field(
        "manual",
        description="With auto, a new model goes into use if the held-out patients show that it is "
        "no worse, or if it agrees with the one in use on nearly all the site's images.",
    )
    readapt_after: int = Field(
        50,
        ge=1,
        description="So many new images start an adaptation at once. Fewer wait for a day.",
    )
    scan_seconds: float = Field(30, gt=0, description="How often the folder is looked at.")
    settle_seconds: float = Field(
        5, ge=0, le=600, description="How long a new file must stay unchanged before it counts."
    )
    pacs: PacsSettings | None = Field(
        None, description="With this table, the site also receives images from a PACS."
    )
    server: Connection | None = Field(
        None, description="The way to the server. A simulated site has none."
    )

    @model_validator(mode="after")
    def _random_labels_can_judge(self) -> Self:
        if self.random_labels and (self.eval_labels or not self.labels):
            raise ValueError("random_labels needs labels, and does not go with eval_labels")
        return self

    @property
    def unused(self) -> tuple[str, ...]:
        """A sentence for each setting that the others leave with no effect."""
        usual_share = type(self).model_fields["held_out_share"].default
        cases = {
            "held_out_share is not used, since eval_labels says who is held out": (
                self.eval_labels and self.held_out_share != usual_share
            ),
            "label_layout is not used, since there is no table": (
                self.label_layout and not (self.labels or self.eval_labels)
            ),
        }
        return tuple(sentence for sentence, holds in cases.items() if holds)

    @property
    def image_root(self) -> Path:
        """The folder from which images are named. `images` may also be a list of files."""
        is_list = self.images.suffix.lower() == ".txt"
        return self.images.parent if is_list else self.images

    @property
    def layout(self) -> Layout:
        """A table's images are looked for in the image folder too."""
        layout = self.label_layout or Layout()
        return replace(
            layout, images=layout.images or (self.images if self.images.is_dir() else None)
        )


class SiteTask(Record):
    """What the study's model names, which decides how the site's tables are read."""

    format_version: int = 1
    classes: tuple[str, ...]
    findings: bool
    volumes: bool = False


@cache  # A running site reads its settings again and again.
def _warn_once(message: str) -> None:
    log.warning("%s", message)


class SiteFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.config_file = root / "site.toml"
        self.policy_file = root / "policy.toml"
        self.key = root / "site.key"
        self.ca = root / "ca.pem"
        self.peers = root / "peers.json"
        self.delivery = root / "delivery.json"  # how workstations get the model in use
        self.store = Store(root / "site.sqlite")
        self.weights = root / "weights"  # the large tensors of the next three, and of `models`
        self.extractor = root / "extractor.safetensors"
        self.received = root / "received.safetensors"
        self.adapted = root / "adapted.safetensors"
        self.model = root / "model.onnx"
        self.models = root / "models"
        self.audit = AuditLog(root / "audit.jsonl")
        self.log = root / "site.log"
        self.run = root / "run"  # scratch files of the running client
        self.activity = self.run / "activity.json"
        migrate_site_folder(root)

    @classmethod
    def open(cls, root: Path) -> Self:
        folder = cls(root.absolute())
        if not folder.config_file.is_file():
            raise InputError(
                f"{root} is not a site's folder. Name one with --dir, or make one with "
                "`locum site init`."
            )
        return folder

    @cached_property
    def config(self) -> SiteConfig:
        config = validate(SiteConfig, read_toml(self.config_file), self.config_file)
        for sentence in config.unused:
            _warn_once(f"{self.config_file}: {sentence}.")
        paths = {key: getattr(config, key) for key in ("images", "labels", "eval_labels")}
        located = {key: self.root / path for key, path in paths.items() if path}
        examples = {name: self.root / path for name, path in config.new_classes.items()}
        return config.model_copy(update={**located, "new_classes": examples})

    @property
    def cache(self) -> Path:
        return self.root / (self.config.cache or "") / "cache.sqlite"

    @property
    def task(self) -> SiteTask | None:
        """None until a model has come."""
        return self.store.get("task", SiteTask)

    @property
    def takes_volumes(self) -> bool | None:
        """Whether the study's model does. None until a model has come."""
        return bool((task := self.task) and task.volumes) if self.received.exists() else None

    @property
    def label_journal(self) -> LabelJournal:
        return LabelJournal(self.store)

    @property
    def server(self) -> Connection:
        if self.config.server is None:
            raise InputError(f"{self.config_file} names no server. `locum site init` writes one.")
        return self.config.server

    def adapting(self) -> FileLock:
        """The edge client and the console may both make models, and take turns."""
        return FileLock(self.root / "adapting.lock", mode=0o600)

    def policy(self) -> Policy:
        """Read anew for every message, so that a change holds at once. No file allows nothing."""
        if not self.policy_file.exists():
            return Policy()
        return validate(Policy, read_toml(self.policy_file), self.policy_file)

    def write_settings(self, config: SiteConfig, policy: Policy) -> None:
        if not (self.config_file.exists() or self.store.path.exists()):
            self.store.create()
        heading = "A change holds at once. For [server] and [pacs], restart `locum site start`."
        write_toml(self.config_file, config, heading)
        write_toml(self.policy_file, policy, "What may leave this site: `locum site preview`.")
