"""What happened at each site, in words. The report, the dashboard and the terminal share them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from locum.common.protocol.history import Outcome, Participation
from locum.common.report import verdicts
from locum.common.report.results import Results, SiteResult

# By the site's state, and then by what it made of its last version: a style, and a sentence.
_ABSENT = {
    "not invited": ("", "It has not been invited."),
    "invited": ("warn", "It was invited, and has not joined."),
    "revoked": ("", "It was revoked."),
}
_OUTCOMES: dict[Outcome | None, tuple[str, str]] = {
    None: ("warn", "It has joined, but no model has reached it."),
    "no model": ("bad", "It has made no model of {version}."),
    "adapted": ("", "It adapted {version}."),
    "adaptation rejected": ("bad", "Its own check rejected its adaptation of {version}."),
    "version declined": ("warn", "It declined {version}, which did worse on its patients."),
    "not told": ("", "It received {version}, and does not tell what it made of it."),
    "update rejected": ("warn", "It adapted {version}. The server refused what it sent back."),
}


class Account(NamedTuple):
    site: Participation
    figures: SiteResult | None
    tone: str  # the style of its text
    text: str  # with each command between backticks

    @property
    def verdict(self) -> str | None:
        return verdicts.verdict(gain) if (gain := self.figures and self.figures.gain) else None

    @property
    def verdict_tone(self) -> str:
        return verdicts.verdict_tone(gain) if (gain := self.figures and self.figures.gain) else ""


def accounts(sites: Sequence[Participation], results: Results | None) -> list[Account]:
    """One for every site, with figures or without. A study that has not begun has no results."""
    figures = {site.name: site for site in results.targets} if results else {}

    def account(site: Participation) -> Account:
        own = figures.get(site.name)
        if site.state in _ABSENT:
            return Account(site, own, *_ABSENT[site.state])
        is_away = bool(results and site.name in results.unanswered)
        tone, outcome = _OUTCOMES[site.last_visit]
        version = f"version {site.version}" if site.version else "the shared model"
        text = " ".join([outcome.format(version=version), *_details(site, own, is_away)])
        return Account(site, own, tone or ("warn" if is_away or site.failure else ""), text)

    return list(map(account, sites))


def _details(site: Participation, figures: SiteResult | None, is_away: bool) -> Iterator[str]:
    yield from filter(None, (site.failure, site.sits_out))
    if is_away:
        yield "It did not answer when the study finished."
    if not figures:
        yield from ["It has sent no figures."] if site.last_visit else []
    elif not figures.has_own_model:
        yield "It has no model of its own, and so is in no mean."
    elif site.last_visit in ("adaptation rejected", "version declined"):
        yield "Its figures are of the model that it keeps to."
    elif is_away and site.time:
        yield f"Its figures are those of {site.time.astimezone():%Y-%m-%d}."
