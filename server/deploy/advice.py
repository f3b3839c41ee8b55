"""What the coordinator should do now. It follows from the study's state, so none of it is stale."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime

from locum.server.deploy.activity import WHEN_AWAY
from locum.server.deploy.status import ServerStatus, SiteRow

_MAX_NAMES = 10


def advice(status: ServerStatus) -> list[str]:
    """Sentences, with each command between backticks."""
    return [*_on_the_study(status), *_on_the_sites(status), *status.warnings]


def _on_the_study(status: ServerStatus) -> Iterator[str]:
    if status.finished:
        return
    if not status.running:
        yield "The server is not running. `locum server start` goes on with the study."
    yield from (obstacle.text for obstacle in status.obstacles)
    for offer in status.classes:
        if offer.state == "offered":
            yield (
                f"The new class '{offer.name}' is offered by {_some(list(offer.images))}. "
                "`locum server approve CLASS` lets it reach every site."
            )
    members = [site for site in status.sites if site.state == "admitted"]
    is_idle = status.running and not (status.awaiting or status.activity.startswith("Round"))
    if is_idle and members and all(site.visits for site in members):
        yield (
            "Every admitted site has been visited. When no more sites or labels will come, "
            "`locum server finish` writes the report."
        )


def _on_the_sites(status: ServerStatus) -> Iterator[str]:
    names = defaultdict(list)
    for site in status.sites:
        if problem := _problem(site, status):
            names[problem].append(site.name)
    for problem, sites in names.items():
        yield f"{_some(sites)}: {problem}"


def _problem(site: SiteRow, status: ServerStatus) -> str | None:
    if site.name in status.unanswered:
        return "It was not heard at the finish. Once it runs, run `locum server finish --again`."
    if site.state == "revoked" and not site.invitation_expires:
        return None
    if site.last_visit == "adaptation rejected":
        return (
            "The site's own check rejected the adaptation, so the study has given it no new model. "
            "`locum site status` there gives the reason and the cure."
        )
    if status.finished:
        return None
    if site.failure and site.state == "admitted":
        return site.failure
    if site.state == "not invited":
        return "No invitation has been written. Run `locum server invite NAME --out FILE`."
    if site.invitation_expires and site.invitation_expires < datetime.now(UTC):
        command = "rekey" if site.state == "rekeying" else "invite"
        return f"The invitation has expired. Run `locum server {command} NAME --out FILE` again."
    if site.state == "rekeying":
        return "The site has yet to send its new key. Then run `locum server admit REQUEST`."
    if site.invitation_expires:
        return "The site has yet to join. When its request comes, run `locum server admit REQUEST`."
    if site.name in status.awaiting and not site.connected:
        return (
            f"The study awaits the site, which is not connected or has just failed. {WHEN_AWAY} "
            "If it has lost its key, run `locum server rekey NAME --out FILE`. If it has left the "
            "study for good, `locum server revoke NAME` ends the wait, and drops what it gave."
        )
    if site.last_visit == "update rejected":
        return (
            "What the site sent back did too badly on your source images, so the others do not "
            "get it. The site keeps its own model, and its verdict tells whether that is any good."
        )
    if site.last_visit == "no model":
        return "The site has made no model. `locum site status` there gives the reason."
    if site.last_visit == "version declined":
        return (
            f"Version {site.version} did worse on the site's held-out patients, so it keeps to an "
            "earlier one. It tries each later version by itself."
        )
    is_cause = any(site.name in obstacle.sites for obstacle in status.obstacles)
    return site.sits_out if is_cause else None


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(names[:_MAX_NAMES]) + more
