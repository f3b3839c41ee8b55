"""One part of a site's vector, and the site's memory of the sums that held such values before."""

from collections.abc import Collection, Container
from dataclasses import dataclass
from typing import Self

from locum.client.federation.policy import Policy
from locum.client.folder import SiteFolder
from locum.client.store.ledger import Contribution, Ledger, read_ledger
from locum.common.errors import LocumError
from locum.common.model.shared import SharedModel
from locum.common.names import MIN_SITES
from locum.common.protocol.secure_sum.fixed_point import Words
from locum.common.protocol.secure_sum.offers import Offers, Terms, members
from locum.common.protocol.summands import CLASSES, STATISTICS, UPDATES, statistics_length


@dataclass(frozen=True)
class Summand:
    words: Words
    subject: str
    is_masked: bool
    contribution: Contribution | None = None  # None for an update

    @classmethod
    def of(cls, contribution: Contribution, words: Words) -> Self:
        return cls(words, contribution.subject, contribution.secure, contribution)

    @classmethod
    def contributed(
        cls, folder: SiteFolder, contribution: Contribution, model: SharedModel
    ) -> Self:
        """Its counts and sums exactly as they first left, noise included, and nothing more."""
        if not (arrays := folder.store.arrays(f"summand {contribution.id}")):
            raise LocumError(f"{folder.store.path} lacks statistics that the site has sent.")
        length = statistics_length(model, contribution.new_class)
        return cls.of(contribution, arrays[STATISTICS][:length])

    @property
    def id(self) -> str | None:
        return self.contribution.id if self.contribution else None

    @property
    def kind(self) -> str:
        if not self.contribution:
            return UPDATES
        return CLASSES if self.contribution.new_class else STATISTICS

    def may_leave(self, policy: Policy) -> bool:
        """The policy may have changed since the values were computed."""
        noise = self.contribution.noise if self.contribution else None
        if policy.budget and not (noise and policy.budget.covers(noise)):
            return False
        return self.kind in policy.shared and (self.is_masked or not policy.secure)

    def terms(self, folder: SiteFolder, policy: Policy) -> Terms:
        """As they stand now, by the ledger."""
        ledger, entry = read_ledger(folder.store), self.contribution
        if not entry:
            return Terms(subject=self.subject, earlier_sums=ledger.update_sums)
        return Terms(
            subject=self.subject,
            id=entry.id,
            # A site that names a class to the server lets it travel, though no other site has it.
            cover=1 if entry.new_class and not policy.secure else MIN_SITES,
            is_noisy=bool(entry.noise),
            summed_with=(ledger.find(entry.id) or entry).summed_with,
        )

    def note_leaving(self, folder: SiteFolder) -> None:
        """From now on these patients are spent, and a retry sends these very values."""
        if entry := self.contribution:
            with (store := folder.store).transaction():
                store.put("ledger", read_ledger(store).entering(entry))
                store.put(f"summand {entry.id}", entry, {STATISTICS: self.words})

    def note_summed(self, folder: SiteFolder, offers: Offers) -> None:
        with (store := folder.store).transaction():
            ledger = read_ledger(store)
            summed = ledger.summing(self.id, members(offers)) if self.id else ledger.joining(offers)
            store.put("ledger", summed)


def release(folder: SiteFolder, subjects: Collection[str], needed: Container[str | None]) -> Ledger:
    """Forget the masked values for other `subjects` that no sum has `needed`, and give the ledger.

    Nobody can have read them, so their patients may be measured anew by the current model.
    """
    with (store := folder.store).transaction():
        ledger, kept = read_ledger(store), []
        for entry in ledger.contributions:
            if (
                not entry.secure
                or entry.summed_with
                or entry.subject in subjects
                or entry.id in needed
            ):
                kept.append(entry)
            else:
                store.delete(f"summand {entry.id}")
        store.put("ledger", ledger := ledger.model_copy(update={"contributions": tuple(kept)}))
    return ledger
