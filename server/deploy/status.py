"""What `server status` and the dashboard show."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Literal

from locum.common.config import read_stored
from locum.common.protocol.enrolment import key_fingerprint
from locum.common.protocol.history import Batch, History, RoundRecord, VisitRecord
from locum.common.protocol.version import PROTOCOL
from locum.common.record import Record
from locum.common.report.results import Results, read_results
from locum.common.scoring.comparison import Gain
from locum.common.scoring.intervals import Estimate
from locum.common.system.progress import last_warnings
from locum.common.system.state_folders import is_in_use
from locum.server.deploy.certificates import TlsFiles
from locum.server.deploy.disk import disk_fault
from locum.server.deploy.registry import Member, Registry, read_registry
from locum.server.folder import ServerFolder

EXPIRY_WARNING = timedelta(days=30)
WHEN_AWAY = "Ask its engineer to run `locum site check`, and then `locum site start`."

Outcome = Literal["adapted", "not told", "adaptation rejected", "update rejected"]


class Activity(Record):
    """What the running ServerApp is at."""

    format_version: int = 1
    doing: str = "Starting"
    awaiting: tuple[str, ...] = ()
    connected: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.doing + (f": awaiting {', '.join(self.awaiting)}" if self.awaiting else "")


class SiteRow(Record):
    name: str
    state: str
    connected: bool
    rounds: int
    visits: int
    fingerprint: str | None
    invitation_expires: datetime | None  # of one that is not used yet
    last_visit: Outcome | None
    gain: Gain | None  # of its own model over the source model


class Offer(Record):
    name: str
    state: Literal["offered", "approved"]
    images: dict[str, int]  # by site


class ServerStatus(Record):
    study: str
    protocol: int = PROTOCOL
    running: bool
    finished: bool
    activity: str
    awaiting: tuple[str, ...]
    rounds_done: int
    rounds_planned: int
    rap_ended: bool
    rounds: tuple[RoundRecord, ...]
    visited: list[str]
    sites: list[SiteRow]
    mean_gain: Estimate | None
    unanswered: tuple[str, ...]  # sites that gave no figures at the finish
    classes: list[Offer]
    batches: tuple[Batch, ...] = ()
    errors: list[str]
    certificates: dict[str, datetime]
    warnings: list[str]


def class_offers(folder: ServerFolder) -> list[Offer]:
    if (history := folder.history()) is None:
        return []
    approved = {*history.manifest.added, *read_registry(folder).approved}
    return [
        Offer(
            name=name,
            state="approved" if name in approved else "offered",
            images={site: given[name] for site, given in history.offers.items() if name in given},
        )
        for name in history.offered
    ]


def server_status(folder: ServerFolder) -> ServerStatus:
    study, history, registry = folder.config.study, folder.history(), read_registry(folder)
    running, finished = is_in_use(folder.root), folder.is_finished
    fault = None if finished else disk_fault(folder)
    if finished or not running:
        activity = Activity(doing="Finished" if finished else "Stopped")
    elif folder.activity.exists():
        activity = read_stored(Activity, folder.activity)
    else:
        activity = Activity(doing="Waiting for room on the disk") if fault else Activity()
    results = read_results(folder.results) if finished else None
    names = dict.fromkeys([*(site.name for site in study.sites), *registry.sites])
    expiries = TlsFiles(folder.tls).expiries()
    expiring = [
        f"The {name} certificate expires on {expiry:%Y-%m-%d}. See `locum server renew`."
        for name, expiry in expiries.items()
        if expiry - datetime.now(UTC) < EXPIRY_WARNING
    ]
    return ServerStatus(
        study=study.name,
        running=running,
        finished=finished,
        activity=activity.doing,
        awaiting=activity.awaiting,
        rounds_done=len(history.rounds) if history else 0,
        rounds_planned=study.rounds,
        rap_ended=bool(history and history.rap_ended),
        rounds=history.rounds if history else (),
        visited=history.visited if history else [],
        sites=_site_rows(names, registry, activity, history, results),
        mean_gain=results.mean_gain if results else None,
        unanswered=results.unanswered if results else (),
        classes=class_offers(folder),
        batches=history.batches if history else (),
        errors=last_warnings(folder.log),
        certificates=expiries,
        warnings=[fault, *expiring] if fault else expiring,
    )


def _site_rows(
    names: Iterable[str],
    registry: Registry,
    activity: Activity,
    history: History | None,
    results: Results | None,
) -> list[SiteRow]:
    rounds, visits = (history.rounds, history.visits) if history else ((), ())
    taken_part = Counter(site for record in rounds for site in record.sites)
    visited, last = Counter(v.site for v in visits), {visit.site: visit for visit in visits}
    gains = {site.name: site.gain for site in results.sites} if results else {}

    def row(name: str, member: Member | None) -> SiteRow:
        key = member.public_key if member else None
        return SiteRow(
            name=name,
            state=member.state if member else "not invited",
            connected=name in activity.connected,
            rounds=taken_part[name],
            visits=visited[name],
            fingerprint=key_fingerprint(key) if key else None,
            invitation_expires=member.expires if member and member.token else None,
            last_visit=_outcome(last[name]) if name in last else None,
            gain=gains.get(name),
        )

    return [row(name, registry.sites.get(name)) for name in names]


def _outcome(visit: VisitRecord) -> Outcome:
    failed_on_source = visit.validation is not None and not visit.accepted
    if visit.rejected is None:
        return "not told"
    if visit.rejected:
        return "adaptation rejected"
    return "update rejected" if failed_on_source else "adapted"
