"""Which patients' labels have left a site, so that none leaves twice. It is written beforehand.

Since a patient is in one contribution only, each contribution may use the whole privacy budget.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Self

from locum.client.store.database import Store
from locum.common.errors import LocumError
from locum.common.protocol.noise import Budget
from locum.common.protocol.secure_sum.offers import Hex16, Hex32, Members
from locum.common.record import Record


class SpentError(LocumError):
    """Patients would leave a second time."""


class Contribution(Record):
    """The statistics of some labelled patients: a site's part in one batch of the pool."""

    format_version: int = 1
    id: Hex16
    time: datetime
    subject: Hex32  # a digest of the model and the classes that it was computed for
    new_class: str | None = None  # None for the source's classes
    patients: frozenset[str]
    aliases: frozenset[str] = frozenset()  # their DICOM Patient IDs, which outlast a table's names
    images: frozenset[str]  # digests
    secure: bool  # whether it leaves under masks. It never leaves the other way as well.
    noise: Budget | None = None
    summed_with: Members = {}  # once the site has let a sum open: the only one that it may be in


class Ledger(Record):
    format_version: int = 1
    contributions: tuple[Contribution, ...] = ()
    update_sums: tuple[tuple[str, ...], ...] = ()  # each set of sites that its updates were in
    closed_classes: tuple[str, ...] = ()  # whose means have left, of patients who were not noted

    @property
    def spent(self) -> Budget | None:
        """The most that noisy contributions have cost any patient. Others have no such bound."""
        costs = [c.noise for c in self.contributions if c.noise]
        if not costs:
            return None
        return Budget(epsilon=max(c.epsilon for c in costs), delta=max(c.delta for c in costs))

    def find(self, id: str) -> Contribution | None:
        return next((c for c in self.contributions if c.id == id), None)

    @property
    def taken(self) -> set[str]:
        """The patients and images that a new contribution may not hold."""
        return {name for c in self.contributions for name in c.patients | c.aliases | c.images}

    def entering(self, new: Contribution) -> Self:
        if self.find(new.id):
            return self
        if self.taken & (new.patients | new.aliases | new.images):
            raise SpentError("Some of these patients have already left this site in a batch.")
        return self.model_copy(update={"contributions": (*self.contributions, new)})

    def summing(self, id: str, members: Members) -> Self:
        marked = [
            c.model_copy(update={"summed_with": members}) if c.id == id else c
            for c in self.contributions
        ]
        return self.model_copy(update={"contributions": tuple(marked)})

    def joining(self, sites: Iterable[str]) -> Self:
        """With a sum of updates over these sites."""
        sums = dict.fromkeys([*self.update_sums, tuple(sorted(sites))])
        return self.model_copy(update={"update_sums": tuple(sums)})


def read_ledger(store: Store) -> Ledger:
    return store.get("ledger", Ledger) or Ledger()
