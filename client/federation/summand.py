"""The values that a site has ready for a sum, and its memory of the sums that held them before.

Two sums over different sites would give one site away if the others' values were the same in both.
So values that were in a sum may only ever be in that same sum again. A site's updates of different
rounds can be nearly the same too, which is why a site that demands secure sums counts them as one.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from locum.client.federation.policy import Policy
from locum.client.folder import SiteFolder
from locum.common.config import read_stored, write_stored
from locum.common.model.tensors import read_tensors, write_tensors
from locum.common.protocol.ledger import Contribution, read_ledger
from locum.common.protocol.messages import Offer
from locum.common.protocol.secure_sum.grid import Words
from locum.common.protocol.secure_sum.terms import Hex32, Parts
from locum.common.protocol.summands import as_tensors, as_words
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
            entry = read_ledger(self.folder.ledger).find(self.part)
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

    @property
    def attempt_file(self) -> Path:
        return self.folder.sums / "attempt.json"

    @property
    def _last_round_file(self) -> Path:
        return self.folder.sums / "last-round.json"

    def offer(self) -> Offer:
        self.attempt_file.unlink(missing_ok=True)  # It was for the values that these replace.
        self._write("offered")
        return Offer(subject=self.subject, part=self.part, summed_with=self.summed_with)

    def note_leaving(self) -> None:
        """From now on these patients are spent, and a retry sends these very values."""
        if self.contribution:
            ledger = read_ledger(self.folder.ledger).entering(self.contribution)
            self._write(self.part)
            write_stored(self.folder.ledger, ledger)

    def note_confirmed(self, parts: Parts) -> None:
        if isinstance(self.origin, Contribution):
            ledger = read_ledger(self.folder.ledger)
            write_stored(self.folder.ledger, ledger.confirming(self.part, parts))
        elif not ((last := self._last_round()) and last.round.same_sites):  # That one is for good.
            write_stored(self._last_round_file, _LastRound(round=self.origin, parts=parts))

    def _last_round(self) -> _LastRound | None:
        path = self._last_round_file
        return read_stored(_LastRound, path) if path.exists() else None

    def _write(self, name: str) -> None:
        header = _Header(subject=self.subject, origin=self.origin)
        write_tensors(_path(self.folder, name), header, as_tensors(self.words))

    @classmethod
    def _read(cls, folder: SiteFolder, name: str) -> Self:
        header, tensors = read_tensors(_path(folder, name), _Header)
        return cls(folder, header.subject, as_words(tensors), header.origin)


def _path(folder: SiteFolder, name: str) -> Path:
    return folder.sums / f"{name}.safetensors"
