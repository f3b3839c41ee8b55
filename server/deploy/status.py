"""What `server status` and the dashboard show."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal

from locum.common.config import read_stored
from locum.common.protocol.enrolment import key_fingerprint
from locum.common.protocol.history import Batch, Outcome, Participation, RoundRecord, VisitRecord
from locum.common.protocol.version import PROTOCOL
from locum.common.record import Record
from locum.common.report.results import Results, SiteResult, read_results
from locum.common.scoring.comparison import Gain
from locum.common.scoring.intervals import Estimate
from locum.common.system.progress import last_warnings
from locum.common.system.state_folders import is_in_use
from locum.server.deploy.activity import Activity, Obstacle, SiteReport, read_reports
from locum.server.deploy.certificates import TlsFiles
from locum.server.deploy.disk import disk_fault
from locum.server.deploy.registry import read_registry
from locum.server.folder import ServerFolder

EXPIRY_WARNING = timedelta(days=30)


class SiteRow(Participation):
    connected: bool
    fingerprint: str | None
    invitation_expires: datetime | None  # of one that is not used yet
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
    obstacles: tuple[Obstacle, ...]  # why the rounds cannot go on, or labels wait
    version: int  # of the shared model
    series: int  # the latest, from 1. It is 0 before the first round.
    rounds_done: int  # in that series
    rounds_planned: int
    rap_ended: bool  # whether that series is complete
    rounds: tuple[RoundRecord, ...]  # all that brought updates
    visited: list[str]
    sites: list[SiteRow]
    mean_gain: Estimate | None
    unanswered: tuple[str, ...]  # sites that were not heard at the finish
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
    study, history = folder.config.study, folder.history()
    running, finished = is_in_use(folder.root), folder.is_finished
    fault = None if finished else disk_fault(folder)
    if finished or not running:
        activity = Activity(doing="Finished" if finished else "Stopped")
    elif folder.activity.exists():
        activity = read_stored(Activity, folder.activity)
    else:
        activity = Activity(doing="Waiting for room on the disk") if fault else Activity()
    results = current_results(folder)
    series = history.last_series if history else []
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
        obstacles=activity.obstacles,
        version=history.version if history else 1,
        series=series[0].series or 0 if series else 0,
        rounds_done=len(series),
        rounds_planned=study.rounds,
        rap_ended=len(series) >= study.rounds,
        rounds=tuple(history.training_rounds) if history else (),
        visited=history.visited if history else [],
        sites=_site_rows(folder, activity, results),
        mean_gain=results.mean_gain if results else None,
        unanswered=results.unanswered if results else (),
        classes=class_offers(folder),
        batches=history.batches if history else (),
        errors=last_warnings(folder.log),
        certificates=expiries,
        warnings=[fault, *expiring] if fault else expiring,
    )


def current_results(folder: ServerFolder) -> Results | None:
    """A finished study stays as its report has it, and one that has not begun has none."""
    if folder.is_finished:
        return read_results(folder.results)
    return study_results(folder) if folder.history() else None


def study_results(folder: ServerFolder, unanswered: Sequence[str] = ()) -> Results:
    """By the figures that each site last gave. The study must have begun."""
    study, history, reports = folder.config.study, folder.history(), read_reports(folder).sites
    assert history is not None
    sites = participation(folder)
    return Results(
        study=study.name,
        synthetic=study.synthetic,
        split="held-out",
        seed=study.seed,
        history=history,
        unanswered=tuple(unanswered),
        participation=tuple(sites),
        sites=tuple(
            SiteResult(
                name=site.name,
                role="meta-training" if site.rounds else "joins later",
                stages={**report.stages},
                gain=report.gain,
            )
            for site in sites
            if site.state != "revoked" and (report := reports.get(site.name)) and report.stages
        ),
    )


def participation(folder: ServerFolder) -> list[Participation]:
    """Of every site that the study lists or has invited."""
    history, registry, reports = folder.history(), read_registry(folder), read_reports(folder).sites
    rounds, visits = (history.rounds, history.visits) if history else ((), ())
    taken_part = Counter(site for record in rounds for site in record.sites)
    visited, last = Counter(v.site for v in visits), {visit.site: visit for visit in visits}
    states = {site.name: "not invited" for site in folder.config.study.sites}
    states |= {name: member.state for name, member in registry.sites.items()}
    return [
        Participation(
            name=name,
            state=state,
            rounds=taken_part[name],
            visits=visited[name],
            last_visit=_outcome(report := reports.get(name), last.get(name)),
            **report.model_dump(include={"version", "time", "failure", "sits_out"})
            if report
            else {},
        )
        for name, state in states.items()
    ]


def _site_rows(folder: ServerFolder, activity: Activity, results: Results | None) -> list[SiteRow]:
    gains, members = (
        {s.name: s.gain for s in results.sites} if results else {},
        read_registry(folder).sites,
    )

    def row(site: Participation) -> SiteRow:
        member = members.get(site.name)
        key = member.public_key if member else None
        return SiteRow(
            **dict(site),
            connected=site.name in activity.connected,
            fingerprint=key_fingerprint(key) if key else None,
            invitation_expires=member.expires if member and member.token else None,
            gain=gains.get(site.name),
        )

    return list(map(row, participation(folder)))


def _outcome(report: SiteReport | None, visit: VisitRecord | None) -> Outcome | None:
    """The site's own latest word goes first, so a rejection that it has cured is gone."""
    told: Outcome | None = None
    if report and report.version:
        told = report.adaptation or "not told"
    elif visit:
        told = "adaptation rejected" if visit.rejected else "adapted"
        told = "not told" if visit.rejected is None else told
    has_failed = visit and visit.validation is not None and not visit.accepted
    return "update rejected" if told == "adapted" and has_failed else told
