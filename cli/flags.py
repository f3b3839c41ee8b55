"""The flags that several commands share."""

import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter
from cyclopts.validators import Number

from locum.common.errors import InputError

if TYPE_CHECKING:
    from locum.client.folder import SiteFolder
    from locum.common.data.layout import Layout
    from locum.common.scoring.comparison import Comparison
    from locum.common.web.certificates import Certificate
    from locum.common.web.metrics import Reading
    from locum.server.folder import ServerFolder

SEVERAL = Parameter(consume_multiple=1)  # values after one flag

Split = Literal["train", "val", "test", "all"]
Port = Annotated[int, Parameter(validator=Number(gte=0, lt=2**16))]
Seed = Annotated[
    int | None,
    Parameter(
        validator=Number(gte=0, lt=2**63), help="The random seed (default: the file's, or 0)."
    ),
]
Device = Annotated[str, Parameter(help="cpu, cuda or cuda:N. auto takes CUDA when it is present.")]
Provider = Annotated[
    str | None, Parameter(help="ONNX Runtime's execution provider (default: cpu).")
]
Config = Annotated[Path | None, Parameter(help="Settings, or a whole study, in TOML.")]
Data = Annotated[
    Path, Parameter(help="A folder of class folders, a folder with a labels.csv, or a label table.")
]
DataRoot = Annotated[
    Path | None, Parameter(help="Where the study's paths start (default: its folder).")
]
Source = Annotated[
    Path | None,
    Parameter(help="A source model to compare with (default: the shared one in a site's bundle)."),
]
InUse = Annotated[Path | None, Parameter(help="Compare it with this model, which it may replace.")]
Follow = Annotated[
    Path | None,
    Parameter(help="Keep MODEL equal to a site's model in use, by the file from `site deliver`."),
]
CaseMix = Annotated[str | None, Parameter(help="The site's rough class shares, as nv=80,mel=20.")]
NewClasses = Annotated[
    tuple[str, ...],
    Parameter(
        metavar="NAME=DIR", help="Add a class from a folder of examples. It can be repeated."
    ),
]
Alerts = Annotated[
    tuple[str, ...],
    Parameter(
        metavar="CLASS=SENSITIVITY",
        help="Choose the share of a class's cases that its alert must catch, as in mel=0.9, or "
        "mel=off. It can be repeated.",
    ),
]


def chosen_alerts(alerts: Sequence[str]) -> dict[str, float]:
    found = {}
    for name, text in _mapping("an alert", alerts).items():
        number = text.strip().lower().replace("off", "0").replace(",", ".")
        try:
            found[name] = float(number[:-1]) / 100 if number.endswith("%") else float(number)
        except ValueError as error:
            raise InputError(f"Write an alert as {name}=0.9, not '{name}={text}'.") from error
    return found


def named_folders(new_classes: Sequence[str]) -> list[tuple[str, Path]]:
    from locum.common.names import check_class_name

    found = []
    for text in new_classes:
        name, _, folder = text.partition("=")
        if not folder:
            raise InputError(f"Write --new-class as NAME=DIR, not '{text}'.")
        try:
            # A shell expands no ~ after the equals sign.
            found.append((check_class_name(name), Path(folder).expanduser()))
        except ValueError as error:
            raise InputError(f"--new-class: {error}.") from error
    return found


@Parameter(name="*", group="The label table, where its header does not say enough")
@dataclass(frozen=True)
class TableFlags:
    """How to read a label table.

    Args:
        image_column: The column that names the image.
        label_column: The column of labels. Repeat it where each class has a column of 0 and 1.
        group_column: The column of patients or lesions.
        unmarked: The class of an empty cell or a row of zeros, such as nevus in ISIC 2017.
        map: Rename a label. It can be repeated, `*` stands for any text, and no CLASS leaves the
            label out.
        where: Read only these rows. It can be repeated.
        image_folder: Where the images are (default: the table's own folder).
        findings: Whether an image can have several labels (default: seen from the table).
    """

    image_column: str | None = None
    label_column: tuple[str, ...] = ()
    group_column: str | None = None
    unmarked: str | None = None
    map: Annotated[tuple[str, ...], Parameter(metavar="LABEL=CLASS")] = ()
    where: Annotated[tuple[str, ...], Parameter(metavar="COLUMN=VALUE")] = ()
    image_folder: Path | None = None
    findings: Annotated[bool | None, Parameter(negative="--no-findings")] = None

    def layout(self) -> "Layout":
        from locum.common.data.layout import Layout

        return Layout(
            image_column=self.image_column,
            label_columns=self.label_column,
            group_column=self.group_column,
            unmarked=self.unmarked,
            where=_mapping("--where", self.where),
            classes=_mapping("--map", self.map),
            images=self.image_folder,
            findings=self.findings,
        )


@Parameter(name="*", group="The report")
@dataclass(frozen=True)
class ReportFlags:
    """What to write about a model that was scored.

    Args:
        report: Write a report with curves, calibration and the mistakes, as one .html file.
        no_pictures: Leave the patients' pictures and file names out of it.
        scores: Write each image's label and probabilities to this .csv file.
        by: Give subgroups by a column of the table, or from DICOM by scanner, sex, age or a tag's
            keyword. Numbers fall into bands, whose bounds may follow, as in age:40,65. It can be
            repeated.
    """

    report: Path | None = None
    no_pictures: bool = False
    scores: Path | None = None
    by: Annotated[tuple[str, ...], Parameter(metavar="COLUMN")] = ()

    def outputs(self) -> list[Path]:
        if self.no_pictures and not self.report:
            raise InputError("--no-pictures goes with --report.")
        kinds = {"--report": (self.report, (".html", ".htm")), "--scores": (self.scores, (".csv",))}
        for flag, (path, suffixes) in kinds.items():
            if path and path.suffix.lower() not in suffixes:
                raise InputError(f"{flag} writes a {suffixes[0]} file, and {path} is none.")
        return [path for path, _ in kinds.values() if path]

    def write(self, comparison: "Comparison") -> None:
        """It says so on standard error, since standard output may hold JSON."""
        if self.report:
            comparison.save_report(self.report, pictures=not self.no_pictures)
        if self.scores:
            comparison.save_scores(self.scores)
        for path in self.outputs():
            print(f"Wrote {path}", file=sys.stderr)


def _mapping(flag: str, pairs: Sequence[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in pairs:
        name, _, value = text.rpartition("=")
        if not name:
            raise InputError(f"Write {flag} as NAME=VALUE, not '{text}'.")
        if found.setdefault(name, value) != value:
            raise InputError(f"{flag} gives one name two values. Keep one.")
    return found


@Parameter(name="*")
@dataclass(frozen=True)
class CacheFlags:
    """Whether the features of a site's images are kept.

    Args:
        cache: Keep the features in this folder, for the next run. They derive from patients.
        no_cache: Keep none, which is the default.
    """

    cache: Path | None = None
    no_cache: bool = False

    def __post_init__(self) -> None:
        if self.cache and self.no_cache:
            raise InputError("--cache and --no-cache do not go together.")


@Parameter(name="*", group="Who may open the page")
@dataclass(frozen=True)
class WebFlags:
    """Where a page is served, and to whom.

    Args:
        host: The address to listen on. Any but this machine's own is served over TLS, and only
            to callers with the token.
        token_file: It holds the token that callers must send (default: the variable LOCUM_TOKEN;
            without either, the console makes one).
        certificate: A PEM certificate and any intermediate ones (default: one that Locum makes).
        key: The certificate's private key (default: in the certificate's file).
        plain_http: Use no TLS, because a proxy in front of Locum does.
    """

    host: str = "127.0.0.1"
    token_file: Path | None = None
    certificate: Path | None = None
    key: Path | None = None
    plain_http: bool = False

    def credentials(self) -> "tuple[str | None, Certificate | None]":
        """The token and the certificate. It prints how to know one that Locum has made."""
        from locum.common.data.text import read_text
        from locum.common.system.addresses import is_loopback
        from locum.common.web.certificates import Certificate, fingerprint, kept_certificate

        token = os.environ.get("LOCUM_TOKEN") or None
        if self.token_file:
            token = read_text(self.token_file).strip()
        if self.key and not self.certificate:
            raise InputError("--key needs --certificate.")
        if self.certificate and self.plain_http:
            raise InputError("--certificate and --plain-http do not go together.")
        if self.certificate:
            return token, Certificate(self.certificate, self.key or self.certificate)
        if self.plain_http or is_loopback(self.host):
            return token, None
        made = kept_certificate(self.host)
        print(f"Locum's own certificate, for other machines to trust, is {made.chain}")
        print(f"A browser that warns of it must show this SHA-256: {fingerprint(made.chain)}")
        return token, made


@Parameter(name="*", group="Prometheus metrics")
@dataclass(frozen=True)
class MetricsFlags:
    """Where a long-lived process offers its metrics, and to whom.

    Args:
        metrics_port: Offer them at /metrics on this port.
        metrics_host: The address to listen on. Any but this machine's own is served over TLS, and
            only to callers with the token.
        metrics_token_file: It holds the token that callers must send.
    """

    metrics_port: Annotated[Port | None, Parameter(env_var="LOCUM_METRICS_PORT")] = None
    metrics_host: Annotated[str, Parameter(env_var="LOCUM_METRICS_HOST")] = "127.0.0.1"
    metrics_token_file: Annotated[Path | None, Parameter(env_var="LOCUM_METRICS_TOKEN_FILE")] = None

    def serving(self, read: "Reading", folder: Path) -> AbstractContextManager[None]:
        """The token is never LOCUM_TOKEN, which may also open the console's images."""
        from locum.common.data.text import read_text
        from locum.common.system.addresses import is_loopback
        from locum.common.web.metrics import serving_metrics

        if self.metrics_port is None:
            if self != MetricsFlags():
                raise InputError("The other flags for metrics need --metrics-port.")
            return nullcontext()
        if not (self.metrics_token_file or is_loopback(self.metrics_host)):
            raise InputError(
                f"Other machines can reach {self.metrics_host}, so it needs --metrics-token-file."
            )
        token = read_text(self.metrics_token_file).strip() if self.metrics_token_file else None
        return serving_metrics(read, self.metrics_host, self.metrics_port, token, folder)


@Parameter(name="*")
@dataclass(frozen=True)
class SiteState:
    dir: Annotated[Path, Parameter(help="The site's state folder.")] = Path("locum-site")

    def open(self) -> "SiteFolder":
        from locum.client.folder import SiteFolder

        return SiteFolder.open(self.dir)


@Parameter(name="*")
@dataclass(frozen=True)
class ServerState:
    dir: Annotated[Path, Parameter(help="The server's state folder.")] = Path("locum-server")

    def open(self) -> "ServerFolder":
        from locum.server.folder import ServerFolder

        return ServerFolder.open(self.dir)
