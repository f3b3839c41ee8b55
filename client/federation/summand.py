"""The values that a site has ready for a sum, and its memory of the sums that held them before.

Two sums over different sites would give one site away if the others' values were the same in both.
So values that were in a sum may only ever be in that same sum again. A site's updates of different
rounds can be nearly the same too, which is why a site that demands secure sums counts them as one.
"""

from dataclasses import dataclass
from typing import Self

from locum.client.federation.policy import Policy
from locum.client.folder import SiteFolder
from locum.client.store.ledger import Contribution, read_ledger
from locum.common.errors import LocumError
from locum.common.protocol.messages import Offer
from locum.common.protocol.secure_sum.grid import Words
from locum.common.protocol.secure_sum.terms import Hex32, Parts
from locum.common.record import Record

_UPDATE = "0" * 32  # A site offers one update at a time, so it needs no name.


class Round(Record):
    """The RAP round that an update is for."""

    number: int
    same_sites: bool  # whether all the site's updates, before and after, keep to one sum's sites


class _Header(Record):
    format_version: int = 1
    subject: Hex32
    origin: Contribution | Round


class _LastRound(Record):
    """The last sum of updates that the site confirmed."""

    format_version: int = 1
    round: Round
    parts: Parts


@dataclass(frozen=True)
class Summand:
    folder: SiteFolder
    subject: str
    words: Words
    origin: Contribution | Round

    @classmethod
    def waiting(cls, folder: SiteFolder) -> Self:
        """The one that was offered last."""
        return cls._read(folder, "offered")

    @classmethod
    def contributed(cls, folder: SiteFolder, contribution: Contribution) -> Self:
        """Exactly as it first left, noise included."""
        return cls._read(folder, contribution.id)

    @property
    def contribution(self) -> Contribution | None:
        return self.origin if isinstance(self.origin, Contribution) else None

    @property
    def part(self) -> str:
        return self.contribution.id if self.contribution else _UPDATE

    @property
    def summed_with(self) -> Parts:
        """The only sum that these values may join. It is empty while they are free."""
        if isinstance(self.origin, Contribution):
            entry = read_ledger(self.folder.store).find(self.part)
            return entry.summed_with if entry else {}
        if not (last := self._last_round()):
            return {}
        is_bound = last.round.same_sites or self.origin.same_sites
        return last.parts if is_bound or last.round.number == self.origin.number else {}

    def may_leave(self, policy: Policy) -> bool:
        """The policy may have changed since the values were computed."""
        if isinstance(entry := self.origin, Round):
            return "updates" in policy.shared and (entry.same_sites or not policy.secure)
        if policy.budget and not (entry.noise and policy.budget.covers(entry.noise)):
            return False
        is_allowed = policy.sums_classes if entry.new_class else "statistics" in policy.shared
        return is_allowed and (entry.secure or not policy.secure)

    def offer(self) -> Offer:
        with self.folder.store.transaction():
            self.folder.store.delete("attempt")  # It was for the values that these replace.
            self._write("offered")
        return Offer(subject=self.subject, part=self.part, summed_with=self.summed_with)

    def note_leaving(self) -> None:
        """From now on these patients are spent, and a retry sends these very values."""
        if self.contribution:
            with (store := self.folder.store).transaction():
                store.put("ledger", read_ledger(store).entering(self.contribution))
                self._write(self.part)

    def note_confirmed(self, parts: Parts) -> None:
        with (store := self.folder.store).transaction():
            if isinstance(self.origin, Contribution):
                store.put("ledger", read_ledger(store).confirming(self.part, parts))
            elif not ((last := self._last_round()) and last.round.same_sites):  # That is for good.
                store.put("last round", _LastRound(round=self.origin, parts=parts))

    def _last_round(self) -> _LastRound | None:
        return self.folder.store.get("last round", _LastRound)

    def _write(self, name: str) -> None:
        header = _Header(subject=self.subject, origin=self.origin)
        self.folder.store.put(f"summand {name}", header, self.words)

    @classmethod
    def _read(cls, folder: SiteFolder, name: str) -> Self:
        if not (header := folder.store.get(f"summand {name}", _Header)):
            raise LocumError(f"{folder.store.path} lacks the values that the site offered.")
        words = dict(folder.store.arrays(f"summand {name}"))
        return cls(folder, header.subject, words, header.origin)
