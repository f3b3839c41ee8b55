"""The record of a study's rounds and visits. No torch, so that `status` is quick."""

from typing import Literal

from locum.common.model.manifest import Manifest
from locum.common.record import Record


class RoundRecord(Record):
    round: int
    sites: tuple[str, ...]
    accepted: bool
    secure: bool = False  # whether the updates came as a secure sum
    # The candidate's balanced accuracy on the source's val split. An outsize sum makes none.
    validation: float | None
    source_loss: float | None
    losses: dict[str, dict[str, float]]  # by site, then by term
    distant_pair: tuple[str, str] | None  # who adds Eq. 15's max term in the next round


class Batch(Record):
    """Labelled statistics that came as one sum. Its place in the history, from 1, is its number."""

    parts: dict[str, str]  # each site's name for its values. The source bundle's pool has none.
    new_classes: tuple[str, ...] = ()
    secure: bool
    # A lost sum was confirmed by its sites, and can no longer be completed.
    state: Literal["pooled", "refused", "withdrawn", "lost"]
    images: int | None = None  # Noisy statistics count for as many as they are worth.
    validation: float | None = None  # on the source's val split, with it in the pool


class VisitRecord(Record):
    format_version: int = 2
    site: str
    accepted: bool  # whether the site's head travels on
    validation: float | None  # None when the site did not share its head
    losses: dict[str, list[float]]
    rejected: bool | None = False  # whether the site's own guard refused the adaptation, if told
    pool: str = ""  # the stamp of the pool that the site was sent


class History(Record):
    format_version: int = 2
    manifest: Manifest  # the current bundle's
    source_validation: float
    rounds: tuple[RoundRecord, ...] = ()
    stepped_from: str | None = None  # the extractor's hash before the last accepted round
    rap_ended: bool = False
    visits: tuple[VisitRecord, ...] = ()
    offers: dict[str, dict[str, int]] = {}  # the images behind each new class, by site and class
    batches: tuple[Batch, ...] = ()
    inherited_sites: int = 0  # behind the source bundle's own pool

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
    def rejected_at(self) -> list[str]:
        """The sites that rejected the adaptation of their last visit."""
        last = {visit.site: visit for visit in self.visits}
        return [site for site, visit in last.items() if visit.rejected]
