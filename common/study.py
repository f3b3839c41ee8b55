"""A study: the source, the sites in their order, and the settings of every stage."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self, TypeVar

from pydantic import Field, PositiveInt, model_validator

from locum.common.config import read_toml, validate
from locum.common.data.splits import SplitRule
from locum.common.data.text import fold
from locum.common.method.settings import (
    IncrementSettings,
    ModelSettings,
    RapSettings,
    SapSettings,
    Share,
    TrainSettings,
)
from locum.common.names import MAX_NEW_CLASSES, MIN_SITES, ClassName, Seed, SiteName
from locum.common.protocol.noise import Budget
from locum.common.record import Record

if TYPE_CHECKING:
    from locum.common.data.marks import HasTask
    from locum.common.data.table import ImageTable

log = logging.getLogger(__name__)

R = TypeVar("R", bound="Recipe")

BUILT_IN_WEIGHTS = ("pretrained", "none")


class Recipe(Record):
    """How a model is trained and adapted."""

    seed: Seed = 0
    """Fixes every random draw."""
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    rap: RapSettings = RapSettings()
    sap: SapSettings = SapSettings()
    increment: IncrementSettings = IncrementSettings()

    @model_validator(mode="after")
    def _default_is_pretrained(self) -> Self:
        if self.train.weights == "none" and "backbone" not in self.model.model_fields_set:
            raise ValueError(
                "the default backbone is too large to learn from the weights 'none'. "
                "Name another, such as resnet18, with model.backbone or --backbone"
            )
        return self

    @property
    def starts_at_random(self) -> bool:
        return self.train.weights == "none" or self.model.backbone == "small"

    @property
    def fine_tunes(self) -> bool:
        """Whether the encoder learns from the source before it is frozen."""
        rate = self.train.trunk_rate
        return self.starts_at_random if rate is None else rate > 0


class TableKeys(Record):
    """How to read a label table, where its header does not say enough."""

    image_column: str | None = None
    """The label table's column that names the image."""
    label_column: str | tuple[str, ...] = ()
    """Its column of labels, or a list of each class's column of marks."""
    group_column: str | None = None
    """Its column of patients or lesions."""
    unmarked: str | None = None
    """The class of a row with no mark."""
    where: dict[str, str | int] = {}
    """Only the rows that have these values, by column."""
    map: dict[str, str] = {}
    """The class of each label. `*` stands for any text, and an empty class leaves it out."""
    image_folder: str | None = None
    """Where the images are, from the table's folder."""
    findings: bool | None = None
    """Whether an image can have several labels. By default Locum sees that from the table."""

    def open(
        self,
        data: Path,
        split_rule: SplitRule = "by patient",
        model: "HasTask | None" = None,
        volumes: bool | None = None,
    ) -> "ImageTable":
        from locum.common.data.layout import Layout
        from locum.common.data.opening import open_table

        columns, folder = self.label_column, data if data.is_dir() else data.parent
        layout = Layout(
            image_column=self.image_column,
            label_columns=(columns,) if isinstance(columns, str) else columns,
            group_column=self.group_column,
            unmarked=self.unmarked,
            where={column: str(value) for column, value in self.where.items()},
            classes=self.map,
            images=locate(self.image_folder, data, folder) if self.image_folder else None,
            findings=self.findings,
        )
        return open_table(data, layout, split_rule, model, volumes)


class Source(TableKeys):
    """The coordinator's labelled images."""

    name: SiteName = "source"
    """Their name in the report."""
    data: str
    """Their folder or label table, from --data or else from the study file's folder."""
    withhold: tuple[str, ...] = ()
    """Classes to leave out, so that a site can add them."""
    images_per_class: int | None = Field(None, ge=4)
    """Use only so many random images of each class, to try a small source."""
    draw: Seed = 0
    """Fixes which images those are."""

    def open(
        self,
        data: Path,
        split_rule: SplitRule = "by patient",
        model: "HasTask | None" = None,
        volumes: bool | None = None,
    ) -> "ImageTable":
        table = super().open(data, split_rule, model, volumes).without(self.withhold)
        return table.sample(self.images_per_class, self.draw) if self.images_per_class else table


class Site(TableKeys):
    """One hospital. The sites are visited in the order of the file."""

    name: SiteName
    """Up to 64 letters, digits, hyphens and underscores."""
    data: str | None = None
    """In a simulation: its folder or label table. By default it is a folder of the site's name."""
    rap: bool = True
    """Whether it is asked for updates. A site that is not still gets every version."""
    required: bool | None = None
    """Whether a real study's first round waits for it. By default it is the same as `rap`."""
    labels: PositiveInt | Literal["all"] | None = None
    """In a simulation: how many training images of each class the site has labelled."""
    new_classes: dict[ClassName, PositiveInt] = Field({}, max_length=MAX_NEW_CLASSES)
    """In a simulation: for each class that the site adds, how many examples it labels."""
    secure: bool = False
    """In a simulation: whether its policy demands secure sums."""
    budget: Budget | None = None
    """In a simulation: its privacy budget, such as { epsilon = 8 }. It needs patient IDs."""


class Federation(Record):
    """How long the server waits for the sites, and what it accepts from them."""

    quorum: float = Field(0.5, gt=0, le=1)
    """The share of the sites that must be there for a series to begin."""
    series_days: float = Field(30, gt=0)
    """The days after one series until the next, unless a site joins before."""
    patience: float = Field(90, ge=0)
    """The seconds to wait for a site that is not connected."""
    reply_timeout: float = Field(3600, gt=0, le=7 * 86400)
    """The seconds to wait for a site that is at work, or that a series needs."""
    max_update: float = Field(0.05, gt=0)
    """The largest update, as a share of the norm of the weights that it changes."""
    head_tolerance: Share = 0.05
    """The balanced accuracy on the source that a site's returned head may lose."""
    pool_tolerance: Share = 0.1
    """The balanced accuracy on the source that the pooled labels may cost, all batches together.
    A batch is refused only if the whole 95% interval lies beyond that."""
    secure: bool | Literal["statistics"] = True
    """With true, updates and statistics come as secure sums over three sites or more, or else
    wait. With "statistics", updates come unmasked. With false, both do."""
    new_classes: tuple[ClassName, ...] = Field((), max_length=MAX_NEW_CLASSES)
    """Classes that are approved from the start. A site that demands secure sums names none."""

    @property
    def masked(self) -> tuple[str, ...]:
        """The kinds that the server asks for under masks."""
        labelled = ("statistics", "classes") if self.secure else ()
        return ("updates", *labelled) if self.secure is True else labelled


class Study(Recipe):
    name: str = "study"
    """The report's title. A study file that gives none is called by its file name."""
    synthetic: bool = False
    """Makes the report say that the images are synthetic."""
    score_on: Literal["val", "test"] = "test"
    """The split that a simulation scores. Use val for as long as you are choosing settings."""
    federation: Federation = Federation()
    source: Source
    sites: tuple[Site, ...] = Field(min_length=1, max_length=10_000)

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        seen = {fold(self.source.name)}
        for site in self.sites:
            if fold(site.name) in seen:
                raise ValueError(f"the name {site.name!r} is used twice")
            seen.add(fold(site.name))
        return self

    def withholding(self, classes: Sequence[str]) -> Self:
        """These classes leave the source, and with it the settings that name its classes."""
        dropped = set(map(fold, classes))
        tables = {key: getattr(self.train, key) for key in ("titles", "alerts")}
        kept = {
            key: table and {name: v for name, v in table.items() if fold(name) not in dropped}
            for key, table in tables.items()
        }
        source = self.source.model_copy(update={"withhold": tuple(classes)})
        return self.model_copy(
            update={"source": source, "train": self.train.model_copy(update=kept)}
        )

    @property
    def rap_sites(self) -> list[str]:
        return [site.name for site in self.sites if site.rap]

    @property
    def required_sites(self) -> list[str]:
        return [s.name for s in self.sites if (s.rap if s.required is None else s.required)]

    @property
    def rounds(self) -> int:
        """In one series."""
        return self.rap.rounds if self.rap_sites else 0

    @property
    def most_secure(self) -> bool | Literal["statistics"]:
        """The most that `federation.secure` can be, if no other site joins."""
        if len(self.sites) < MIN_SITES:
            return False
        return "statistics" if self.rounds and len(self.rap_sites) < MIN_SITES else True

    @property
    def lacks_sites_for_sums(self) -> bool:
        """Whether the default of `federation.secure` would leave it waiting for more sites."""
        return "secure" not in self.federation.model_fields_set and self.most_secure is not True


def read_study(path: Path) -> Study:
    study = validate(Study, {"name": path.stem, **read_toml(path)}, path)
    study = _located(study, path)
    return study.withholding(study.source.withhold)


def locate(data: str, study: Path, root: Path | None) -> Path:
    """A study's paths start at `root`, or else in the study file's folder."""
    return ((root or study.parent) / data.replace("\\", "/")).resolve()


def read_recipe(path: Path | None) -> Recipe:
    """The settings of a file, which may be a whole study. With no file, the defaults."""
    if path is None:
        return Recipe()
    values, study_only = read_toml(path), Study.model_fields.keys() - Recipe.model_fields.keys()
    recipe = validate(Recipe, {k: v for k, v in values.items() if k not in study_only}, path)
    if unused := [key for key in values if key in study_only]:
        log.warning("%s: only a whole study uses %s.", path, ", ".join(unused))
    return _located(recipe, path)


def _located(recipe: R, file: Path) -> R:
    """Its weights' file and its backbone's folder are named from the folder of this file."""
    model, train = recipe.model, recipe.train
    if train.weights not in BUILT_IN_WEIGHTS:
        train = train.model_copy(update={"weights": str((file.parent / train.weights).resolve())})
        recipe = recipe.model_copy(update={"train": train})
    if ((folder := file.parent / model.backbone) / "config.json").is_file():
        model = model.model_copy(update={"backbone": str(folder.resolve())})
        recipe = recipe.model_copy(update={"model": model})
    return recipe
