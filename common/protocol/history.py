"""The record of a study, and of what happened at each site. No torch, so that `status` is quick."""

from datetime import datetime
from typing import Literal

from locum.common.model.manifest import Manifest
from locum.common.record import Record

ScoredStage = Literal["always_majority", "source_only", "after_sap", "travelling"]
# What a site made of the last version. Its own check may reject the adaptation, and its held-out
# patients may show that the version does harm, so that it keeps to the one before.
Adaptation = Literal["no model", "adapted", "adaptation rejected", "version declined"]
# The same as the server knows it. A site with a budget does not tell, and a head may fail there.
Outcome = Adaptation | Literal["not told", "update rejected"]


class RoundRecord(Record):
    round: int
    series: int | None = None  # None for a round that brought labelled statistics alone
    time: datetime | None = None
    sites: tuple[str, ...] = ()  # whose updates it brought
    accepted: bool = False  # whether they changed the model
    secure: bool = False  # whether they came as a secure sum
    # The candidate's balanced accuracy on the source's val split. An outsize sum makes none.
    validation: float | None = None
    source_loss: float | None = None
    losses: dict[str, dict[str, float]] = {}  # by site, then by term


class Batch(Record):
    """The labelled statistics in one sum. Its place in the history, from 1, is its number."""

    parts: dict[str, str]  # each site's id for its values. The source bundle's pool has none.
    round: int | None = None  # that brought it
    new_classes: tuple[str, ...] = ()
    secure: bool
    # A sum is opening from before its last step, until every one of its sites has taken that.
    state: Literal["opening", "pooled", "refused", "withdrawn"]
    images: int | None = None  # Noisy statistics count for as many as they are worth.
    validation: float | None = None  # on the source's val split, with it in the pool


class VisitRecord(Record):
    """A stop on the head's journey."""

    format_version: int = 3
    site: str
    rap_rounds: int = 0  # behind the model that the head belongs to
    accepted: bool  # whether the site's head travels on
    validation: float | None  # None when the site did not share its head
    losses: dict[str, list[float]]
    rejected: bool | None = False  # whether the site made no model of it, if told


class History(Record):
    format_version: int = 3
    manifest: Manifest  # the current version's
    version: int = 1  # It grows when the tail or the pool changes.
    source_validation: float
    journey_validation: float | None = None  # with the head as it set out
    rounds: tuple[RoundRecord, ...] = ()
    visits: tuple[VisitRecord, ...] = ()
    offers: dict[str, dict[str, int]] = {}  # the images behind each new class, by site and class
    batches: tuple[Batch, ...] = ()
    inherited_sites: int = 0  # behind the source bundle's own pool

    @property
    def training_rounds(self) -> list[RoundRecord]:
        return [record for record in self.rounds if record.series]

    @property
    def last_series(self) -> list[RoundRecord]:
        rounds = self.training_rounds
        return [record for record in rounds if record.series == rounds[-1].series]

    @property
    def opening(self) -> dict[int, Batch]:
        """By number."""
        return {n: batch for n, batch in enumerate(self.batches, 1) if batch.state == "opening"}

    def number_for(self, batch: Batch) -> int:
        """That of the same sum, if it is on record as opening, or else the next."""
        same = (number for number, other in self.opening.items() if other.parts == batch.parts)
        return next(same, len(self.batches) + 1)

    def parts_of(self, site: str) -> dict[str, Batch]:
        """The site's contributions that it need not offer again, whatever became of them."""
        return {batch.parts[site]: batch for batch in self.batches if site in batch.parts}

    @property
    def offered(self) -> list[str]:
        """The new classes that sites have offered, approved or not."""
        return list(dict.fromkeys(name for counts in self.offers.values() for name in counts))

    @property
    def visited(self) -> list[str]:
        return [visit.site for visit in self.visits]

    @property
    def journey(self) -> list[str]:
        """The sites that the head has reached since the tail last changed."""
        return [visit.site for visit in self.visits if visit.rap_rounds == self.manifest.rap_rounds]


class Participation(Record):
    """What happened at one site."""

    name: str
    state: str  # not invited, invited, admitted, rekeying or revoked
    rounds: int  # that its update was in
    visits: int
    version: int | None = None  # the last that reached it
    last_visit: Outcome | None = None  # as it stands now. None if no version has reached it.
    time: datetime | None = None  # when it last had something new to say
    failure: str | None = None  # at its last task, with the cure
    sits_out: str | None = None  # why it gives no update
