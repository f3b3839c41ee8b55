"""What a site lets leave. The server cannot change it."""

from collections.abc import Iterable
from typing import Self

from pydantic import Field

from locum.common.errors import InputError
from locum.common.method.settings import SapSettings
from locum.common.protocol.noise import Budget
from locum.common.record import Record

KINDS = ("updates", "head", "guides", "statistics", "classes", "metrics")

_HIDDEN_BY_NO_SUM = ("head", "guides")
_PLAINLY = {"head": "head (the model's last layers)", "guides": "guides (a summary of each class)"}


def in_words(kinds: Iterable[str]) -> str:
    """For a hospital's staff, who cannot guess two of the names."""
    return ", ".join(_PLAINLY.get(kind, kind) for kind in kinds) or "nothing"


class Policy(Record):
    format_version: int = 1
    updates: bool = Field(False, description="Share changes of the feature extractor's weights.")
    head: bool = Field(False, description="Share the classifier as it was adapted here.")
    guides: bool = Field(
        False, description="Share each predicted class's count, mean and variance of features."
    )
    statistics: bool = Field(
        False, description="Share counts and sums of labelled images' features."
    )
    classes: bool = Field(False, description="Share the classes that this site adds.")
    metrics: bool = Field(False, description="Share losses, and figures on held-out patients.")
    secure: bool = Field(
        False,
        description="Send updates, statistics and new classes only inside a sum over three or "
        "more trusted hospitals, and withhold what no sum can hide.",
    )
    budget: Budget | None = Field(
        None,
        description="Differential privacy for each patient. Only noisy statistics then leave.",
    )
    min_guide_images: int = Field(
        10, ge=5, description="The fewest patients behind a class's mean that the server sees."
    )
    min_scored_images: int = Field(
        10, ge=1, description="A class with fewer patients is left out of shared figures."
    )

    @classmethod
    def sharing(cls, kinds: Iterable[str]) -> Self:
        """From 'all', 'nothing', or a list of kinds."""
        chosen = {kind.casefold() for kind in kinds}
        if chosen in ({"all"}, {"nothing"}):
            chosen = set(KINDS) if "all" in chosen else set()
        elif not chosen or not chosen <= set(KINDS):
            raise InputError(f"--share takes 'all', 'nothing', or some of {','.join(KINDS)}.")
        return cls.model_validate(dict.fromkeys(chosen, True))

    @property
    def shared(self) -> list[str]:
        """The kinds that can leave: those chosen, less those that `secure` or `budget` bars."""
        chosen = [kind for kind in KINDS if getattr(self, kind)]
        if self.budget:
            return [kind for kind in chosen if kind == "statistics"]
        return [kind for kind in chosen if not (self.secure and kind in _HIDDEN_BY_NO_SUM)]

    def within(self, sap: SapSettings) -> SapSettings:
        """The server may ask for more images behind a guide than this, never for fewer."""
        floor = max(sap.min_guide_images, self.min_guide_images)
        return sap.model_copy(update={"min_guide_images": floor})

    def promises(self) -> list[str]:
        """What protects the things that leave, for a data-protection officer."""
        sums = (
            "Updates, statistics and new classes leave only under masks, inside a sum over at "
            "least three hospitals whose keys this site has pinned."
            if self.secure
            else "Updates and statistics leave under masks, inside a sum over at least three "
            "hospitals, when the server asks for that, as it does by default. It may also ask for "
            "them unmasked. A new class leaves even if no other hospital has it."
        )
        noise = (
            f"Only statistics leave, with noise that gives each patient differential privacy "
            f"({self.budget})."
            if self.budget
            else "No noise is added, so what leaves can reveal whether a known image was used."
        )
        return [sums, noise] if self.shared else []
