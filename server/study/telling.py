"""Telling the log, `server status` and the dashboard how a running study stands."""

import logging
from collections.abc import Iterable
from datetime import UTC, datetime

from locum.common.config import write_stored
from locum.server.deploy.activity import Activity, Reports, SiteReport, read_reports
from locum.server.folder import ServerFolder
from locum.server.study.roster import Roster
from locum.server.study.rounds import Rounds

log = logging.getLogger(__name__)


class Teller:
    """It writes only what has changed."""

    def __init__(self, folder: ServerFolder, roster: Roster, rounds: Rounds) -> None:
        self.folder, self._roster, self._rounds = folder, roster, rounds
        self._activity, self._reports = Activity(), read_reports(folder)

    def tell(self, doing: str, awaiting: Iterable[str]) -> None:
        roster, before, obstacles = self._roster, self._activity, self._rounds.obstacles
        for obstacle in obstacles:
            if obstacle not in before.obstacles:
                log.log(logging.INFO if obstacle.is_passing else logging.WARNING, obstacle.text)
        needed = (site for obstacle in obstacles if obstacle.is_passing for site in obstacle.sites)
        self._activity = Activity(
            doing=doing,
            awaiting=tuple(dict.fromkeys([*awaiting, *needed])),
            connected=tuple(roster.connected),
            obstacles=obstacles,
        )
        if roster.simulated:
            return
        if self._activity != before:
            write_stored(self.folder.activity, self._activity)
        if doing != before.doing:
            log.info("%s", self._activity)
        names = [s for s in roster.registry.sites if s not in roster.registry.revoked]
        reports = Reports(sites={s: report for s in names if (report := self._report(s))})
        if reports != self._reports:
            write_stored(self.folder.reports, reports)
            self._reports = reports

    def _report(self, site: str) -> SiteReport | None:
        """A site that is away keeps its last."""
        roster, last = self._roster, self._reports.sites.get(site)
        hello, failure = roster.hellos.get(site), roster.failures.get(site)
        if not (hello or failure):
            return last
        told = {"version", "adaptation", "stages", "gain"}
        entries = {name: getattr(hello, name) for name in told} if hello else {}
        entries |= {"failure": failure, "sits_out": self._rounds.series.reason_to_sit_out(site)}
        now = datetime.now(UTC).replace(microsecond=0)
        report = (last or SiteReport(time=now)).model_copy(update=entries)
        return last if report == last else report.model_copy(update={"time": now})
